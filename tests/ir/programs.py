"""Programs that several test files share."""

import numpy as np

import tinytrt as tp
from tests.ops.test_ops import Operands
from tinytrt.frontend.tensor import wrap
from tinytrt.ir import sizes
from tinytrt.ops.base import Argument
from tinytrt.ops.views import Assume

TWO_FUNCTIONS = """
module {
  func.func @first(%x: tensor<4xf32>) -> tensor<4xf32> {
    %0 = stablehlo.negate %x : tensor<4xf32>
    %1 = stablehlo.negate %x : tensor<4xf32>
    %dead = stablehlo.abs %x : tensor<4xf32>
    %2 = stablehlo.add %0, %1 : tensor<4xf32>
    return %2 : tensor<4xf32>
  }
  func.func @second(%x: tensor<4xf32>) -> tensor<4xf32> {
    %0 = stablehlo.tanh %x : tensor<4xf32>
    return %0 : tensor<4xf32>
  }
}
"""


def body(module, function=0):
    return module.body.operations[function].regions[0].blocks[0]


def of_samples(kind, dtype, bounds):
    """A function of a size and a list of inputs that gives the op's samples, and its `args`."""
    leaves = []
    n = bounds[0] if bounds[0] == bounds[2] else sizes.symbol("n", *bounds)
    list(kind.samples(Operands(dtype, n, lambda of, _: leaves.append(of) or Argument(of))))

    def info(of):
        triples = [(max(sizes.lower(n), 0), sizes.typical(n), sizes.upper(n)) for n in of.shape]
        return tp.InputInfo(triples, of.dtype)

    def function(n, inputs):
        given = iter(inputs)
        new = Operands(dtype, n._size, lambda of, _: Assume(next(given)._op, of.shape))
        return [wrap(op) for op in kind.samples(new)]

    return function, [tp.DimensionInputInfo(bounds), list(map(info, leaves))]


def small_model(target="cpu"):
    """Weights, a status word, attention, a condition, and names that need quoting."""
    table = tp.Tensor(np.arange(80, dtype=np.float32).reshape(10, 8))

    def model(ids, mask):
        x = tp.gather(table, 0, ids)
        scores = tp.softmax(x @ tp.transpose(x, 0, 1) + mask, 1)
        return tp.gelu(scores @ x @ tp.transpose(table, 0, 1))[1:] * -0.0

    length = tp.NamedDimension('a "b" // {c}', 1, 16, 64)
    args = [tp.InputInfo((length,), tp.int32), tp.InputInfo(((1, 16, 64),), tp.float32)]
    return tp.lower(model, args=args, target=target)
