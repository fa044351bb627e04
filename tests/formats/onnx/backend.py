"""tinytrt as a backend for the onnx package's test runner.

`python -m tests.formats.onnx.backend` runs every node test, and rewrites the table in docs/onnx.md.
"""

import collections
import functools
import re
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx.backend.base
import onnx.backend.test
from onnx.backend.test.loader import load_model_tests

import tinytrt as tp
from tinytrt.formats.onnx.graph import ELEMENT_TYPES
from tinytrt.formats.onnx.ops import BY_BODY, NATIVE
from tinytrt.ir.dtypes import FROM_NUMPY

SUPPORTED = sorted(filter(onnx.defs.has, {*NATIVE, *BY_BODY, "If"}))
PAGE = Path(__file__).parents[3] / "docs" / "onnx.md"

# For each op, the positions of the inputs that decide a shape or a branch.
DECIDING = {
    **{name: [1] for name in SUPPORTED if name.startswith("Reduce")},
    **dict.fromkeys(["AffineGrid", "CenterCropPad", "CumSum", "Expand", "OneHot"], [1]),
    **dict.fromkeys(["Reshape", "Split", "Squeeze", "Tile", "TopK", "Unpack", "Unsqueeze"], [1]),
    **dict.fromkeys(["BlackmanWindow", "HammingWindow", "HannWindow"], [0]),
    **dict.fromkeys(["ConstantOfShape", "If"], [0]),
    "Dropout": [1, 2],
    "Pad": [1, 3],
    "Range": [0, 1, 2],
    "Resize": [1, 2, 3],
    "Slice": [1, 2, 3, 4],
}


def nodes_of(graph):
    for node in graph.node:
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)
        yield node


def deciding_inputs(graph):
    names = set()
    for node in reversed(list(nodes_of(graph))):
        names.update(node.input[i] for i in DECIDING.get(node.op_type, ()) if i < len(node.input))
        if node.op_type not in ("Shape", "Size") and (names - {""}) & set(node.output):
            names.update(node.input[:1] if node.op_type == "CastLike" else node.input)
            names.update(out.name for each in node.attribute for out in each.g.output)
    return names


class Prepared(onnx.backend.base.BackendRep):
    def __init__(self, model):
        self.module, baked = tp.from_onnx(model), deciding_inputs(model.graph)
        self.baked = [each.name in baked for each in model.graph.input]

    def run(self, inputs):
        args, given = [], []
        for x, baked in zip(inputs, self.baked, strict=True):
            if x is not None and not baked:
                given.append(np.asarray(x))
                x = tp.InputInfo(x.shape, FROM_NUMPY[x.dtype])
            args.append(x)
        results = tp.compile(self.module, args=args)(*given)
        return [x.numpy() for x in (results if isinstance(results, tuple) else [results])]


class Backend(onnx.backend.base.Backend):
    @classmethod
    def prepare(cls, model, device="CPU"):
        return Prepared(model)

    @classmethod
    def supports_device(cls, device):
        return device == "CPU"  # The runner's idea of it; TINYTRT_DEVICE says where they run.


@functools.cache
def node_tests():
    """The runner's own TestCase class, and the cases by name."""
    with warnings.catch_warnings(action="ignore"):  # Some cases overflow on purpose.
        runner = onnx.backend.test.BackendTest(Backend, __name__)
    cases = {case.name: case for case in load_model_tests(kind="node")}
    return runner.test_cases["OnnxBackendNodeModelTest"], cases


def run_node_test(name):
    getattr(node_tests()[0](f"{name}_cpu"), f"{name}_cpu")()


def is_claimed(case):
    """Judged from the model alone, so that no failure can pass for a lack of support."""
    graph = case.model.graph
    types = [each.type for each in (*graph.input, *graph.output)]
    types = [of.optional_type.elem_type if of.HasField("optional_type") else of for of in types]
    nodes = list(nodes_of(graph))
    if any(node.op_type == "Dropout" and len(node.input) == 3 for node in nodes):
        _, ratio, trains = case.data_sets[0][0]
        if ratio and trains:  # which is random
            return False
    return all(of.tensor_type.elem_type in ELEMENT_TYPES for of in types) and all(
        node.op_type in SUPPORTED and not node.domain for node in nodes
    )


def op_under_test(case):
    """An expanded case is counted for the op whose body it is."""
    plain = node_tests()[1].get(re.sub(r"_expanded.*", "", case.name), case)
    return plain.model.graph.node[-1].op_type


@functools.cache
def claimed():
    """The name of each claimed case, and its op."""
    return {name: op_under_test(case) for name, case in node_tests()[1].items() if is_claimed(case)}


def table(passed):
    cases = node_tests()[1].values()
    total = collections.Counter(map(op_under_test, cases))
    good = collections.Counter(op_under_test(case) for case in cases if case.name in passed)
    cells = [f"{op}{'*' * (op in BY_BODY)} | {good[op]}/{total[op]}" for op in SUPPORTED]
    height = -(-len(cells) // 3)
    cells += [" | "] * (3 * height - len(cells))
    return "\n".join(
        [
            f"{len(SUPPORTED)} op types are supported. Of the {len(cases):,} node tests in onnx "
            f"{onnx.__version__}, {len(claimed()):,} use only supported ops and "
            f"types, and {len(passed):,} pass.",
            "",
            "| Op | Passed " * 3 + "|",
            "|---" * 6 + "|",
            *(f"| {' | '.join(cells[row::height])} |" for row in range(height)),
        ]
    )


def main():
    passed, failed = set(), []
    for name in claimed():
        try:
            run_node_test(name)
            passed.add(name)
        except (AssertionError, tp.TinyTRTError):
            failed.append(name)
    before, start, rest = PAGE.read_text().partition("<!-- generated -->\n")
    PAGE.write_text(f"{before}{start}{table(passed)}\n{rest[rest.index('<!-- end -->') :]}")
    sys.exit(f"These failed: {', '.join(failed)}" if failed else None)


if __name__ == "__main__":
    main()
