"""The CUDA simulator computes what a GPU would, and notices the mistakes that a GPU hides."""

import importlib
import inspect
import re
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest

import tinytrt as tp
from tests import simulator
from tests.simulator import ORDERS, BuildError, KernelFault, Misuse, program
from tinytrt.backends.cuda.codegen import prelude

if reason := simulator.missing():
    pytest.skip(reason, allow_module_level=True)

real_cupy = importlib.import_module("cupy")

SOURCE = r"""
extern __shared__ __align__(16) unsigned char shared[];

__device__ __forceinline__ float ptx_f16_to_f32(unsigned short h) { float f; asm("cvt.f32.f16 %0, %1;" : "=f"(f) : "h"(h)); return f; }
__device__ __forceinline__ unsigned short ptx_f32_to_f16(float f) { unsigned short h; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(f)); return h; }
__device__ __forceinline__ unsigned short ptx_f64_to_f16(double d) { unsigned short h; asm("cvt.rn.f16.f64 %0, %1;" : "=h"(h) : "d"(d)); return h; }

__device__ __forceinline__ float warp_sum(float x) {
  #pragma unroll
  for (int flip = 16; flip; flip /= 2) x += __shfl_xor_sync(0xffffffff, x, flip);
  return x;
}

extern "C" __global__ void __launch_bounds__(128)
row_sums(float* __restrict__ out, const float* __restrict__ x, long long n) {
  float* partial = (float*)shared;
  float sum = 0;
  for (int i = threadIdx.x; i < n; i += 128) sum += x[blockIdx.x * n + i];
  sum = warp_sum(sum);
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = sum;
  __syncthreads();  // partials written
  if (threadIdx.x == 0) out[blockIdx.x] = partial[0] + partial[1] + partial[2] + partial[3];
}

extern "C" __global__ void matmul(
    float* c, const float* a, const float* b, long long m, long long n, long long k) {
  float *left = (float*)shared, *right = left + 256;
  int x = threadIdx.x, y = threadIdx.y, row = blockIdx.y * 16 + y, column = blockIdx.x * 16 + x;
  float sum = 0;
  for (int start = 0; start < k; start += 16) {
    left[y * 16 + x] = row < m && start + x < k ? a[row * k + start + x] : 0;
    right[y * 16 + x] = column < n && start + y < k ? b[(start + y) * n + column] : 0;
    __syncthreads();  // tiles written
    for (int i = 0; i < 16; i++) sum = fmaf(left[y * 16 + i], right[i * 16 + x], sum);
    __syncthreads();  // tiles read
  }
  if (row < m && column < n) c[row * n + column] = sum;
}

extern "C" __global__ void coordinates(int* out) {
  int block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  int i = block * blockDim.x * blockDim.y * blockDim.z + thread;
  out[i] = i;
}

extern "C" __global__ void turns(int* out) { out[++out[0]] = blockIdx.x * 32 + threadIdx.x; }

extern "C" __global__ void rotate(long long* x, long long width) {
  x[threadIdx.x] = __shfl_sync(0xffffffff, x[threadIdx.x], threadIdx.x + 1, width);
}

extern "C" __global__ void half_warps(double* x) {
  unsigned mask = threadIdx.x < 16 ? 0xffff : 0xffff0000;
  ((double*)shared)[threadIdx.x] = x[threadIdx.x];
  __syncwarp(mask);
  x[threadIdx.x] = __shfl_xor_sync(mask, ((double*)shared)[threadIdx.x ^ 1], 2);
}

extern "C" __global__ void widen(float* out, const unsigned short* x) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[i] = ptx_f16_to_f32(x[i]);
}

extern "C" __global__ void narrow(unsigned short* via_f32, unsigned short* direct, double* x) {
  via_f32[blockIdx.x] = ptx_f32_to_f16(x[blockIdx.x]);
  direct[blockIdx.x] = ptx_f64_to_f16(x[blockIdx.x]);
}

extern "C" __global__ void arithmetic(float* x) {
  const float table[3] = {1.5f, 2.5f, 3.5f};
  x[0] = x[0] * x[0] - x[1];
  x[1] = rsqrtf(x[2]) + expf(0) + table[min(max((int)x[2], 0), 2)];
  x[2] = __int_as_float(__float_as_int(x[2]) + (1 << 23));
}

extern "C" __global__ void move(float* out, const float* x, long long to, long long from) {
  out[to] = x[from];
}

extern "C" __global__ void move_shared(float* out, long long to, long long from) {
  ((float*)shared)[to] = 1;
  out[0] = ((float*)shared)[from];
}

extern "C" __global__ void last_shared_byte(unsigned char* out) { out[0] = shared[15]; }

extern "C" __global__ void move_four(float* out, const float* x, long long from) {
  *(float4*)out = *(const float4*)(x + from);
}

extern "C" __global__ void index_local(int* out, long long i) {
  int local[4] = {};
  local[i] = 1;
  out[0] = local[0];
}

extern "C" __global__ void divide(int* x) { x[0] /= x[1]; }

extern "C" __global__ void diverge(long long how) {
  if (threadIdx.x != 5) __syncthreads();
  else if (how == 1) __syncthreads();
  else if (how == 2) __syncwarp();
  else if (how == 3) __syncwarp(1);
}
"""  # noqa: E501


@pytest.fixture
def simulation():
    with simulator.installed() as simulation:
        yield simulation


@pytest.fixture
def cupy(simulation):
    return importlib.import_module("cupy")


@pytest.fixture(scope="module")
def kernel():
    """Looks up a kernel of SOURCE by name."""
    with simulator.installed():
        return load(importlib.import_module("cupy"), SOURCE).get_function


def compile_cubin(cupy, source, architecture="sm_90"):
    nvrtc = cupy.cuda.nvrtc
    handle = nvrtc.createProgram(source, "kernels.cu", (), ())
    try:
        nvrtc.compileProgram(handle, [f"-arch={architecture}", "--fmad=false"])
        return nvrtc.getCUBIN(handle) + b"\0"
    finally:
        nvrtc.destroyProgram(handle)


def load(cupy, source):
    module = cupy.cuda.Module()
    module.load(compile_cubin(cupy, source))
    return module


def whole_numbers(*shape):
    """Small enough that sums are exact in any order."""
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(np.float32)


def row_sums_agree(cupy, kernel):
    x = whole_numbers(7, 333)
    out = cupy.ndarray(7, np.float32)
    kernel("row_sums")((7,), (128,), (out, cupy.asarray(x), 333), shared_mem=16)
    return np.array_equal(out.get(), x.sum(axis=1))


def matmul_agrees(cupy, kernel):
    a, b = whole_numbers(19, 50), whole_numbers(50, 35)
    c = cupy.ndarray((19, 35), np.float32)
    arguments = (c, cupy.asarray(a), cupy.asarray(b), 19, 35, 50)
    kernel("matmul")((3, 2), (16, 16), arguments, shared_mem=2048)
    return np.array_equal(c.get(), a @ b)


# It computes the right values.


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("agrees", [row_sums_agree, matmul_agrees])
def test_kernel_agrees_with_numpy(simulation, cupy, kernel, agrees, order):
    simulation.order = order
    assert agrees(cupy, kernel)


def test_portable_fibers_agree_too(cupy, monkeypatch):
    usual = program.build_scheduler
    monkeypatch.setattr(program, "build_scheduler", lambda: usual("-DPORTABLE_FIBERS"))
    assert row_sums_agree(cupy, load(cupy, SOURCE).get_function)


def test_every_thread_of_a_three_dimensional_launch_runs(cupy, kernel):
    out = cupy.ndarray(24 * 105, np.int32)
    kernel("coordinates")((2, 3, 4), (7, 5, 3), (out,))
    np.testing.assert_array_equal(out.get(), np.arange(out.size))


@pytest.mark.parametrize("width", [8, 32])
def test_shuffle_wraps_within_its_width(cupy, kernel, width):
    values = np.arange(64) << 40
    x = cupy.asarray(values)
    kernel("rotate")((1,), (64,), (x, width))
    np.testing.assert_array_equal(x.get(), np.roll(values.reshape(-1, width), -1, 1).ravel())


def test_halves_of_a_warp_meet_separately(cupy, kernel):
    x = cupy.asarray(np.arange(32.0))
    kernel("half_warps")((1,), (32,), (x,), shared_mem=256)
    np.testing.assert_array_equal(x.get(), np.arange(32) ^ 3)


def test_math_is_not_contracted(cupy, kernel):
    x = cupy.asarray(np.float32([1 + 2**-12, 1 + 2**-11, 4]))
    kernel("arithmetic")((1,), (1,), (x,))
    assert x.get().tolist() == [0, 5, 8]  # A fused multiply-add would give 2**-24 first.


def test_every_float16_widens_exactly(cupy, kernel):
    bits = np.arange(2**16, dtype=np.uint16)
    out = cupy.ndarray(2**16, np.float32)
    kernel("widen")((256,), (256,), (out, cupy.asarray(bits)))
    np.testing.assert_array_equal(out.get(), bits.view(np.float16))


def test_narrowing_to_float16_rounds_to_nearest_even(cupy, kernel):
    exact = np.append(np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(float), 2.0**16)
    ties = (exact[:-1] + exact[1:]) / 2
    x = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [np.inf]])
    x = np.concatenate([x, -x])
    via_f32, direct = cupy.ndarray(x.size, np.uint16), cupy.ndarray(x.size, np.uint16)
    kernel("narrow")((x.size,), (1,), (via_f32, direct, cupy.asarray(x)))
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(via_f32.get(), np.float16(np.float32(x)).view(np.uint16))
        np.testing.assert_array_equal(direct.get(), np.float16(x).view(np.uint16))


def fragments(matrix, shape, strides):
    """Each lane's values, by a CuTe layout from (thread, value) to a column-major index."""
    coordinates = np.unravel_index(np.arange(matrix.size), shape, order="F")
    return matrix.ravel("F")[np.dot(strides, coordinates)].reshape(-1, 32).T.copy()


# The simulator follows the PTX manual's formulas. These are the layouts of CUTLASS's MMA_Traits.
OF_HALVES = ((4, 8, 2, 2, 2), (32, 1, 16, 8, 128)), ((4, 8, 2, 2), (16, 1, 8, 64))
OF_BYTES = ((4, 8, 4, 2, 2), (64, 1, 16, 8, 256)), ((4, 8, 4, 2), (32, 1, 8, 128))
OF_SUMS = (4, 8, 2, 2), (32, 1, 16, 8)


@pytest.mark.parametrize("dtype", [tp.float16, tp.bfloat16, tp.int8, tp.float8], ids=str)
def test_matrix_fragments_are_laid_out_as_in_cutlass(cupy, dtype):
    kind, sums = ("float", np.float32) if dtype.is_float else ("int", np.int32)
    text = f"""extern "C" __global__ void mma({kind}* c, const unsigned* a, const unsigned* b) {{
      ptx_mma_{dtype.short}(c + 4 * threadIdx.x, a + 4 * threadIdx.x, b + 2 * threadIdx.x);
    }}"""
    rng, depth = np.random.default_rng(0), 256 // dtype.bits
    a, b = (rng.integers(-128, 128, (n, depth)) / (512 if dtype.is_float else 1) for n in (16, 8))
    a, b, c = a.astype(dtype.numpy), b.astype(dtype.numpy), whole_numbers(16, 8).astype(sums)
    of_a, of_b = OF_BYTES if dtype.bits == 8 else OF_HALVES
    held = [fragments(c, *OF_SUMS), fragments(a, *of_a).view("u4"), fragments(b, *of_b).view("u4")]
    arguments = tuple(map(cupy.asarray, held))
    load(cupy, prelude.needed_by(text) + text).get_function("mma")((1,), (32,), arguments)
    wanted = c + a.astype(sums) @ b.astype(sums).T
    np.testing.assert_array_equal(arguments[0].get(), fragments(wanted, *OF_SUMS))


def test_host_threads_can_launch_at_once(simulation, cupy, kernel):
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: matmul_agrees(cupy, kernel), range(16)))
    assert simulation.launches == 16


# It notices mistakes.


def test_orders_differ_and_repeat(cupy, kernel):
    def two_launches(order):
        outs = [cupy.asarray(np.zeros(65, np.int32)) for _ in range(2)]
        with simulator.installed(order):
            for out in outs:
                kernel("turns")((2,), (32,), (out,))
        return [out.get()[1:].tolist() for out in outs]

    ascending = list(range(64))
    assert two_launches("forward") == [ascending] * 2
    assert two_launches("reverse") == [ascending[::-1]] * 2
    first, second = two_launches("shuffled")
    assert first != second and sorted(first) == sorted(second) == ascending
    assert two_launches("shuffled") == [first, second]


@pytest.mark.parametrize(
    ("barrier", "agrees"),
    [
        ("partials written", row_sums_agree),
        ("tiles written", matmul_agrees),
        ("tiles read", matmul_agrees),
    ],
)
def test_removed_barrier_changes_the_result(cupy, barrier, agrees):
    broken = SOURCE.replace(f"__syncthreads();  // {barrier}", "")
    assert not agrees(cupy, load(cupy, broken).get_function)


@pytest.mark.parametrize(
    ("how", "report"),
    [
        (0, "diverges: thread 0 waits at the barrier .* but thread 5 has exited"),
        (1, "diverges: thread 0 waits at the barrier .* but thread 5 waits at the barrier"),
        (2, "diverges: thread 5 waits for the lanes 0xffffffff .* but thread 0 waits at the"),
        (3, "thread 5 .* missing from its own mask 0x1"),
    ],
)
def test_divergence_is_reported(cupy, kernel, how, report):
    with pytest.raises(KernelFault, match=f"in kernel diverge, .*{report}"):
        kernel("diverge")((1,), (64,), (how,))
    assert row_sums_agree(cupy, kernel)


@pytest.mark.parametrize(
    ("to", "source", "report"),
    [
        (0, 5, "reads out of bounds: 4 bytes at offset 20 of the allocation behind `x`"),
        (0, -1, "reads out of bounds: 4 bytes at offset -4 of the allocation behind `x`"),
        (5, 0, "writes out of bounds: 4 bytes at offset 20 of the allocation behind `out`"),
        (2**40, 0, "writes out of bounds"),
    ],
)
def test_global_access_out_of_bounds(cupy, kernel, to, source, report):
    out, x = cupy.ndarray(5, np.float32), cupy.ndarray(5, np.float32)
    with pytest.raises(KernelFault, match=f"in kernel move, thread 0 of block .* {report}"):
        kernel("move")((1,), (1,), (out, x, to, source))


@pytest.mark.parametrize(("to", "source", "verb"), [(0, 4, "reads"), (4, 0, "writes")])
def test_shared_access_out_of_bounds(cupy, kernel, to, source, verb):
    with pytest.raises(KernelFault, match=f"{verb} out of bounds: .* offset 16 of shared memory"):
        kernel("move_shared")((1,), (1,), (cupy.cuda.alloc(4), to, source), shared_mem=16)


def test_shared_access_at_a_constant_index_is_checked(cupy, kernel):
    with pytest.raises(KernelFault, match="offset 15 of shared memory"):
        kernel("last_shared_byte")((1,), (1,), (cupy.cuda.alloc(1),), shared_mem=15)


@pytest.mark.parametrize(("source", "report"), [(2, "a misaligned address"), (4, "out of bounds")])
def test_vector_access_is_checked_as_a_whole(cupy, kernel, source, report):
    with pytest.raises(KernelFault, match=f"reads {report}: 16 bytes"):
        kernel("move_four")((1,), (1,), (cupy.cuda.alloc(16), cupy.cuda.alloc(28), source))


def test_null_pointer_may_be_passed_but_not_read(cupy, kernel):
    with pytest.raises(KernelFault, match="reads out of bounds"):
        kernel("move")((1,), (1,), (cupy.cuda.alloc(4), cupy.cuda.alloc(0), 0, 0))


def test_local_index_out_of_bounds(cupy, kernel):
    line = SOURCE.splitlines().index("  local[i] = 1;") + 1
    with pytest.raises(KernelFault, match=f"local array out of bounds on line {line}$"):
        kernel("index_local")((1,), (1,), (cupy.cuda.alloc(4), 4))


@pytest.mark.parametrize(("divisor", "report"), [(0, "by zero"), (-1, "lowest integer by -1")])
def test_undefined_division_is_a_fault_not_a_crash(cupy, kernel, divisor, report):
    with pytest.raises(KernelFault, match=report):
        kernel("divide")((1,), (1,), (cupy.asarray(np.int32([-(2**31), divisor])),))


def test_fresh_global_memory_is_poisoned(cupy, kernel):
    out = cupy.asarray(np.float32([0]))
    kernel("move")((1,), (1,), (out, cupy.cuda.alloc(4), 0, 0))
    assert np.isnan(out.get()[0])


def test_shared_memory_keeps_nothing_from_an_earlier_block(cupy, kernel):
    out = cupy.ndarray(1, np.float32)
    kernel("move_shared")((1,), (1,), (out, 1, 1), shared_mem=8)
    assert out.get()[0] == 1
    kernel("move_shared")((1,), (1,), (out, 0, 1), shared_mem=8)
    assert np.isnan(out.get()[0])


def test_absent_lane_gives_poison(cupy, kernel):
    x = cupy.asarray(np.int64([10, 11, 12]))
    kernel("rotate")((1,), (3,), (x, 32))
    assert x.get().tolist() == [11, 12, -1]


@pytest.mark.parametrize(
    ("source", "report"),
    [
        ('__device__ __forceinline__ void ptx_trap() { asm("trap;"); }', "ptx_trap has no host"),
        ("__device__ __forceinline__ int ptx_f16_to_f32(int h) { return h; }", "conflicting"),
        ('extern "C" __global__ void k() { asm("trap;"); }', "one-line wrapper"),
        ('extern "C" __global__ void k() { __shared__ float s[4]; }', "must be dynamic"),
        ('extern "C" __global__ void k(float4 x) {}', "not a pointer or known scalar"),
    ],
)
def test_source_that_cannot_be_simulated_is_refused(source, report):
    with pytest.raises(BuildError, match=report):
        program.load(source)


# The stand-in behaves like CuPy.


def test_installing_counts_and_restores():
    with simulator.installed() as outer:
        with simulator.installed() as inner:
            cupy = importlib.import_module("cupy")
            assert importlib.import_module("cupy.cuda.nvrtc") is cupy.cuda.nvrtc
            # The C library has a function of this name too.
            empty = load(cupy, 'extern "C" __global__ void pause() {}').get_function("pause")
        empty((1,), (1,), ())
        assert sys.modules["cupy"] is cupy is not real_cupy
    assert (inner.compiles, inner.launches, outer.compiles, outer.launches) == (1, 0, 1, 1)
    assert sys.modules["cupy"] is real_cupy and sys.modules["cupy.cuda"] is real_cupy.cuda


def public_pairs(ours, real, path):
    """Yields everything that the stand-in offers under `path`, beside CuPy's of the same name."""
    yield path, ours, real
    if inspect.ismodule(ours):
        names = ours.__all__
    elif inspect.isclass(ours) and ours is not real:
        names = [name for name in vars(ours) if re.match("[A-Za-z]|__dlpack|__enter", name)]
    else:
        names = []
    for name in names:
        yield from public_pairs(getattr(ours, name), getattr(real, name), f"{path}.{name}")


def parameters(function):
    """Each parameter's name, and whether it is optional."""
    # Compiled functions state their signatures in their docstrings.
    stated = re.match(r"\s*[\w.]+\((.*?)\)", function.__doc__ or "")
    if stated:
        parts = [part.partition("=") for part in stated[1].split(",") if part.strip(" *")]
        found = [(head.split()[-1].lstrip("*"), bool(equals)) for head, equals, _ in parts]
    else:
        declared = inspect.signature(function).parameters.values()
        found = [(it.name, it.default is not it.empty) for it in declared]
    return [it for it in found if it[0] != "self"]


def test_names_and_signatures_are_cupys(cupy):
    compared = set()
    for path, ours, real in public_pairs(cupy, real_cupy, "cupy"):
        if isinstance(ours, int):
            assert ours == real, path
        elif callable(ours) and ours is not real and not path.endswith("__enter__"):
            offered, wanted = parameters(ours), parameters(real)
            assert offered == wanted[: len(offered)], path
            assert all(optional for _, optional in wanted[len(offered) :]), path
            compared.add(path)
    assert {"cupy.cuda.runtime.memcpyAsync", "cupy.ndarray.__dlpack__"} <= compared
    for name in cupy.cuda.Device().attributes:
        assert hasattr(real_cupy.cuda.runtime, f"cudaDevAttr{name}")


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (TypeError, lambda cupy: cupy.from_dlpack(np.ones(2))),
        (NotImplementedError, lambda cupy: cupy.from_dlpack(np.ones(2), device=0)),
        (TypeError, lambda cupy: cupy.ascontiguousarray(np.ones(2))),
        (TypeError, lambda cupy: cupy.ndarray((2,), np.float32, 512)),
        (OverflowError, lambda cupy: cupy.cuda.alloc(-1)),
        (RuntimeError, lambda cupy: cupy.cuda.UnownedMemory(0, 0, None)),
        (TypeError, lambda cupy: cupy.cuda.MemoryPointer(512, 0)),
        (TypeError, lambda cupy: cupy.cuda.Module().load(bytearray(4))),
        (TypeError, lambda cupy: cupy.cuda.runtime.memsetAsync(None, 0, 4, 0)),
        (TypeError, lambda cupy: hash(cupy.cuda.Device(0))),
        (real_cupy.cuda.nvrtc.NVRTCError, lambda cupy: compile_cubin(cupy, "nonsense")),
    ],
)
def test_refuses_as_cupy_does(cupy, error, call):
    for library in real_cupy, cupy:
        with pytest.raises(error):
            call(library)


@pytest.mark.parametrize(
    ("change", "error", "report"),
    [
        ({"grid": [1]}, TypeError, "must be a tuple"),
        ({"grid": (0,)}, Misuse, "silently change the grid"),
        ({"grid": (1, 65536)}, RuntimeError, "over MaxGridDimY"),
        ({"grid": (1, 1, 65536)}, RuntimeError, "over MaxGridDimZ"),
        ({"block": (1025,)}, RuntimeError, "over MaxBlockDimX"),
        ({"block": (129,)}, RuntimeError, "129 threads are over 128"),
        ({"shared_mem": 49153}, RuntimeError, "shared memory are over 49152"),
        ({"args": (0, 0)}, Misuse, "takes 3 arguments, but got 2"),
        ({"args": (0, 0, np.int32(1))}, Misuse, "`long long n` would get the bytes of int32"),
        ({"args": (0, 0, 1.0)}, Misuse, "`long long n` would get the bytes of float64"),
        ({"args": (0, b"", 1)}, TypeError, "cannot take a bytes"),
        ({"args": (0, 4096, 1)}, Misuse, "`x` points to host memory"),
    ],
)
def test_bad_launch_is_refused(simulation, kernel, change, error, report):
    with pytest.raises(error, match=report):
        kernel("row_sums")(**{"grid": (1,), "block": (128,), "args": (0, 0, 0)} | change)
    assert simulation.launches == 0


def test_large_shared_memory_needs_an_opt_in(cupy):
    function = load(cupy, SOURCE).get_function("move_shared")
    limit = cupy.cuda.Device().attributes["MaxSharedMemoryPerBlockOptin"]
    with pytest.raises(cupy.cuda.driver.CUDADriverError):
        cupy.cuda.driver.funcSetAttribute(function.ptr, 8, limit + 1)
    cupy.cuda.driver.funcSetAttribute(function.ptr, 8, limit)
    out, last = cupy.ndarray(1, np.float32), limit // 4 - 1
    function((1,), (1,), (out, last, last), shared_mem=limit)
    assert out.get()[0] == 1


def test_unusable_cubin_is_refused(cupy):
    source = 'extern "C" __global__ void k() {}'
    with pytest.raises(Misuse, match="lacks its last byte"):
        cupy.cuda.Module().load(compile_cubin(cupy, source)[:-1])
    with pytest.raises(cupy.cuda.driver.CUDADriverError, match="is for sm_80"):
        cupy.cuda.Module().load(compile_cubin(cupy, source, "sm_80"))
    with pytest.raises(cupy.cuda.driver.CUDADriverError, match="kernel is named other"):
        load(cupy, source).get_function("other")


def test_devices_do_not_mix(cupy, kernel):
    here = cupy.cuda.alloc(8)
    with cupy.cuda.Device(1):
        there, stream = cupy.cuda.alloc(8), cupy.cuda.Stream()
        with pytest.raises(RuntimeError, match="module is of device 0"):
            kernel("divide")((1,), (1,), (there,))
    with pytest.raises(Misuse, match="`x` points to device 1"):
        kernel("divide")((1,), (1,), (there,))
    with pytest.raises(RuntimeError, match="stream is of device 1"):
        kernel("divide")((1,), (1,), (here,), stream=stream)
    with pytest.raises(RuntimeError, match="stream is of device 1"), stream:
        pass
    with pytest.raises(cupy.cuda.runtime.CUDARuntimeError), cupy.cuda.Device(2):
        pass


def test_memory_runs_out_and_comes_back(simulation, cupy, kernel):
    free, total = cupy.cuda.Device().mem_info
    simulation.memory_bytes = total - free + 2**24
    held = cupy.cuda.alloc(2**24)
    with pytest.raises(cupy.cuda.memory.OutOfMemoryError):
        cupy.cuda.alloc(2**24)
    address = held.ptr
    del held
    with pytest.raises(Misuse, match="freed memory"):
        kernel("divide")((1,), (1,), (address,))
    assert cupy.cuda.alloc(2**24).ptr % 512 == 0


def test_copies_check_direction_and_size(cupy):
    runtime, host, memory = cupy.cuda.runtime, np.uint8([1, 2, 3, 4, 5]), cupy.cuda.alloc(4)
    with cupy.cuda.Stream() as stream:
        assert cupy.cuda.get_current_stream() is stream
    assert cupy.cuda.get_current_stream().ptr == 0
    runtime.memcpyAsync(memory.ptr, host.ctypes.data, 4, runtime.memcpyHostToDevice, stream.ptr)
    runtime.memsetAsync(memory.ptr + 1, 9, 2, stream.ptr)
    runtime.memcpyAsync(host.ctypes.data, memory.ptr, 4, runtime.memcpyDefault, stream.ptr)
    assert stream.record().done and host.tolist() == [1, 9, 9, 4, 5]
    for size, kind in (5, runtime.memcpyHostToDevice), (4, runtime.memcpyDeviceToHost):
        with pytest.raises(runtime.CUDARuntimeError):
            runtime.memcpyAsync(memory.ptr, host.ctypes.data, size, kind, stream.ptr)


def test_array_views_share_memory(cupy):
    values = whole_numbers(4, 6)
    x = cupy.asarray(values)
    view = x[1:, ::-2].T
    assert view.data.ptr == x.data.ptr + 44 and not view.flags.c_contiguous
    packed = cupy.ascontiguousarray(view)
    assert packed.flags.c_contiguous and packed.nbytes == 36
    np.testing.assert_array_equal(packed.get(), values[1:, ::-2].T)
    assert x.view(np.int32)[2, 3].get() == values.view(np.int32)[2, 3]
    with pytest.raises(Misuse, match="overruns its 96 bytes"):
        cupy.ndarray((25,), np.float32, x.data)


@pytest.mark.parametrize("shape", [(), (0, 3), (2, 3)])
@pytest.mark.parametrize("dtype", [np.bool_, np.float32, ml_dtypes.bfloat16])
def test_dlpack_shares_memory_and_keeps_it_alive(cupy, dtype, shape):
    values = np.ones(shape, dtype)
    with cupy.cuda.Device(1):
        x = cupy.asarray(values).T
    assert x.__dlpack_device__() == (2, 1)
    imported, address = cupy.from_dlpack(x), x.data.ptr
    del x
    assert (imported.data.ptr, imported.device.id) == (address, 1)
    np.testing.assert_array_equal(imported[...].get(), values.T, strict=True)


def test_numpy_cannot_take_a_device_array_for_its_own(cupy):
    x = cupy.asarray(np.float32([1, 2]))
    with pytest.raises(TypeError):
        np.asarray(x)
    with pytest.raises((RuntimeError, BufferError), match="Unsupported device"):
        np.from_dlpack(x)
    assert np.from_dlpack(x, device="cpu").tolist() == [1, 2]
