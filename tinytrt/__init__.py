"""A tensor compiler for CUDA and the CPU. The names in `__all__` are public; no other is.

Type checkers and editors read `__init__.pyi`, which `make reference` writes.
"""

# ruff: noqa: F403, F405 (`synonyms` lists its own names)
import importlib
import sys

if sys.platform == "win32":
    raise ImportError("tinytrt does not support Windows. It does support Linux under WSL.")

from tinytrt import executable, ir, random, renamed, types
from tinytrt.frontend import suggestions
from tinytrt.frontend.functions import members, synonyms  # noqa: F401 (members adds to Tensors)
from tinytrt.frontend.functions.arranging import (
    diagonal,
    eye,
    linspace,
    meshgrid,
    one_hot,
    roll,
    searchsorted,
    take_along_axis,
    tile,
)
from tinytrt.frontend.functions.control import cond, fori_loop, scan, switch, while_loop
from tinytrt.frontend.functions.creation import (
    arange,
    asarray,
    full,
    full_like,
    iota,
    iota_like,
    ones,
    ones_like,
    tensor,
    zeros,
    zeros_like,
)
from tinytrt.frontend.functions.custom import custom_op
from tinytrt.frontend.functions.elementary import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cosh,
    expm1,
    isfinite,
    isinf,
    log1p,
    log2,
    log10,
    pow,
    sinh,
    softplus,
    square,
    tan,
)
from tinytrt.frontend.functions.host import allclose, copy, equal
from tinytrt.frontend.functions.images import avgpool, maxpool, resize
from tinytrt.frontend.functions.indexed import gather, scatter, scatter_add, update_slice
from tinytrt.frontend.functions.pointwise import (
    abs,
    cast,
    ceil,
    clip,
    cos,
    erf,
    exp,
    floor,
    gelu,
    isnan,
    log,
    masked_fill,
    maximum,
    minimum,
    relu,
    round,
    rsqrt,
    sigmoid,
    sign,
    silu,
    sin,
    sqrt,
    tanh,
    where,
)
from tinytrt.frontend.functions.products import einsum, matmul, outer, scaled_dot_product_attention
from tinytrt.frontend.functions.quantization import dequantize, quantize
from tinytrt.frontend.functions.reductions import (
    all,
    any,
    argmax,
    argmin,
    argsort,
    cumsum,
    log_softmax,
    max,
    mean,
    min,
    prod,
    softmax,
    sort,
    sum,
    topk,
    var,
)
from tinytrt.frontend.functions.sampling import grid_sample
from tinytrt.frontend.functions.selection import nms, nonzero, unique
from tinytrt.frontend.functions.shapes import (
    concatenate,
    expand,
    flatten,
    flip,
    pad,
    permute,
    repeat,
    reshape,
    split,
    squeeze,
    stack,
    transpose,
    tril,
    triu,
    unsqueeze,
)
from tinytrt.frontend.functions.signals import irfft, rfft, stft
from tinytrt.frontend.functions.statistics import cumprod, logsumexp, norm, std
from tinytrt.frontend.functions.synonyms import *
from tinytrt.frontend.modules.base import Module, Sequential
from tinytrt.frontend.modules.layers import Conv, ConvTranspose, Embedding, Linear
from tinytrt.frontend.modules.norms import BatchNorm, GroupNorm, InstanceNorm, LayerNorm, RMSNorm
from tinytrt.frontend.tensor import DimensionSize, Tensor
from tinytrt.ir.dtypes import DType as dtype
from tinytrt.ir.dtypes import (
    bfloat16,
    float8,
    float16,
    float32,
    float64,
    floating,
    int4,
    int8,
    int16,
    int32,
    int64,
    integer,
    uint8,
    uint16,
    uint32,
    uint64,
)
from tinytrt.ir.dtypes import bool_ as bool
from tinytrt.ir.errors import TinyTRTError
from tinytrt.runtime.devices import Device as device
from tinytrt.runtime.devices import Stream, default_stream
from tinytrt.version import __version__

TripyException = TinyTRTError
double, float, half, long = float64, float32, float16, int64

sys.meta_path.insert(0, renamed.Finder())

# These load on first use, which keeps `import tinytrt` quick.
_IMPORTERS = {
    "Bounds": "tinytrt.frontend.inputs",
    "DimensionInputInfo": "tinytrt.frontend.inputs",
    "Executable": "tinytrt.executable.executable",
    "InputInfo": "tinytrt.frontend.inputs",
    "Lowered": "tinytrt.executable.lowered",
    "NamedDimension": "tinytrt.frontend.inputs",
    "Profile": "tinytrt.executable.profile",
    "compare": "tinytrt.tools.comparing",
    "compile": "tinytrt.executable.compiling",
    "from_jax": "tinytrt.formats.jax",
    "from_onnx": "tinytrt.formats.onnx.module",
    "from_stablehlo": "tinytrt.formats.stablehlo.program",
    "from_torch": "tinytrt.formats.torch.entry",
    "jit": "tinytrt.executable.jit",
    "lower": "tinytrt.executable.compiling",
    "to_stablehlo": "tinytrt.formats.stablehlo.export",
}


def __getattr__(name):
    if name not in _IMPORTERS:
        raise suggestions.missing_function("", name, __all__)
    globals()[name] = getattr(importlib.import_module(_IMPORTERS[name]), name)
    return globals()[name]


def __dir__():
    return __all__


ir.api.handles.readers.append(
    lambda *text: importlib.import_module(_IMPORTERS["from_stablehlo"]).as_module(*text)
)
executable.importers.append(
    lambda *given: importlib.import_module(_IMPORTERS["from_torch"]).for_compile(*given)
)

__all__ = [
    "BatchNorm", "Bounds", "Conv", "ConvTranspose", "DimensionInputInfo", "DimensionSize",
    "Embedding", "Executable", "GroupNorm", "InputInfo", "InstanceNorm", "LayerNorm", "Linear",
    "Lowered", "Module", "NamedDimension", "Profile", "RMSNorm", "Sequential", "Stream", "Tensor",
    "TinyTRTError", "TripyException", "__version__", "abs", "all", "allclose", "any", "arange",
    "argmax", "argmin", "argsort", "avgpool", "bfloat16", "bool", "cast", "ceil", "clip", "compare",
    "compile", "concatenate", "copy", "cos", "cumsum", "custom_op", "default_stream", "dequantize",
    "device", "dtype", "einsum", "equal", "erf", "exp", "expand", "flatten", "flip", "float16",
    "float32", "float64", "float8", "floating", "floor", "from_onnx", "from_stablehlo", "full",
    "full_like", "gather", "gelu", "int16", "int32", "int4", "int64", "int8", "integer", "iota",
    "iota_like", "ir", "isnan", "log", "log_softmax", "lower", "masked_fill", "matmul", "max",
    "maximum", "maxpool", "mean", "min", "minimum", "ones", "ones_like", "outer", "pad", "permute",
    "prod", "quantize", "relu", "repeat", "reshape", "resize", "round", "rsqrt",
    "scaled_dot_product_attention", "scatter", "scatter_add", "sigmoid", "sign", "silu", "sin",
    "softmax", "sort", "split", "sqrt", "squeeze", "stack", "sum", "tanh", "to_stablehlo", "topk",
    "transpose", "tril", "triu", "types", "uint16", "uint32", "uint64", "uint8", "unsqueeze",
    "update_slice", "var", "where", "zeros", "zeros_like",
    "asarray", "double", "float", "half", "jit", "long", "tensor", *synonyms.__all__,
    "cond", "fori_loop", "scan", "switch", "while_loop",
    "acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh", "cosh", "cumprod", "diagonal",
    "expm1", "eye", "grid_sample", "irfft", "isfinite", "isinf", "linspace", "log10", "log1p",
    "log2", "logsumexp", "meshgrid", "norm", "one_hot", "pow", "rfft", "roll", "searchsorted",
    "sinh", "softplus", "square", "std", "stft", "take_along_axis", "tan", "tile",
    "random", "from_jax", "from_torch",
    "nms", "nonzero", "unique",
]  # fmt: skip
