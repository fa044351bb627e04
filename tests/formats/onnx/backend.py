"""tinytrt as a backend for the onnx package's test runner.

`python -m tests.formats.onnx.backend` runs every node test, in ONNX Runtime too, and rewrites the
results in docs/onnx.md.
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
from tinytrt.frontend import trees
from tinytrt.ir.dtypes import FROM_NUMPY

SUPPORTED = sorted(filter(onnx.defs.has, {*NATIVE, *BY_BODY}))
PAGE = Path(__file__).parents[3] / "docs" / "onnx.md"
UINT4 = onnx.TensorProto.UINT4

# For each op, the positions of the inputs that must be known while compiling.
DECIDING = {
    **{name: [1] for name in SUPPORTED if name.startswith("Reduce")},
    **dict.fromkeys(["CumProd", "CumSum", "Squeeze", "Unsqueeze"], [1]),
    **dict.fromkeys(["AffineGrid", "CenterCropPad", "Unpack", "Upsample"], [1]),
    "DFT": [1, 2],
    "Pad": [3],
    "Resize": [1, 2, 3],
    "STFT": [1, 3],
    "Slice": [3],
}
# Where the exact result is 0, these hold NumPy's rounding error, which is above their tolerance.
INEXACT = ("test_dft_inverse", "test_dft_inverse_opset19")


def nodes_of(graph):
    for node in graph.node:
        for attribute in node.attribute:
            yield from nodes_of(attribute.g)
        yield node


def element_type(value):
    of = value.type
    while (kind := of.WhichOneof("value")) in ("optional_type", "sequence_type"):
        of = getattr(of, kind).elem_type
    return of.tensor_type.elem_type


def deciding_inputs(graph):
    """With those that decide the length or presence of a sequence that is returned."""
    deciding, names = dict(DECIDING), set()
    if not all(each.type.HasField("tensor_type") for each in graph.output):
        deciding |= {"If": [0], "Loop": [0, 1], "SequenceInsert": [2], "SplitToSequence": [1]}
    for node in reversed(list(nodes_of(graph))):
        names.update(node.input[i] for i in deciding.get(node.op_type, ()) if i < len(node.input))
        is_shape = node.op_type in ("Shape", "Size", "SequenceLength")
        if not is_shape and (names - {""}) & set(node.output):
            names.update(node.input[:1] if node.op_type == "CastLike" else node.input)
            names.update(out.name for each in node.attribute for out in each.g.output)
    return names


def as_array(x):
    return onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x)


class Prepared(onnx.backend.base.BackendRep):
    def __init__(self, model):
        self.model = model

    def run(self, inputs):
        model = onnx.ModelProto.FromString(self.model.SerializeToString())
        baked, args, given = deciding_inputs(model.graph), [], []
        for declared, x in zip(self.model.graph.input, inputs, strict=True):
            if element_type(declared) == UINT4:  # Only a weight can have that type.
                model.graph.input.remove(declared)
                model.graph.initializer.append(onnx.numpy_helper.from_array(x, declared.name))
            elif x is None or declared.name in baked or (isinstance(x, list) and not x):
                args.append(x)
            else:
                given.append(x := trees.map_leaves(np.asarray, x))
                args.append(
                    trees.map_leaves(lambda x: tp.InputInfo(x.shape, FROM_NUMPY[x.dtype]), x)
                )
        results = tp.compile(tp.from_onnx(model), args=args)(*given)
        results = results if isinstance(results, tuple) else (results,)
        return trees.map_leaves(lambda x: x.numpy(), list(results))


class Backend(onnx.backend.base.Backend):
    @classmethod
    def prepare(cls, model, device="CPU"):
        return Prepared(model)

    @classmethod
    def supports_device(cls, device):
        return device == "CPU"  # The runner's idea of it; TINYTRT_DEVICE says where they run.


class Runner(onnx.backend.test.BackendTest):
    @classmethod
    def assert_similar_outputs(cls, ref_outputs, outputs, *args, **kwargs):
        """The original takes each tensor of a sequence for a sequence, which a scalar cannot be."""
        wanted, results = (dict(trees.leaves(list(each))) for each in (ref_outputs, outputs))
        assert wanted.keys() == results.keys()
        super().assert_similar_outputs([*wanted.values()], [*results.values()], *args, **kwargs)


@functools.cache
def node_tests():
    """The runner's own TestCase class, and the cases by name."""
    with warnings.catch_warnings(action="ignore"):  # Some cases overflow on purpose.
        runner = Runner(Backend, __name__)
    cases = {case.name: case for case in load_model_tests(kind="node")}
    return runner.test_cases["OnnxBackendNodeModelTest"], cases


def run_node_test(name):
    getattr(node_tests()[0](f"{name}_cpu"), f"{name}_cpu")()


def run_inexact_test(name):
    case = node_tests()[1][name]
    for inputs, wanted in case.data_sets:
        Runner.assert_similar_outputs(wanted, Prepared(case.model).run(inputs), case.rtol, 2e-7)


def exclusion(case):
    """Why a case does not count. Judged from the model alone, so that no failure can hide."""
    graph = case.model.graph
    nodes = list(nodes_of(graph))
    types = {*map(element_type, graph.output), *(x.data_type for x in graph.initializer)}
    weights = {UINT4} if nodes[-1].op_type == "DequantizeLinear" else set()
    types |= set(map(element_type, graph.input)) - weights
    domains = {each.domain for each in case.model.opset_import}
    if "ai.onnx.ml" in domains:
        return "the classical domain"
    if "ai.onnx.preview.training" in domains:
        return "training"
    if onnx.TensorProto.STRING in types or nodes[-1].op_type == "TfIdfVectorizer":
        return "strings and text"
    if not types <= ELEMENT_TYPES.keys():
        return "element types that tinytrt lacks"
    return "NumPy's random bits" if is_random(case) else None


def is_random(case):
    for node in case.model.graph.node:
        if node.op_type == "Dropout" and len(node.input) == 3:
            _, ratio, trains = case.data_sets[0][0]
            return bool(ratio and trains)
    return any(x.op_type in ("Bernoulli", "RandomUniformLike") for x in case.model.graph.node)


def is_claimed(case):
    nodes = nodes_of(case.model.graph)
    return not exclusion(case) and all(x.op_type in SUPPORTED and not x.domain for x in nodes)


def op_under_test(case):
    """An expanded case is counted for the op whose body it is."""
    plain = node_tests()[1].get(re.sub(r"_expanded.*", "", case.name), case)
    return plain.model.graph.node[-1].op_type


@functools.cache
def claimed():
    """The name of each claimed case, and its op."""
    return {name: op_under_test(case) for name, case in node_tests()[1].items() if is_claimed(case)}


def onnxruntime_passes(case):
    import onnxruntime

    onnxruntime.set_default_logger_severity(4)
    names = [each.name for each in case.model.graph.input]
    try:
        session = onnxruntime.InferenceSession(case.model.SerializeToString())
        for data in case.data_sets:
            inputs, wanted = (
                trees.map_leaves(lambda x: None if x is None else as_array(x), list(x))
                for x in data
            )
            results = session.run(None, dict(zip(names, inputs, strict=True)))
            Runner.assert_similar_outputs(wanted, results, case.rtol, case.atol)
    except Exception:  # Its errors share no other base.
        return False
    return True


def outcome(name):
    """None for a pass."""
    try:
        run_node_test(name)
    except AssertionError:
        if name in INEXACT:
            run_inexact_test(name)
            return "gives 0, where the test holds a rounding error of 1.9e-7 and allows 1e-7"
        return "**a wrong answer**"
    except tp.TinyTRTError as error:
        first, *rest = str(error).splitlines()
        needs = [
            re.sub(r": (making )?'.*", "", x.strip()) for x in rest if re.search(": (making )?'", x)
        ]
        return f"needs {', '.join(needs)}" if "does not support" in first and needs else first
    return None


def report(outcomes):
    import onnxruntime

    cases = node_tests()[1]
    theirs = {name for name, case in cases.items() if onnxruntime_passes(case)}
    passed = {name for name, why in outcomes.items() if why is None}
    counted = theirs & outcomes.keys()
    shared = len(counted & passed)
    rest = collections.defaultdict(list)
    for name, case in cases.items():
        if name not in passed:
            rest[outcomes.get(name) or f"left out: {exclusion(case)}"].append(name)
    lines = [
        f"ONNX Runtime {onnxruntime.__version__} passes {len(theirs):,} of the {len(cases):,} node "
        f"tests in onnx {onnx.__version__}. Of those, {len(counted):,} are not left out below, and "
        f"tinytrt passes **{shared:,} ({shared / len(counted):.1%})**. "
        f"It also passes {len(passed - theirs):,} that ONNX Runtime does not.",
        "",
        "| Not passed | Tests | Passed by ONNX Runtime | Ops |",
        "|---|---|---|---|",
    ]
    for why, names in sorted(rest.items()):
        ops = ", ".join(sorted({op_under_test(cases[name]) for name in names}))
        lines.append(f"| {why} | {len(names)} | {len(theirs.intersection(names))} | {ops} |")
    total = collections.Counter(map(op_under_test, cases.values()))
    good = collections.Counter(op_under_test(cases[name]) for name in passed)
    cells = [f"{op}{'*' * (op in BY_BODY)} | {good[op]}/{total[op]}" for op in SUPPORTED]
    height = -(-len(cells) // 3)
    cells += [" | "] * (3 * height - len(cells))
    lines += ["", f"{len(SUPPORTED)} op types are supported.", ""]
    lines += ["| Op | Passed " * 3 + "|", "|---" * 6 + "|"]
    return "\n".join([*lines, *(f"| {' | '.join(cells[row::height])} |" for row in range(height))])


def main():
    cases = node_tests()[1]
    outcomes = {name: outcome(name) for name, case in cases.items() if not exclusion(case)}
    before, start, rest = PAGE.read_text().partition("<!-- generated -->\n")
    PAGE.write_text(f"{before}{start}{report(outcomes)}\n{rest[rest.index('<!-- end -->') :]}")
    failed = [f"{name}: {outcomes[name]}" for name in claimed().keys() - INEXACT if outcomes[name]]
    sys.exit("\n".join(["These use only supported ops, and failed:", *failed]) if failed else None)


if __name__ == "__main__":
    main()
