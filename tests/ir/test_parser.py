"""Print, parse, print; and what the parser makes of text that no printer wrote."""

import random
import re

import numpy as np
import pytest

import tinytrt as tp
from tests.ir.programs import TWO_FUNCTIONS, of_samples, small_model
from tests.ops.test_ops import BOUNDS, KINDS
from tinytrt import ir
from tinytrt.compiler import pipeline
from tinytrt.executable.executable import Executable
from tinytrt.frontend.tracing import trace
from tinytrt.ir.text.parser import parse
from tinytrt.ir.text.printer import to_text

TARGETS = ["cpu", "cuda:sm_90"]


def assert_round_trips(lowered):
    for stage in lowered.stages:
        text = lowered.ir(stage)
        assert to_text(parse(text)) == text


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_samples_round_trip_at_every_stage(kind):
    other = random.Random(kind.name).choice(kind.types)
    for dtype, bounds, target in zip(
        (kind.types[0], other), (BOUNDS, (37,) * 3), TARGETS, strict=True
    ):
        function, args = of_samples(kind, dtype, bounds)
        assert_round_trips(tp.lower(function, args=args, target=target))


@pytest.mark.parametrize("target", TARGETS)
def test_a_model_round_trips_and_lowers_alike_from_any_stage(target):
    lowered = small_model(target)
    assert_round_trips(lowered)
    for stage in lowered.stages:
        module = ir.Module.parse(lowered.ir(stage))
        ir.PassManager.parse(f"any(default-pipeline{{from={stage} target={target}}})").run(module)
        assert str(module) == lowered.ir("kernels")


def test_a_custom_op_round_trips():
    twice = tp.custom_op("twice", result_types=lambda x: x, cpu=lambda x: x * 2)
    assert_round_trips(tp.lower(twice, args=[tp.InputInfo((3,), tp.float32)]))


def test_resources_and_locations_come_back():
    weight = np.array([1, 2, 3], np.float32)
    info = tp.InputInfo(((1, 3, 5),), tp.float32)
    traced, resources = trace(lambda x: x * tp.Tensor(weight), [info], None), {}
    text = to_text(traced.module, locations=True, resources=resources)
    assert list(resources) == ["weight0"] and "test_parser.py" in text
    module, cpu = parse(text, resources), tp.device("cpu")
    assert to_text(module, locations=True) == text
    run = Executable(traced._replace(module=module), True, cpu)
    np.testing.assert_array_equal(run(weight).numpy(), weight * weight)
    with pytest.raises(tp.TinyTRTError, match=r"(?s)sizes to be equal.*test_parser\.py"):
        run(weight[:2])
    with pytest.raises(tp.TinyTRTError, match="no weight named weight0"):
        parse(text, {})


@pytest.mark.parametrize("bits", ["0xFFC00001", "-0.0", "nan", "1e-45", "-inf", "0.1"])
def test_a_number_keeps_its_bits(bits):
    text = f"%0 = stablehlo.constant value = dense<{bits}> : tensor<f32>"
    assert text in to_text(parse(text))


@pytest.mark.parametrize("saved", [lambda t: "\ufeff" + t.replace("\n", "\r\n"),
                                   lambda t: t.replace("\n", " // note\r")])  # fmt: skip
def test_line_ends_marks_and_comments_change_nothing(saved):
    text = small_model().ir("fused")
    assert str(ir.Module.parse(saved(text))) == text


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("stablehlo.abs", "stablehlo.abz", r"(?s)line 6, column 13.*\^.*mean stablehlo.abs"),
        ("add %0, %1", "add %0, %9", "%9 is not defined"),
        ("%dead", "%1", "%1 is defined twice"),
        ("abs %x : tensor<4xf32>", "abs %x : tensor<5xf32>", "gives tensor<4xf32>"),
        ("abs %x", "transpose %x, dims = [1]", "needs a permutation"),
        ("abs %x", "transpose %x, dimz = [0]", "did you mean dims"),
        ("abs %x", "transpose %x", "needs the attribute dims"),
        ("abs %x", "reshape %x, to = [n]", "size n is not declared"),
        ("return %2 : tensor<4xf32>", "", "must end in a return"),
        ("<4xf32>", f"<{'1x' * 33}f32>", "at most 32 dimensions"),
        ("module {", "module {" * 101, "limited to 100 levels"),
        ("abs %x", f"reshape %x, to = [{'(' * 5000}", "never closed|100 levels"),
    ],
)
def test_errors_say_what_and_where(old, new, message):
    with pytest.raises(ValueError, match=message) as caught:
        parse(TWO_FUNCTIONS.replace(old, new, 1))
    assert isinstance(caught.value, tp.TinyTRTError)


def test_a_size_that_would_explode_is_refused():
    names = [f"n{i}" for i in range(40)]
    declared = ", ".join(f"{name} in (0, 1, 9)" for name in names)
    size = "*".join(f"({name} + 1)" for name in names)
    with pytest.raises(tp.TinyTRTError, match="10,000 terms"):
        parse(f"func.func @f() attributes {{sizes = [{declared}], workspace = {size}}} {{return}}")


def damage(text, count):
    """Texts with a few tokens dropped, swapped or replaced."""
    rng, tokens = random.Random(0), re.findall(r"\s+|\w+|.", text)
    odd = ["0", "-1", "99999999999999999999", "\0", '"', "é", "(", "[", "{", "?", "1e999"]
    for _ in range(count):
        changed = list(tokens)
        for _ in range(rng.randint(1, 2)):
            changed[rng.randrange(len(tokens))] = rng.choice(
                ["", rng.choice(tokens), *odd[:3], rng.choice(odd)]
            )
        yield "".join(changed)


@pytest.mark.parametrize("stage", pipeline.STAGES)
def test_damaged_text_parses_or_raises_our_error(stage, mutations):
    """A model's text has more kinds of op; that of one line is quick enough for many tries."""
    args = [tp.InputInfo(((1, 2, 4), 16), tp.float32)]
    line = tp.lower(lambda x: tp.sum(x[1:] * 2, 0), args=args).ir(stage)
    model = small_model("cuda:sm_90").ir(stage)
    refused = 0
    for text in (*damage(line, mutations // 5), *damage(model, min(mutations // 10, 100))):
        try:
            printed = str(ir.Module.parse(text))
        except tp.TinyTRTError:
            refused += 1
        else:
            assert str(ir.Module.parse(printed)) == printed
    assert refused > mutations // 10
