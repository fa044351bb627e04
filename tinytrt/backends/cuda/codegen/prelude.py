"""Helpers for generated kernels. All inline PTX is here, in one wrapper for each instruction."""

from __future__ import annotations

import re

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
        f"void {name}(unsigned* to, const unsigned short* row) {{ asm volatile("
        f'"ldmatrix.sync.aligned.m8n8.x4{modifier}.shared.b16 {{%0, %1, %2, %3}}, [%4];"'
        ' : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])'
        f' : {_in_shared("row")} : "memory"); }}'
    )


def _multiply(half: str) -> str:
    return (
        f"void ptx_mma_{half}(float* c, const unsigned* a, const unsigned* b) {{ asm volatile("
        f'"mma.sync.aligned.m16n8k16.row.col.f32.{half}.{half}.f32'
        ' {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"'
        ' : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])'
        ' : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1])); }'
    )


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
    *(wrapper(half) for wrapper in (_multiply, _pack) for half in ("f16", "bf16")),
]


def needed_by(kernels: str) -> str:
    called = set(re.findall(r"ptx_\w+", kernels))
    wanted = (text for text in _WRAPPERS if re.findall(r"ptx_\w+", text)[0] in called)
    return _COMMON + "".join(f"__device__ __forceinline__ {text}\n" for text in wanted)
