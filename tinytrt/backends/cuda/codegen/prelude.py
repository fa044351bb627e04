"""Helpers for generated kernels. All inline PTX is here, in one wrapper for each instruction."""

from __future__ import annotations

import re

from tinytrt.ir import dtypes
from tinytrt.ir.dtypes import DType

_COMMON = """\
extern __shared__ __align__(16) unsigned char shared[];
template <class T, int N> struct __align__(sizeof(T) * N) Pack { T at[N]; };
template <class T> __device__ __forceinline__ T floor_div(T x, T d) {
  return (x < 0 ? x - d + 1 : x) / d;
}
template <class T> __device__ __forceinline__ T floor_mod(T x, T d) {
  return x - floor_div(x, d) * d;
}
"""


def _in_shared(pointer: str) -> str:
    return f'"r"((unsigned)__cvta_generic_to_shared({pointer}))'


def _load_matrices(name: str, modifier: str) -> str:
    return (
        f"void {name}(unsigned* to, const void* row) {{ asm volatile("
        f'"ldmatrix.sync.aligned.m8n8.x4{modifier}.shared.b16 {{%0, %1, %2, %3}}, [%4];"'
        ' : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])'
        f' : {_in_shared("row")} : "memory"); }}'
    )


def _mma(depth: int, factors: str, sums: str, to: str) -> str:
    """A statement that adds the product of `a` and `b` to the array `to`."""
    constraint = "+f" if sums == "f32" else "+r"
    outputs = ", ".join(f'"{constraint}"({to}[{i}])' for i in range(4))
    return (
        f'asm volatile("mma.sync.aligned.m16n8k{depth}.row.col.{sums}.{factors}.{factors}.{sums}'
        ' {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"'
        f' : {outputs} : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));'
    )


def _multiply(factors: DType, sums: str, body: str) -> str:
    parameters = f"{sums}* c, const unsigned* a, const unsigned* b"
    return f"void ptx_mma_{factors.short}({parameters}) {{ {body} }}"


def _pack(half: str) -> str:
    """The instruction takes the upper half first."""
    return (
        f"unsigned ptx_pack_{half}(float low, float high) {{ unsigned r; "
        f'asm("cvt.rn.{half}x2.f32 %0, %1, %2;" : "=r"(r) : "f"(high), "f"(low)); return r; }}'
    )


def _await_copies(groups: int) -> str:
    """The unused argument keeps the copies' destination live until the wait."""
    return (
        f"void ptx_await_all_but_{groups}(const void* destination) {{ "
        f'asm volatile("cp.async.wait_group {groups};" ::: "memory"); }}'
    )


_WRAPPERS = [
    "float ptx_f16_to_f32(unsigned short h) { float f; "
    'asm("cvt.f32.f16 %0, %1;" : "=f"(f) : "h"(h)); return f; }',
    "unsigned short ptx_f32_to_f16(float f) { unsigned short h; "
    'asm("cvt.rn.f16.f32 %0, %1;" : "=h"(h) : "f"(f)); return h; }',
    "float ptx_exp2(float x) { float y; "
    'asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x)); return y; }',
    # Copies 16 bytes, or writes zeros if `live` is false.
    "void ptx_copy_async(void* to, const void* from, bool live) { "
    'asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" :: '
    f'{_in_shared("to")}, "l"(__cvta_generic_to_global(from)), "r"(live ? 16 : 0) : "memory"); }}',
    'void ptx_commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }',
    *map(_await_copies, range(3)),
    _load_matrices("ptx_ldmatrix", ""),
    _load_matrices("ptx_ldmatrix_transposed", ".trans"),
    *map(_pack, ("f16", "bf16")),
    _multiply(dtypes.float16, "float", _mma(16, "f16", "f32", "c")),
    _multiply(dtypes.bfloat16, "float", _mma(16, "bf16", "f32", "c")),
    _multiply(dtypes.int8, "int", _mma(32, "s8", "s32", "c")),
    # With float8, the cores may add with fewer bits than float32 has, so they sum only 32 terms.
    _multiply(
        dtypes.float8,
        "float",
        f"float d[4] = {{}}; {_mma(32, 'e4m3', 'f32', 'd')}"
        " for (int i = 0; i < 4; ++i) c[i] += d[i];",
    ),
]


def needed_by(kernels: str) -> str:
    called = set(re.findall(r"ptx_\w+", kernels))
    wanted = (text for text in _WRAPPERS if re.findall(r"ptx_\w+", text)[0] in called)
    return _COMMON + "".join(f"__device__ __forceinline__ {text}\n" for text in wanted)
