"""The schedule cases of `tinytrt doctor --test`, with what each must lower to for sm_90."""

from dataclasses import dataclass

import numpy as np

from tinytrt.tools.selftest import case
from tinytrt.tools.selftest.case import Dim
from tinytrt.tools.selftest.cases import (
    BF16,
    F16,
    F32,
    SCHEDULES,
    attention,
    attention_case,
    softmax,
)

__all__ = ["BF16", "CASES", "F16", "F32", "Case", "Dim", "attention", "attention_case", "softmax"]


@dataclass(frozen=True)
class Case(case.Case):
    kernels: str  # the kind of each launch
    instructions: str = ""  # words that its source must have

    def check(self, got, arrays):
        """The error is measured against the size of the whole result, as sums call for."""
        wanted = self.reference(*(array.astype(np.float64) for array in arrays))
        limit = self.tolerance(got.dtype) * np.abs(wanted).max(initial=0)
        assert got.shape == wanted.shape
        np.testing.assert_allclose(got.numpy().astype(np.float64), wanted, 0, limit)


CORES = "mma.sync ldmatrix cp.async"
EXPECTED = {
    "pointwise": ("pointwise", "short, 8>"),
    "broadcast": ("pointwise", "float, 4>"),
    "padded": ("pointwise", "short, 8>"),
    "lookup": ("pointwise", "short, 8>"),
    "lookup of columns": ("pointwise", ""),
    "interleaved": ("pointwise", ""),
    "weights in blocks": ("matmul", ""),
    "weights and input in blocks": ("matmul", ""),
    "constant convolution": ("pointwise matmul transpose", ""),
    "transpose": ("transpose", ""),
    "float32 transpose": ("transpose", ""),
    "short rows": ("rows", ""),
    "rows in a warp": ("rows", "short, 8>"),
    "rows in a block": ("rows", "short, 8> __syncthreads"),
    "rows of any length": ("rows", ""),
    "layer norm": ("rows", ""),
    "columns": ("rows", "__syncthreads"),
    "long columns": ("rows rows", ""),
    "whole tensor": ("rows rows", ""),
    "running sum": ("rows", ""),
    "running sum in a warp": ("rows", "__shfl double"),
    "running sum in parts": ("rows rows", "__shfl double"),
    "running sum down columns": ("rows rows", ""),
    "few long columns": ("rows rows pointwise rows rows pointwise", ""),
    "large tiles": ("matmul", CORES),
    "large tiles, transposed": ("matmul", CORES + " .trans"),
    "flat tiles": ("matmul", CORES),
    "middle tiles": ("matmul", CORES + " .trans"),
    "small tiles": ("matmul", CORES),
    "split depth": ("matmul rows", CORES),
    "split ragged depth": ("matmul rows", "mma.sync"),
    "few rows, split depth": ("matmul rows", ""),
    "odd sizes": ("matmul", "mma.sync"),
    "float32 tiles": ("matmul", "cp.async"),
    "float64 tiles": ("matmul", ""),
    "int8 tiles": ("matmul", ""),
    "int8 cores": ("matmul", CORES + " .s8"),
    "int8 cores, odd sizes": ("matmul", ".s8"),
    "float8 cores": ("matmul", CORES + " .e4m3"),
    "dequantized tiles": ("matmul", "char, 8>"),
    "few rows": ("matmul", "short, 8> __shfl"),
    "few rows, by columns": ("matmul", "partials"),
    "few rows, int8": ("matmul", "char, 8>"),
    "few rows, int4": ("matmul", "char, 8>"),
    "few rows, float8": ("matmul", "char, 8>"),
    "constant weights, float32": ("matmul", ""),
    "constant weights, bfloat16": ("matmul", CORES),
    "constant weights, int8": ("matmul", CORES),
    "norm in a product": ("matmul", "vectors"),
    "norm in a deep product": ("matmul", "vectors partials"),
    "norm in a reduction": ("rows", "vectors"),
    "shared activation in a product": ("matmul matmul", "vectors"),
    "activation in a product": ("matmul", "vectors"),
    "two updates": ("pointwise pointwise pointwise pointwise", ""),
    "constant weights, one row": ("matmul", ""),
    "convolution": ("pointwise pointwise matmul transpose", CORES),
    "pooling": ("rows", ""),
    "strided convolution": ("matmul", ""),
    "attention": ("attention", CORES),
    "long attention": ("attention", CORES),
    "wide attention": ("attention", CORES),
    "narrow attention": ("attention", CORES),
    "keys among warps": ("attention", "peaks mma"),
    "float32 keys among warps": ("attention", "peaks"),
    "odd attention": ("attention", "mma.sync"),
    "widest attention": ("attention", CORES),
    "float32 attention": ("attention", ""),
    "widest float32 attention": ("attention", ""),
    "attention by hand": ("attention", CORES),
    "attention with a bias": ("attention", ""),
    "decoding": ("attention rows", CORES),
    "wide decoding": ("attention rows", CORES),
    "float32 decoding": ("attention rows", ""),
    "attention with split keys": ("attention rows", CORES),
    "attention in flat tiles": ("attention", CORES + " __launch_bounds__(64"),
    "sort": ("pointwise sort pointwise", ""),
    "long sort": ("pointwise" + " count rows radix" * 4 + " pointwise", "__ballot_sync"),
    "top-k in a block": ("pointwise sort pointwise", "totals"),
    "long scatter": ("pointwise sort pointwise pointwise copy scatter", ""),
    "long top-k": ("pointwise sort pointwise sort pointwise", ""),
}
CASES = {
    name: Case(each.function, each.reference, each.operands, *EXPECTED[name])
    for name, each in SCHEDULES.items()
}
