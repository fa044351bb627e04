"""The ops that can be imported: each has a translation here, or ONNX's own function body."""

from tinytrt.formats.onnx.ops import (  # noqa: F401 (each adds to NATIVE)
    indexed,
    layers,
    pointwise,
    quantization,
    reductions,
    resize,
    shapes,
    windows,
)
from tinytrt.formats.onnx.ops.registry import NATIVE

# An op with a body is native only where tinytrt has the op itself, or older opsets differ.
BY_BODY = frozenset({
    "AffineGrid", "Attention", "BlackmanWindow", "CausalConvWithState", "Celu", "CenterCropPad",
    "DepthToSpace", "DynamicQuantizeLinear", "Elu", "GeGLU", "GroupedMatMul", "HammingWindow",
    "HannWindow", "HardSigmoid", "HardSwish", "LeakyRelu", "MeanVarianceNormalization", "Mish",
    "NegativeLogLikelihoodLoss", "PRelu", "Pack", "RotaryEmbedding", "Selu", "Shrink",
    "SoftmaxCrossEntropyLoss", "Softplus", "Softsign", "SpaceToDepth", "SwiGLU", "Swish",
    "ThresholdedRelu", "Unpack",
})  # fmt: skip

__all__ = ["BY_BODY", "NATIVE"]
