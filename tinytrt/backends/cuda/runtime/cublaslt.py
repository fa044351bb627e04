"""cuBLASLt through ctypes, since CuPy has no binding for it. The constants are its header's."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
import warnings
import weakref
from collections.abc import Sequence
from ctypes import addressof, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any

from tinytrt.backends.cuda.schedules.gemm import TYPES, Gemm
from tinytrt.ir import dtypes
from tinytrt.ir.errors import DeviceError
from tinytrt.passes.buffers.shared_memory import ALIGNMENT
from tinytrt.runtime import gpu

CUDA_R_32F, CUDA_R_64F, CUDA_R_16F, CUDA_R_16BF, CUDA_R_8F_E4M3 = 0, 1, 2, 14, 28
CUDA_R_8I, CUDA_R_32I = 3, 10
CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_FAST_TF32 = 68, 77
CUBLAS_COMPUTE_64F, CUBLAS_COMPUTE_32I = 70, 72
CUBLASLT_MATMUL_DESC_TRANSA, CUBLASLT_MATMUL_DESC_TRANSB = 3, 4
CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_MATMUL_DESC_BIAS_POINTER = 7, 8
CUBLASLT_EPILOGUE_RELU, CUBLASLT_EPILOGUE_BIAS = 2, 4  # Both together are their bitwise or.
CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET = 5, 6
CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK = 1, 3
CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES = 5  # Those of B, C and D follow.
CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE = 2

_TYPES = {
    dtypes.float64: CUDA_R_64F,
    dtypes.float32: CUDA_R_32F,
    dtypes.float16: CUDA_R_16F,
    dtypes.bfloat16: CUDA_R_16BF,
    dtypes.float8: CUDA_R_8F_E4M3,
    dtypes.int8: CUDA_R_8I,
    dtypes.int32: CUDA_R_32I,
}
# For each type of sums: the compute type, and the C type of alpha and beta.
_COMPUTE: dict[dtypes.DType, tuple[int, Any]] = {
    dtypes.float64: (CUBLAS_COMPUTE_64F, ctypes.c_double),
    dtypes.float32: (CUBLAS_COMPUTE_32F, ctypes.c_float),
    dtypes.int32: (CUBLAS_COMPUTE_32I, lambda value: c_int(int(value))),
}
_SET = (c_void_p, c_int, c_void_p, c_size_t)
SIGNATURES: dict[str, tuple[type, ...]] = {
    "Create": (c_void_p,),
    "MatmulDescCreate": (c_void_p, c_int, c_int),
    "MatrixLayoutCreate": (c_void_p, c_int, c_uint64, c_uint64, c_int64),
    "MatmulPreferenceCreate": (c_void_p,),
    "MatmulDescSetAttribute": _SET,
    "MatrixLayoutSetAttribute": _SET,
    "MatmulPreferenceSetAttribute": _SET,
    "MatmulDescDestroy": (c_void_p,),
    "MatrixLayoutDestroy": (c_void_p,),
    "MatmulPreferenceDestroy": (c_void_p,),
    "MatmulAlgoGetHeuristic": (*[c_void_p] * 7, c_int, c_void_p, c_void_p),
    "Matmul": (*[c_void_p] * 14, c_size_t, c_void_p),
}
HEURISTIC_RESULT_BYTES = 96  # It starts with the algorithm.
_WORKSPACE_BYTES = 32 << 20
_MOST_PLANS = 1024
_MOST_IN_A_BATCH = 2**31 - 1  # The count is an int.


class Library:
    """One for each GPU. Calls hold the GPU's lock, so they can share the workspace."""

    def __init__(self, device: gpu.Gpu) -> None:
        library = gpu.load_library("cublasLt")
        self.functions = {
            name: gpu.bind(library, f"cublasLt{name}", *parameters)
            for name, parameters in SIGNATURES.items()
        }
        library.cublasLtGetVersion.restype = c_size_t
        self.version, self.handle = library.cublasLtGetVersion(), c_void_p()
        with device.current():
            self.functions["Create"](addressof(self.handle))
        self.workspace = device.allocate(_WORKSPACE_BYTES)
        self._plan = functools.lru_cache(_MOST_PLANS)(functools.partial(Plan, self))

    def multiply(
        self, gemm: Gemm, tf32: bool, numbers: Sequence[int], addresses: Sequence[int], stream: int
    ) -> bool:
        """Queues the product, unless the library has no algorithm for it or refuses it."""
        if not all(numbers[:4]) or numbers[0] > _MOST_IN_A_BATCH:
            return False
        bias = None if gemm.bias is None else addresses[gemm.bias]
        count, offsets = len(gemm.matrices), []
        for start, dtype in zip(numbers[-count:], _types(gemm), strict=False):
            offsets.append(start * dtype.numpy.itemsize)
        alignments = tuple(math.gcd(offset, ALIGNMENT) for offset in offsets)
        plan = self._plan(gemm, tf32, tuple(numbers[:-count]), bias, alignments)
        if not plan.found:
            return False
        places = zip(gemm.matrices, offsets, plan.layouts, strict=True)
        matrices = [(addresses[each.argument] + offset, layout) for each, offset, layout in places]
        a, b, d, c = *matrices[:3], matrices[-1]
        try:
            self.functions["Matmul"](
                *(self.handle.value, plan.operation),
                *(addressof(plan.alpha), *a, *b, addressof(plan.beta), *c, *d),
                *(addressof(plan.algorithm), self.workspace.ptr, _WORKSPACE_BYTES, stream),
            )
        except DeviceError:  # If the GPU itself has failed, launching our kernel will say so.
            plan.found.value = 0
        return bool(plan.found)


class Plan:
    """The descriptors of a product at some sizes, and the algorithm that the library picks."""

    def __init__(
        self,
        library: Library,
        gemm: Gemm,
        tf32: bool,
        numbers: tuple[int, ...],
        bias: int | None,
        alignments: tuple[int, ...] = (ALIGNMENT,) * 3,
    ) -> None:
        self._functions = library.functions
        batch, m, n, k, *strides = numbers
        fast = tf32 and gemm.dtype is dtypes.float32
        settings: dict[int, Any] = {
            CUBLASLT_MATMUL_DESC_TRANSA: c_int(gemm.matrices[0].transposed),
            CUBLASLT_MATMUL_DESC_TRANSB: c_int(gemm.matrices[1].transposed),
        }
        epilogue = CUBLASLT_EPILOGUE_RELU if gemm.relu else 0
        if epilogue := epilogue | (0 if bias is None else CUBLASLT_EPILOGUE_BIAS):
            settings[CUBLASLT_MATMUL_DESC_EPILOGUE] = c_int(epilogue)
        if bias is not None:
            # The choice of algorithm, and so the bits of the result, must not vary with addresses.
            settings[CUBLASLT_MATMUL_DESC_BIAS_POINTER] = c_void_p(bias | ALIGNMENT)
        sums = TYPES[gemm.dtype][0]
        compute, scalar = _COMPUTE[sums]
        compute = CUBLAS_COMPUTE_32F_FAST_TF32 if fast else compute
        self.alpha, self.beta = scalar(gemm.alpha), scalar(len(gemm.matrices) > 3)
        self.operation = self._descriptor("MatmulDesc", (compute, _TYPES[sums]), settings)

        self.layouts = []
        for i, shape in enumerate([(m, k), (k, n), (m, n), (m, n)][: len(gemm.matrices)]):
            stored = shape[::-1] if gemm.matrices[i].transposed else shape
            settings = {
                CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: c_int(batch),
                CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: c_int64(strides[2 * i + 1]),
            }
            arguments = (_TYPES[_types(gemm)[i]], *stored, strides[2 * i])
            self.layouts.append(self._descriptor("MatrixLayout", arguments, settings))

        settings = {
            CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: c_uint64(_WORKSPACE_BYTES),
            # Partial sums keep their type, and are added in a fixed order.
            CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: c_int(
                CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
            ),
        }
        order = (0, 1, -1, 2)  # A, B, C and D. Without a C, the library is given D in its place.
        for key, i in enumerate(order, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES):
            settings[key] = c_int(alignments[i])
        preference = self._descriptor("MatmulPreference", (), settings)
        self.algorithm, self.found = (c_uint64 * (HEURISTIC_RESULT_BYTES // 8))(), c_int()
        with contextlib.suppress(DeviceError):  # "Not supported" is a failing status, too.
            self._functions["MatmulAlgoGetHeuristic"](
                *(library.handle.value, self.operation, *(self.layouts[i] for i in order)),
                *(preference, 1, addressof(self.algorithm), addressof(self.found)),
            )
        if bias is not None:
            self._set(
                "MatmulDesc", self.operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, c_void_p(bias)
            )

    def _descriptor(self, kind: str, arguments: tuple[int, ...], settings: dict[int, Any]) -> Any:
        made = c_void_p()
        self._functions[f"{kind}Create"](addressof(made), *arguments)
        weakref.finalize(self, self._functions[f"{kind}Destroy"], made.value)
        for key, value in settings.items():
            self._set(kind, made.value, key, value)
        return made.value

    def _set(self, kind: str, descriptor: Any, key: int, value: Any) -> None:
        setter = self._functions[f"{kind}SetAttribute"]
        setter(descriptor, key, addressof(value), ctypes.sizeof(value))


def _types(gemm: Gemm) -> tuple[dtypes.DType, ...]:
    return gemm.dtype, gemm.dtype, gemm.result, gemm.result


@functools.cache
def library(device: gpu.Gpu) -> Library | None:
    try:
        return Library(device)
    except DeviceError as error:
        warnings.warn(f"Large products will be slower, without cuBLASLt. {error}", stacklevel=2)
        return None
