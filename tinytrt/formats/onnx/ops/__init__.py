"""The ops that can be imported: each has a translation here, or ONNX's own function body."""

from tinytrt.formats.onnx.ops import (  # noqa: F401 (each adds to NATIVE)
    attention,
    codebooks,
    control,
    experimental,
    fused,
    indexed,
    layers,
    linalg,
    packed,
    pointwise,
    qlinear,
    quantization,
    random,
    recurrent,
    reductions,
    resize,
    sampling,
    selection,
    sequences,
    shapes,
    signals,
    windows,
)
from tinytrt.formats.onnx.ops.registry import NATIVE

# An op that has a body is native only if tinytrt has the op itself, if older opsets differ, or if
# some version of its body overflows or cancels.
BY_BODY = frozenset({
    "AffineGrid", "Attention", "BlackmanWindow", "CausalConvWithState", "CenterCropPad",
    "DepthToSpace", "GeGLU", "GroupedMatMul", "HammingWindow", "HannWindow", "LinearAttention",
    "LogCumSumExp", "NegativeLogLikelihoodLoss", "PRelu", "Pack", "RotaryEmbedding", "Shrink",
    "SoftmaxCrossEntropyLoss", "Softsign", "SpaceToDepth", "SwiGLU", "Unpack",
})  # fmt: skip

__all__ = ["BY_BODY", "NATIVE"]
