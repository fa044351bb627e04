"""Linear layers that store their weights in a narrow type, and compute in float32."""

import math

import numpy as np

import tinytrt as tp
from examples.checkpoint import frozen

BLOCK = 32  # int4 weights that share a scale, and rounded inputs that do


class Quantized(tp.Module):
    """The matrix `(steps - zero) * scale - offset`.

    The last two have an element for each block of a row, and may be `Quantized` themselves.
    """

    def __init__(self, steps, scale, zero=None, offset=None):
        self.shape, self.zero = steps.shape, zero
        self.steps, self.scale, self.offset = (
            frozen(np.array(x, order="C")) if isinstance(x, np.ndarray) else x
            for x in (steps, scale, offset)
        )

    def forward(self):
        block = (1, self.shape[1] // self.scale.shape[1])
        given = self.steps, widened(self.scale), tp.float32
        scaled = tp.dequantize(*given, block_size=block, zero_point=self.zero)
        if self.offset is None:
            return scaled
        return scaled - tp.repeat(widened(self.offset), block[1], 1)


def widened(matrix):
    """When compiled, this is never stored: the kernel that reads it widens each element."""
    return matrix() if isinstance(matrix, Quantized) else matrix.cast(tp.float32)


def quantize(weight, dtype):
    """int8 gets a float32 scale for each row, and int4 a float16 one for each block."""
    rows, depth = weight.shape
    length = math.gcd(depth, BLOCK) if dtype is tp.int4 else depth
    blocks = weight.reshape(rows, -1, length)
    # A block's largest magnitude maps to -8 or -128, which uses the type's whole range.
    extreme = np.take_along_axis(blocks, np.abs(blocks).argmax(2)[..., None], 2)[..., 0]
    scale = (extreme / -8).astype(np.float16) if dtype is tp.int4 else extreme / -128
    steps = tp.quantize(tp.Tensor(weight), scale.astype(np.float32), dtype, block_size=(1, length))
    return Quantized(steps.numpy(), scale)


def rounded(x):
    """`x` as the nearest bytes, with a scale for each block. They multiply several times faster."""
    rows, depth = x.shape
    length = math.gcd(depth, BLOCK)
    scale = x.reshape((rows, depth // length, length)).abs().max(2) / 127
    steps = tp.quantize(x, scale, tp.int8, block_size=(1, length))
    return tp.dequantize(steps, scale, tp.float32, block_size=(1, length))


class Matrix(tp.Module):
    """A weight that is `Quantized` already stays as it is, whatever the `storage`."""

    def __init__(self, weight, storage, bias=None):
        self.bias, self.rounds_input = bias, False
        if isinstance(weight, Quantized):
            self.weight = weight
        elif issubclass(storage, tp.integer):
            self.weight = quantize(weight, storage)
        else:  # Only an array that owns its memory can be frozen.
            is_wide = storage is tp.float32
            self.weight = frozen(weight if is_wide else tp.cast(weight, storage).numpy().copy())

    def dense(self):
        return widened(self.weight)

    def forward(self, x):
        product = (rounded(x) if self.rounds_input else x) @ self.dense().transpose(0, 1)
        return product if self.bias is None else product + self.bias


def embedding_table(weight, storage):
    """The table also computes the logits, for which int4 is too coarse."""
    return Matrix(weight, tp.int8 if storage is tp.int4 else storage)


def round_inputs(module):
    """Makes each quantized layer round its input to bytes, as llama.cpp does."""
    if isinstance(module, Matrix):
        module.rounds_input = isinstance(module.weight, Quantized)
    for _, child in module.named_children():
        round_inputs(child)
    return module
