"""cuBLASLt through ctypes, since CuPy has no binding for it. The constants are its header's."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import warnings
import weakref
from collections.abc import Sequence
from ctypes import addressof, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any

from tinytrt.backends.cuda.schedules.gemm import Gemm
from tinytrt.ir import dtypes
from tinytrt.ir.errors import DeviceError
from tinytrt.passes.buffers.shared_memory import ALIGNMENT
from tinytrt.runtime import gpu

CUDA_R_32F, CUDA_R_16F, CUDA_R_16BF = 0, 2, 14
CUBLAS_COMPUTE_32F, CUBLAS_COMPUTE_32F_FAST_TF32 = 68, 77
CUBLASLT_MATMUL_DESC_TRANSA, CUBLASLT_MATMUL_DESC_TRANSB = 3, 4
CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_MATMUL_DESC_BIAS_POINTER = 7, 8
CUBLASLT_EPILOGUE_BIAS = 4
CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET = 5, 6
CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK = 1, 3
CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES = 5  # Those of B, C and D follow.
CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE = 2

_TYPES = {dtypes.float32: CUDA_R_32F, dtypes.float16: CUDA_R_16F, dtypes.bfloat16: CUDA_R_16BF}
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
_ONE, _ZERO = ctypes.c_float(1), ctypes.c_float(0)


class Library:
    """One for each GPU. Calls hold the GPU's lock, so they can share the workspace."""

    def __init__(self, device: gpu.Gpu) -> None:
        library = gpu.load_library("cublasLt")
        self.functions = {
            name: gpu.bind(library, f"cublasLt{name}", *parameters)
            for name, parameters in SIGNATURES.items()
        }
        self.handle = c_void_p()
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
        plan = self._plan(gemm, tf32, tuple(numbers), bias)
        if not plan.found:
            return False
        a, b, d = (addresses[each.argument] for each in gemm.matrices)
        of_a, of_b, of_d = plan.layouts
        try:
            self.functions["Matmul"](
                *(self.handle.value, plan.operation),
                *(addressof(_ONE), a, of_a, b, of_b, addressof(_ZERO), d, of_d, d, of_d),
                *(addressof(plan.algorithm), self.workspace.ptr, _WORKSPACE_BYTES, stream),
            )
        except DeviceError:  # If the GPU itself has failed, launching our kernel will say so.
            plan.found.value = 0
        return bool(plan.found)


class Plan:
    """The descriptors of a product at some sizes, and the algorithm that the library picks."""

    def __init__(
        self, library: Library, gemm: Gemm, tf32: bool, numbers: tuple[int, ...], bias: int | None
    ) -> None:
        self._functions = library.functions
        batch, m, n, k, *strides = numbers
        fast = tf32 and gemm.dtype is dtypes.float32
        settings: dict[int, Any] = {
            CUBLASLT_MATMUL_DESC_TRANSA: c_int(gemm.matrices[0].transposed),
            CUBLASLT_MATMUL_DESC_TRANSB: c_int(gemm.matrices[1].transposed),
        }
        if bias is not None:
            settings[CUBLASLT_MATMUL_DESC_EPILOGUE] = c_int(CUBLASLT_EPILOGUE_BIAS)
            # The choice of algorithm, and so the bits of the result, must not vary with addresses.
            settings[CUBLASLT_MATMUL_DESC_BIAS_POINTER] = c_void_p(bias | ALIGNMENT)
        compute = CUBLAS_COMPUTE_32F_FAST_TF32 if fast else CUBLAS_COMPUTE_32F
        self.operation = self._descriptor("MatmulDesc", (compute, CUDA_R_32F), settings)

        self.layouts = []
        for i, shape in enumerate([(m, k), (k, n), (m, n)]):
            stored = shape[::-1] if gemm.matrices[i].transposed else shape
            settings = {
                CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: c_int(batch),
                CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: c_int64(strides[2 * i + 1]),
            }
            arguments = (_TYPES[gemm.dtype], *stored, strides[2 * i])
            self.layouts.append(self._descriptor("MatrixLayout", arguments, settings))

        settings = {
            CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: c_uint64(_WORKSPACE_BYTES),
            # Partial sums stay float32, and are added in a fixed order.
            CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: c_int(
                CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE
            ),
            **{CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i: c_int(ALIGNMENT) for i in range(4)},
        }
        preference = self._descriptor("MatmulPreference", (), settings)
        self.algorithm, self.found = (c_uint64 * (HEURISTIC_RESULT_BYTES // 8))(), c_int()
        with contextlib.suppress(DeviceError):  # "Not supported" is a failing status, too.
            self._functions["MatmulAlgoGetHeuristic"](
                *(library.handle.value, self.operation, *self.layouts, self.layouts[2], preference),
                *(1, addressof(self.algorithm), addressof(self.found)),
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


@functools.cache
def library(device: gpu.Gpu) -> Library | None:
    try:
        return Library(device)
    except DeviceError as error:
        warnings.warn(f"Large products will be slower, without cuBLASLt. {error}", stacklevel=2)
        return None
