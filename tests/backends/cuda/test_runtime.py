"""Graphs, streams, cuBLASLt and errors. Counts are checked where the GPU is simulated."""

import ctypes
import functools
import importlib
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import tinytrt as tp
from tests.backends.cuda.cases import BF16, F16, F32, Case, Dim, softmax
from tests.simulator import build
from tinytrt.backends.cuda.runtime import cublaslt, graphs
from tinytrt.runtime import gpu


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(np.float32)


def chain(x, library=tp):
    """Three kernels, since each reduction goes the other way."""
    function = softmax if library is np else tp.softmax
    return function(function(function(x * 3, 0) * 9, 1) * 9, 0)


@pytest.fixture
def compiled_chain(cuda):
    compiled = tp.compile(chain, args=[tp.InputInfo(((0, 12, 99), 10), F32)])
    assert len(compiled.lowered.kernels) >= 3
    return compiled


def assert_chained(result, x):
    np.testing.assert_allclose(result.numpy(), chain(x, np) if x.size else x, 1e-4, 1e-7)


# Graphs


def test_replayed_results_own_their_memory(compiled_chain, cuda):
    inputs = [normal(rows, 10, seed=i) for i, rows in enumerate([12, 12, 12, 99, 0, 1, 0, 40])]
    results = [compiled_chain(x) for x in inputs]
    for result, x in zip(results, inputs, strict=True):
        assert_chained(result, x)
    if cuda:  # One graph for the sizes that have rows, and one for those that have none.
        assert (cuda.calls["graph"], cuda.calls["graph launch"]) == (2, 6)


def test_graphs_can_be_turned_off(simulation, cuda, monkeypatch):
    monkeypatch.setenv("TINYTRT_GRAPHS", "0")
    compiled = tp.compile(chain, args=[tp.InputInfo(((0, 12, 99), 10), F32)])
    for _ in range(3):
        assert_chained(compiled(normal(12, 10)), normal(12, 10))
    assert not simulation.calls["graph"]


def test_one_graph_serves_a_decoding_loop_and_its_cache_stays_put(cuda):
    def step(token, cache, position):
        cache = tp.update_slice(cache, token, (position, 0))
        seen = cache[: position + 1]
        return chain(tp.softmax(token @ seen.transpose(0, 1), -1) @ seen + tp.ones((2, 1))), cache

    infos = [tp.InputInfo((1, 16), F32), tp.InputInfo((40, 16), F32, donate=True)]
    compiled = tp.compile(step, args=[*infos, tp.DimensionInputInfo((0, 20, 39))])
    tokens, cache, results, homes = normal(40, 16), tp.zeros((40, 16)).eval(), [], set()
    for position in range(40):
        result, cache = compiled(tokens[position : position + 1], cache, position)
        results.append(result)
        homes.add(cache._op.live_buffer().address)
    np.testing.assert_array_equal(cache.numpy(), tokens)
    for n, result in enumerate(results, 1):
        attended = softmax(tokens[n - 1 : n] @ tokens[:n].T) @ tokens[:n]
        assert_chained(result, attended + np.ones((2, 1)))
    assert len(homes) == 1
    if cuda:
        assert (cuda.calls["graph"], cuda.calls["graph launch"]) == (1, 39)
        assert cuda.calls["node update"] <= 38 * (len(compiled.lowered.kernels) - 2)


def test_a_replay_sees_new_weights_and_reports_a_bad_index(cuda):
    table = tp.Embedding(5, 10)
    table.weight = tp.Tensor(normal(5, 10))
    compiled = tp.compile(tp.Sequential(table, chain), args=[tp.InputInfo((4,), tp.int32)])
    index = np.int32([4, 0, 1, 1])
    for seed in range(1, 4):
        compiled.update_weights({"0.weight": tp.Tensor(weight := normal(5, 10, seed=seed))})
        assert_chained(compiled(index), weight[index])
    bad, good = compiled(index + 1), compiled(index)
    assert_chained(good, weight[index])
    with pytest.raises(tp.TinyTRTError, match="5"):
        bad.numpy()


def test_the_cache_of_graphs_is_bounded(cuda, monkeypatch):
    monkeypatch.setattr("threading.active_count", lambda: 1)  # Other tests may have left some.
    infos = [tp.InputInfo(((1, 512, 512), 256), F32), tp.InputInfo((256, 256), F32)]
    compiled = tp.compile(lambda x, w: tp.softmax(tp.cumsum(x, 0) @ tp.cumsum(w, 0), 0), args=infos)
    w = normal(256, 256) / 1000
    for rows in range(2, 4 + graphs.MOST_GRAPHS):
        for seed in range(2):
            x = normal(rows, 256, seed=seed)
            wanted = softmax(x.cumsum(0) @ w.cumsum(0), 0)
            np.testing.assert_allclose(compiled(x, w).numpy(), wanted, 1e-4)
    (cached,) = compiled._program._code.graphs.values()
    assert len(cached._known) == graphs.MOST_GRAPHS
    if cuda:
        assert cuda.calls["library product"] == 2 * cuda.calls["graph launch"] == 20


def test_calls_go_on_if_the_driver_refuses_a_graph(compiled_chain, simulation, monkeypatch):
    monkeypatch.setattr(gpu.load_library("cuda"), "cuGraphAddKernelNode_v2", lambda *_: 801)
    x = normal(5, 10)
    with pytest.warns(UserWarning, match="one by one.*status 801") as caught:
        for _ in range(3):
            assert_chained(compiled_chain(x), x)
    assert len(caught) == 1


# Streams


@pytest.fixture
def lazy(cuda):
    if cuda:
        cuda.asynchronous = True


def test_calls_on_other_streams_are_ordered_and_do_not_wait(compiled_chain, cuda, lazy):
    wanted, result = normal(12, 10), (tp.Tensor(normal(12, 10)) * 1).eval()
    before = cuda and (cuda.launches, cuda.calls["wait"])
    for stream in [tp.Stream(), tp.default_stream(), tp.Stream(), tp.Stream()]:
        compiled_chain.stream = stream
        wanted, result = chain(wanted, np), compiled_chain(result)
    if cuda:
        assert (cuda.launches, cuda.calls["wait"]) == before
    np.testing.assert_allclose(result.numpy(), wanted, 1e-2, 1e-5)


def test_dlpack_orders_the_streams_both_ways(compiled_chain, lazy):
    cupy, x = importlib.import_module("cupy"), normal(12, 10)
    compiled_chain.stream = tp.Stream()
    with cupy.cuda.Stream(non_blocking=True) as theirs:
        given, runtime = cupy.ndarray(x.shape, x.dtype), cupy.cuda.runtime
        runtime.memcpyAsync(
            given.data.ptr, x.ctypes.data, x.nbytes, runtime.memcpyDefault, theirs.ptr
        )
        got = cupy.from_dlpack(compiled_chain(given)).get()
    np.testing.assert_allclose(got, chain(x, np), 1e-4, 1e-7)


def test_what_a_call_reads_is_not_overwritten_on_the_default_stream(compiled_chain, lazy):
    cupy, x = importlib.import_module("cupy"), normal(12, 10)
    given = cupy.asarray(x)
    result = compiled_chain(given)
    cupy.cuda.runtime.memsetAsync(given.data.ptr, 0, given.nbytes, 0)
    assert not given.get().any()
    assert_chained(result, x)


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("reader", ["current", "default"])
def test_run_into_has_the_owners_stream_wait(reader, wrapped, compiled_chain, cuda, lazy):
    cupy, x = importlib.import_module("cupy"), normal(12, 10)
    compiled_chain.stream = tp.Stream()
    with cupy.cuda.Stream(non_blocking=True) as theirs:
        out = cupy.ndarray(x.shape, x.dtype)
        compiled_chain.run_into(tp.Tensor(out) if wrapped else out, x)
    if cuda:
        assert (cuda.launches, cuda.calls["wait"]) == (0, 0)
    got = out.get(theirs if reader == "current" else None)
    np.testing.assert_allclose(got, chain(x, np), 1e-4, 1e-7)


@pytest.mark.parametrize("kind", [2, 13], ids=["unknown library", "managed memory"])
def test_run_into_waits_if_no_stream_can(kind, compiled_chain, lazy):
    cupy, x = importlib.import_module("cupy"), normal(12, 10)
    out = cupy.ndarray(x.shape, x.dtype)

    class Theirs:
        __module__ = "cupy" if kind == 13 else __name__
        __dlpack__ = out.__dlpack__

        def __dlpack_device__(self):
            return kind, 0

    compiled_chain.run_into(Theirs(), x)
    got = out.get(cupy.cuda.Stream(non_blocking=True))
    np.testing.assert_allclose(got, chain(x, np), 1e-4, 1e-7)


def test_run_into_gives_another_library_no_result_of_a_bad_index(cuda, lazy):
    out = importlib.import_module("cupy").ndarray((2,), np.int32)
    compiled = tp.compile(lambda x: x[x], args=[tp.InputInfo((2,), tp.int32)])
    with pytest.raises(tp.TinyTRTError, match="Index 2 is out of range"):
        compiled.run_into(out, np.int32([0, 2]))


def test_inputs_from_the_host_and_from_another_gpu_do_not_wait(simulation, cuda, lazy):
    first, second = (
        tp.compile(
            lambda x: tp.update_slice(x, x[:1] + 1, (0,)),
            args=[tp.InputInfo((1 << 15,), F32, donate=device == "gpu:0")],
            device=device,
        )
        for device in ("gpu:0", "gpu:1")
    )
    x = np.zeros(1 << 15, np.float32)
    here = first(x)
    x[:] = 9
    there, here = second(here), first(here)
    assert simulation.calls["wait"] == 0
    assert (here.numpy()[:2].tolist(), there.numpy()[:2].tolist()) == ([2, 0], [2, 0])


@pytest.fixture
def shuffle(cuda):
    infos = [tp.InputInfo((3,), tp.int32)] * 2
    return tp.compile(lambda x, y: (tp.gather(y, 0, x), tp.gather(x, 0, y)), args=infos)


@pytest.mark.parametrize("behind", [False, True], ids=["GPU keeps up", "GPU falls behind"])
@pytest.mark.parametrize("last", [2, 7])
def test_a_loop_that_checks_indices_never_waits(last, behind, shuffle, simulation):
    simulation.asynchronous = behind
    state = np.int32([0, 1, last]), np.int32([0, 1, 2])
    for _ in range(200):
        state = shuffle(*state)
    assert simulation.calls["wait"] == 0
    assert len(state[0]._op.live_buffer().pending) <= (200 if behind else 2)
    for x in state:
        if last == 2:
            assert x.tolist() == [0, 1, 2]
        else:
            with pytest.raises(tp.TinyTRTError, match="Index 7 is out of range"):
                x.tolist()


def test_status_words_outlive_a_result_that_is_dropped(shuffle, lazy):
    bad, good = np.int32([0, 1, 7]), np.int32([0, 1, 2])
    shuffle(bad, bad)
    assert shuffle(good, good)[0].tolist() == [0, 1, 2]


def test_host_threads_can_share_an_executable(compiled_chain):
    inputs = [normal(3 + seed, 10) for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        for result, x in zip(pool.map(compiled_chain, inputs), inputs, strict=True):
            assert_chained(result, x)


def test_views_that_are_not_aligned_are_read_and_written(cuda):
    cupy, values = importlib.import_module("cupy"), np.arange(1002, dtype=np.int32)
    compiled = tp.compile(lambda x: x + 1, args=[tp.InputInfo(((1, 1 << 20, 1 << 20),), tp.int32)])
    assert "Pack<int, 4>" in compiled.lowered.source
    out = cupy.asarray(np.zeros_like(values))
    compiled.run_into(out[1:-1], cupy.asarray(values)[2:])
    assert out.get().tolist() == [0, *range(3, 1003), 0]


def test_the_second_gpu(cuda):
    if gpu.import_cupy().cuda.runtime.getDeviceCount() < 2:
        pytest.skip("there is only one GPU")
    infos = [tp.InputInfo((256, 256), F32)] * 2
    compiled = tp.compile(lambda x, y: chain(x @ y), args=infos, device="gpu:1")
    x, y = normal(256, 256) / 16, normal(256, 256, seed=1)
    for _ in range(3):
        result = compiled(tp.Tensor(x, device="gpu:0"), y)
        assert result.device is tp.device("gpu:1")
        np.testing.assert_allclose(result.numpy(), chain(x @ y, np), 1e-3, 1e-7)


def test_profilers_see_compile_phases_calls_and_kernels(simulation, compiled_chain):
    compiled_chain(normal(3, 10))
    first = compiled_chain.lowered.kernels[0].name
    assert {"fuse", "nvrtc", "tinytrt call", f"tinytrt call/{first}"} <= set(simulation.ranges)


# cuBLASLt


def product(function, *operands, kernel="cublaslt"):
    return Case(function, function, list(operands), kernel)


def flipped(x):
    return x.transpose(1, 0)


M, TWO_STEPS = Dim("m", 4096, 38), "cublaslt pointwise"
PRODUCTS = {
    "plain": product(lambda x, y: x @ y, (F32, M, 72), (F32, 72, 90)),
    "bias": product(lambda x, y, b: x @ flipped(y) + b, (F16, M, 72), (F16, 90, 72), (F16, 90)),
    "transposed": product(lambda x, y: flipped(x) @ y, (BF16, 72, M), (BF16, 72, 90)),
    "batched": product(lambda x, y: x @ y, (F16, 3, M, 72), (F16, 3, 72, 90)),
    "sliced": product(lambda x, y: x[:, :64] @ y, (F32, M, 72), (F32, 64, 90)),
    "odd": product(lambda x, y: x @ y, (F32, M, 71), (F32, 71, 90)),
    "empty": product(
        lambda x, y: x @ y, (F32, 90, Dim("k", 4096, 0)), (F32, Dim("k", 4096, 0), 90)
    ),
    "row bias": product(
        lambda x, y, b: x @ y + b, (F32, M, 1032), (F32, 1032, 90), (F32, M, 1), kernel=TWO_STEPS
    ),
    "subtracted": product(
        lambda x, y, b: x @ y - b, (F16, M, 1032), (F16, 1032, 90), (F16, 90), kernel=TWO_STEPS
    ),
    "offset": product(lambda x, y: x[:, 1:65] @ y, (F32, M, 72), (F32, 64, 90)),
    "scaled and added": product(
        lambda x, y, z, b: z[:, :, 2:] + x @ y * 0.3 + b,
        *[(F16, 3, M, 72), (F16, 3, 72, 90), (F16, 3, M, 92), (F16, 90)],
    ),
    "float64": product(lambda x, y: x @ y, (tp.float64, M, 72), (tp.float64, 72, 90)),
    "computed operand": product(lambda x, y: -x @ y, (F32, M, 72), (F32, 72, 90), kernel="matmul"),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_large_plain_products_go_to_the_library(name, cuda):
    case = PRODUCTS[name]
    compiled, kinds = tp.compile(case.function, args=case.infos()), case.kernels.split()
    assert [kernel.name.rpartition("_")[0] for kernel in compiled.lowered.kernels] == kinds
    case.check(compiled(*case.arrays()), case.arrays())
    if cuda:
        served = "cublaslt" in kinds and name not in ("odd", "empty")
        assert (cuda.calls["library product"], cuda.launches) == (served, len(kinds))


@pytest.fixture
def new_library(simulation, cuda, monkeypatch):
    """A cuBLASLt that has not been started, and so has no plans."""
    monkeypatch.setattr(cublaslt, "library", functools.cache(cublaslt.library.__wrapped__))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["odd", "bias", "batched"])
def test_our_kernel_runs_if_the_library_refuses_what_it_accepted(name, simulation, new_library):
    simulation.late_refusals, case = True, PRODUCTS[name]
    compiled = tp.compile(case.function, args=case.infos())
    given = [tp.Tensor(x, device="gpu") for x in case.arrays()]  # A new bias gets a new plan.
    for _ in range(2):
        case.check(compiled(*given), case.arrays())
    assert (simulation.calls["library refusal"], simulation.launches) == (1, 2)


def test_tf32_is_used_only_when_asked_for(simulation, cuda, monkeypatch):
    x = np.full((256, 256), 1 + 2**-12, np.float32)
    for setting, wanted in [("", x[0, 0]), ("1", 1)]:
        monkeypatch.setenv("TINYTRT_TF32", setting)
        compiled = tp.compile(tp.matmul, args=[tp.InputInfo(x.shape, F32)] * 2)
        assert (compiled(x, np.eye(256, dtype=np.float32)).numpy() == wanted).all()


def test_constants_and_signatures_are_those_of_nvidias_headers():
    finder = pytest.importorskip("cuda.pathfinder")
    folders = [finder.find_nvidia_header_directory(name) for name in ("cublas", "cudart")]
    if None in folders:
        pytest.skip("cuBLAS's headers are not installed")
    headers = "".join(
        (Path(folder) / name).read_text()
        for folder, name in zip(
            folders * 2, ["cublasLt.h", "library_types.h", "cublas_api.h", "cuda.h"], strict=True
        )
    )
    headers = re.sub(r"/\*.*?\*/", "", headers, flags=re.S)
    constants = {name: value for name, value in vars(cublaslt).items() if name.startswith("CU")}
    for name, value in constants.items():
        assert int(re.search(rf"\b{name}\s*=\s*(\w+)", headers)[1], 0) == value, name

    widths = {"cublasComputeType_t": 4, "cudaDataType_t": 4, "cudaDataType": 4, "int": 4}
    widths["CUdevice"] = 4
    signatures = {f"cublasLt{name}": types for name, types in cublaslt.SIGNATURES.items()}
    driver = graphs.SIGNATURES | gpu.SIGNATURES
    signatures |= {re.sub("_v.$|WithFlags", "", name): types for name, types in driver.items()}
    for name, types in signatures.items():
        declared = re.search(rf"API\s+{name}\((.*?)\);", headers, re.S)[1].split(",")
        kinds = [each.split()[-2] if "*" not in each else "*" for each in declared]
        sizes = [4 if "Attribute" in kind else widths.get(kind, 8) for kind in kinds]
        assert sizes == list(map(ctypes.sizeof, types)), name
    assert all(name in headers for name in driver)

    fields = [
        (name, getattr(graphs.NodeParameters, name)) for name, _ in graphs.NodeParameters._fields_
    ]
    checks = [f"offsetof(CUDA_KERNEL_NODE_PARAMS_v2, {n}) == {field.offset}" for n, field in fields]
    checks.append(f"sizeof(CUDA_KERNEL_NODE_PARAMS_v2) == {ctypes.sizeof(graphs.NodeParameters)}")
    source = f"#include <stddef.h>\n#include <cuda.h>\nstatic_assert({' && '.join(checks)});"
    command = [build.COMPILER, "-fsyntax-only", "-std=c++17", f"-I{folders[1]}", "-xc++", "-"]
    if shutil.which(build.COMPILER):
        subprocess.run(command, input=source, text=True, check=True)


def test_the_real_library_takes_our_descriptors():
    """It makes them, and checks the size of each attribute, without a GPU."""
    try:
        library = gpu.load_library("cublasLt")
    except tp.TinyTRTError as error:
        pytest.skip(str(error))
    functions = {n: gpu.bind(library, f"cublasLt{n}", *s) for n, s in cublaslt.SIGNATURES.items()}
    functions["MatmulAlgoGetHeuristic"] = lambda *_: None
    case = PRODUCTS["bias"]
    lowered = tp.lower(case.function, args=case.infos(), target="cuda:sm_90")
    owner = SimpleNamespace(functions=functions, handle=ctypes.c_void_p())
    numbers = (1, 90, 38, 72, 72, 0, 72, 0, 90, 0)
    plan = cublaslt.Plan(owner, lowered._module.main.body.ops[-2].gemm, False, numbers, 4096)
    rows, written = ctypes.c_uint64(), ctypes.c_size_t()
    get = library.cublasLtMatrixLayoutGetAttribute
    get(
        ctypes.c_void_p(plan.layouts[0]),
        2,
        ctypes.byref(rows),
        ctypes.c_size_t(8),
        ctypes.byref(written),
    )
    assert rows.value == 72


# Errors


def test_out_of_memory_gives_the_sizes_and_a_remedy(cuda):
    with pytest.raises(tp.TinyTRTError, match=r"(?s)out of memory: 1,099,511,627,776 .*hint: use"):
        tp.ones((1 << 38,)).eval()
    assert tp.ones((2,)).tolist() == [1, 1]


def test_a_missing_driver_gives_a_remedy():
    pytest.importorskip("cupy")
    if gpu.has_driver():
        pytest.skip("there is a driver")
    with pytest.raises(tp.TinyTRTError, match=r"(?s)no NVIDIA driver.*hint: .*driver 580"):
        gpu.Gpu(0)


def test_a_missing_library_gives_a_remedy(monkeypatch):
    finder = pytest.importorskip("cuda.pathfinder")

    def missing(name):
        raise finder.DynamicLibNotFoundError(f"Failure finding lib{name}.so")

    monkeypatch.setattr(finder, "load_nvidia_dynamic_lib", missing)
    with pytest.raises(tp.TinyTRTError, match=r"(?s)cublasLt did not load.*pip install .*\[cuda\]"):
        gpu.load_library("cublasLt")


def test_our_kernel_runs_if_the_library_does_not_start(simulation, new_library, monkeypatch):
    monkeypatch.setattr(gpu.load_library("cublasLt"), "cublasLtCreate", lambda *_: 1)
    case = PRODUCTS["plain"]
    with pytest.warns(UserWarning, match="without cuBLASLt.*status 1") as caught:
        for _ in range(2):
            compiled = tp.compile(case.function, args=case.infos())
    case.check(compiled(*case.arrays()), case.arrays())
    assert (len(caught), simulation.calls["library product"]) == (1, 0)


def test_a_decoding_loop_on_host_arrays_waits_only_to_read(simulation):
    def step(state, token):
        return state + 1, state[token]

    args = [tp.InputInfo((4,), tp.int32), tp.InputInfo((1,), tp.int32)]
    exe, state = tp.compile(step, args=args, device="gpu"), np.zeros(4, np.int32)
    for count in range(80):
        waits = simulation.calls["wait"]
        state, picked = exe(state, np.int32([2]))
        assert simulation.calls["wait"] == waits and picked.item() == count
