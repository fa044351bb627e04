"""Shows a pass by the IR before and after it."""

import re
import textwrap

import numpy as np

from tests.support import normal
from tinytrt.ir import Module, PassManager
from tinytrt.ir.text import parser


def assert_rewrites(passes, arguments, before, after):
    """Each body returns its last value. The oracle must also give the same for both."""
    given, wanted = (_function(arguments, body) for body in (before, after))
    module = Module.parse(given)
    PassManager.parse(f"any({passes})").run(module.operation)
    module.operation.verify()
    assert str(module) == str(Module.parse(wanted))
    np.testing.assert_allclose(_evaluate(wanted), _evaluate(given), rtol=1e-5, atol=1e-6)


def _function(arguments, body):
    name, of = re.findall(r"(%\w+) = [^:]* : (tensor<\w+>)", body)[-1]
    return f"func.func @main({arguments}) -> ({of}) {{{textwrap.dedent(body)}return {name}\n}}"


def _evaluate(text):
    body = parser.parse(text).main.body
    values = {x: normal(*x.shape, seed=i, dtype=x.dtype.numpy) for i, x in enumerate(body.args)}
    *ops, end = body.ops
    for op in ops:
        values[op] = op.evaluate(*(values[x] for x in op.operands))
    return values[end.operands[0]]
