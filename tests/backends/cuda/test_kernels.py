"""Every schedule gives the right values, and compiles for every architecture."""

import re

import numpy as np
import pytest

import tinytrt as tp
from tests.backends.cuda.cases import CASES, F16, Dim, attention, attention_case, softmax
from tests.simulator import ORDERS
from tinytrt.backends.cuda import machine, target
from tinytrt.backends.cuda.codegen import cpp, nvrtc
from tinytrt.backends.cuda.schedules import gemm
from tinytrt.passes.buffers import shared_memory

each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


@pytest.fixture(autouse=True)
def own_kernels(monkeypatch):
    """Otherwise cuBLASLt would take the large products."""
    monkeypatch.setattr(gemm, "describe", lambda *_: None)


def lowered(case, architecture="sm_90"):
    return tp.lower(case.function, args=case.infos(), target=f"cuda:{architecture}")


def run(case, simulation, orders=ORDERS):
    arrays, compiled = case.arrays(), tp.compile(case.function, args=case.infos())
    results = []
    for order in orders:
        if simulation:
            simulation.order = order
        results.append(compiled(*arrays))
        case.check(results[-1], arrays)
    assert len({result.numpy().tobytes() for result in results}) == 1


@each_case
def test_values_in_every_thread_order(case, cuda):
    run(case, cuda)


@each_case
def test_the_intended_schedule_is_chosen(case):
    found = lowered(case)
    assert [kernel.name.rpartition("_")[0] for kernel in found.kernels] == case.kernels.split()
    assert [word for word in case.instructions.split() if word not in found.source] == []
    assert found.source.count("__shared__") == 1


def resource_report(source, architecture):
    raw = pytest.importorskip("cupy").cuda.nvrtc
    program = raw.createProgram(source, "kernels.cu", (), ())
    try:
        raw.compileProgram(program, [*nvrtc.options(architecture), "--ptxas-options=-v"])
        return raw.getProgramLog(program).rstrip("\0")
    finally:
        raw.destroyProgram(program)


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90", "sm_100", "sm_120"])
@each_case
@pytest.mark.sweep(60)
def test_compiles_with_everything_in_registers(case, architecture):
    found = lowered(case, architecture)
    report = resource_report(found.source, architecture)
    assert set(re.findall(r"(\d+) bytes (?:spill|stack frame)", report)) == {"0"}, report
    limit = {"sm_80": 163, "sm_90": 227, "sm_100": 227, "sm_120": 99}[architecture] << 10
    assert max(kernel.shared_memory_bytes for kernel in found.kernels) <= limit


@pytest.mark.parametrize(
    "name", ["large tiles", "convolution", "wide attention", "widest float32 attention"]
)
def test_turing_gets_smaller_tiles_and_no_ampere_instructions(name, cuda, monkeypatch):
    found = lowered(CASES[name], "sm_75")
    assert "Used" in resource_report(found.source, "sm_75")
    assert not re.search(r"mma\.sync|cp\.async|ldmatrix", found.source)
    assert max(kernel.shared_memory_bytes for kernel in found.kernels) <= 64 << 10
    turing = machine.Machine.of("sm_75")
    monkeypatch.setattr(target.Machine, "of", lambda _: turing)
    run(CASES[name], cuda, ["shuffled"])


def test_float16_attention_is_one_tensor_core_kernel():
    heads = [tp.InputInfo((2, 5, 333, 64), F16)] * 3
    found = tp.lower(tp.scaled_dot_product_attention, args=heads, target="cuda:sm_90")
    assert [kernel.name for kernel in found.kernels] == ["attention_0"]
    assert "mma.sync.aligned.m16n8k16" in found.source and found.workspace_bytes == 0


def test_float32_that_was_float16_is_not_rounded_again():
    halves = [tp.InputInfo((64, 64), F16)] * 2
    found = tp.lower(
        lambda x, y: (x.cast(tp.float32) * 0.1) @ y.cast(tp.float32),
        args=halves,
        target="cuda:sm_90",
    )
    assert "mma" not in found.source


def test_a_row_is_read_and_exponentiated_once():
    source = tp.lower(
        tp.softmax, args=[tp.InputInfo((4, 1024), F16), 1], target="cuda:sm_90"
    ).source
    assert (source.count("*(const Pack<"), source.count("expf(")) == (1, 8)


def positions(scores):
    return (tp.iota(scores.shape, dim, tp.int32) for dim in (0, 1))


MASKS = {
    "where": (lambda s, i, j: tp.where(j <= i + 3, s, -np.inf), 3),
    "fill": (lambda s, i, j: tp.masked_fill(s, j > i, -np.inf), 0),
    "triangle": (lambda s, i, j: tp.masked_fill(s, tp.tril(tp.ones(s.shape)) == 0, -np.inf), 0),
    "added": (lambda s, i, j: s + tp.triu(tp.full(s.shape, -np.inf, F16), 2), 1),
    "window": (lambda s, i, j: tp.where((j <= i) & (j > i - 200), s, -np.inf), 0),
}


@pytest.mark.parametrize(("mask", "diagonal"), MASKS.values(), ids=MASKS)
def test_keys_hidden_from_a_whole_block_are_not_read(mask, diagonal, cuda):
    def attend(q, k, v):
        scores = q @ k.transpose(0, 1)
        return tp.softmax(mask(scores, *positions(scores)), -1) @ v

    q, k, v = (np.random.default_rng(n).normal(size=(n, 16)).astype("f2") for n in (64, 200, 200))
    wanted = softmax(np.where(np.tri(64, 200, diagonal), q.astype("f8") @ k.T, -np.inf)) @ v
    v[128:] = np.nan  # A weight of zero would not hide it.
    compiled = tp.compile(attend, args=[tp.InputInfo(x.shape, F16) for x in (q, k, v)])
    np.testing.assert_allclose(compiled(q, k, v).numpy(), wanted, atol=6e-3)


@pytest.mark.parametrize(
    ("mask", "reference"),
    [
        (lambda s, i, j: tp.where(j <= i, s, 1.0), lambda s, i, j: np.where(j <= i, s, 1)),
        (
            lambda s, i, j: tp.where((j <= i) | (j > 90), s, -np.inf),
            lambda s, i, j: np.where((j <= i) | (j > 90), s, -np.inf),
        ),
        (
            lambda s, i, j: tp.where(j >= i + 70, s, -np.inf),
            lambda s, i, j: np.where(j >= i + 70, s, -np.inf),
        ),
    ],
    ids=["finite", "either", "leading"],
)
def test_masks_that_only_look_causal_skip_nothing(mask, reference, cuda):
    q, k, v = (np.random.default_rng(n).normal(size=(n, 16)).astype("f4") for n in (20, 100, 100))
    scores = tp.Tensor(q) @ tp.Tensor(k).transpose(0, 1)
    got = tp.softmax(mask(scores, *positions(scores)), -1) @ tp.Tensor(v)
    wanted = softmax(reference(q.astype("f8") @ k.T, *np.indices((20, 100)))) @ v
    np.testing.assert_allclose(got.numpy(), wanted, atol=2e-5)


@pytest.mark.parametrize("keys", [9, 99, 600])
def test_attention_over_no_keys_is_zero_and_over_hidden_keys_nan(keys, cuda):
    case = attention_case(F16, (1, 1), 4, Dim("n", keys, 0), 16)
    assert not tp.compile(case.function, args=case.infos())(*case.arrays()).numpy().any()
    q, k, v = attention_case(F16, (1, 1), 4, keys, 16).arrays()
    allowed = np.arange(4)[:, None] > np.zeros(keys)
    got = tp.scaled_dot_product_attention(*map(tp.Tensor, (q, k, v, allowed))).numpy()
    assert np.isnan(got[..., 0, :]).all()
    np.testing.assert_allclose(got[..., 1:, :], attention(q, k, v)[..., 1:, :], atol=4e-3)

    def guarded(q, k, v, allowed):
        weights = tp.softmax(tp.where(allowed, q @ k.transpose(2, 3) / 4, -np.inf), -1)
        return tp.where(tp.isnan(weights), 0, weights) @ v

    tensors = list(map(tp.Tensor, (q, k, v, allowed)))
    compiled = tp.compile(guarded, args=[tp.InputInfo(x.shape, x.dtype) for x in tensors])
    assert len(compiled.lowered.kernels) == (2 if keys == 600 else 1)
    np.testing.assert_allclose(compiled(*tensors).numpy(), np.nan_to_num(got), atol=4e-3)


def test_split_keys_keep_masks_lookups_and_the_epilogue(cuda):
    def step(q, k, v, mask, table, index):
        return (tp.softmax(q @ k.transpose(1, 2) + mask, -1) @ v + table[index]).cast(F16)

    rng, index = np.random.default_rng(0), np.int32([2, 0, 1])
    shapes = [(3, 1, 8), (3, 700, 8), (3, 700, 8), (3, 1, 700), (4, 1, 8)]
    q, k, v, mask, table = (rng.normal(size=shape).astype("f4") for shape in shapes)
    mask[0, 0, :128] = mask[0, 0, 256:384] = mask[0, 0, 512:640] = -np.inf  # all of one part
    mask[1, 0, 600] = 200  # Beside this peak, the other part's weights underflow.
    mask[2], k[2] = np.finfo("f4").min, 0
    tensors = list(map(tp.Tensor, (q, k, v, mask, table, index)))
    compiled = tp.compile(step, args=[tp.InputInfo(x.shape, x.dtype) for x in tensors])
    assert [kernel.name for kernel in compiled.lowered.kernels] == ["attention_0", "rows_1"]
    wanted = softmax(q.astype("f8") @ k.swapaxes(1, 2) + mask) @ v + table[index]
    np.testing.assert_allclose(compiled(*tensors).numpy(), wanted, 1e-3, 1e-4)
    with pytest.raises(tp.TinyTRTError, match="Index 4 is out of range"):
        compiled(*tensors[:-1], index + 2).numpy()


@pytest.mark.parametrize(
    ("heads", "keys", "blocks"), [(1, 32768, 132), (32, 4096, 160), (4, 1024, 16), (256, 4096, 256)]
)
def test_decoding_spreads_over_the_gpu(heads, keys, blocks):
    found = lowered(attention_case(F16, (heads, heads), 1, keys, 128))
    assert found._module.body.ops[1].grid[0].extent == blocks
    assert len(found.kernels) == (1 if blocks == heads else 2)


@pytest.mark.parametrize("shape", [(1 << 20, 3), (1 << 16, 64), (8192, 768), (512, 4096)])
def test_a_sum_down_columns_has_a_block_for_each_processor(shape):
    found = tp.lower(tp.sum, args=[tp.InputInfo(shape, F16), 0], target="cuda:sm_90")
    assert found._module.body.ops[1].grid[0].extent >= machine.PROCESSORS


# The simulator notices what a wrong generator would do.


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (r"__syncthreads\(\);", ""),
        (r"(?<=\n  )__syncthreads\(\);", ""),  # the one that merging shared memory adds
        (r"ptx_await_all_but_1\(stages\d+\);", ""),
        (r"ptx_await_all_but_0\(stages\d+\);", ""),
        (r"  ptx_ldmatrix\(", "ptx_ldmatrix_transposed("),
    ],
    ids=["barrier", "added barrier", "wait", "last wait", "layout"],
)
def test_broken_source_is_noticed(old, new, simulation, cuda, monkeypatch):
    whole = cpp._Function.__init__

    def broken(self, kernel):
        whole(self, kernel)
        self.text, count = re.subn(old, new, self.text, count=1)
        assert count

    monkeypatch.setattr(cpp._Function, "__init__", broken)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        run(CASES["large tiles"], simulation)


def test_overlapping_shared_buffers_are_noticed(simulation, cuda, monkeypatch):
    pack = shared_memory.pack

    def overlapping(lives, alignment):
        return dict.fromkeys(lives, 0), pack(lives, alignment)[1]

    monkeypatch.setattr(shared_memory, "pack", overlapping)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        run(CASES["attention"], simulation)
