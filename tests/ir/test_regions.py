"""Ops with several results, and regions with explicit captures, by way of `stablehlo.while`."""

from __future__ import annotations

import pytest

import tinytrt as tp
from tests.ir.programs import body
from tests.ir.test_parser import damage
from tinytrt import ir
from tinytrt.ir.core import Op
from tinytrt.ir.rewrite import remove_dead_ops, rewrite
from tinytrt.ir.text.parser import parse
from tinytrt.ir.text.printer import to_text
from tinytrt.ir.verifier import verify
from tinytrt.ops.base import TensorOp
from tinytrt.ops.control import While
from tinytrt.ops.pointwise import Negate

LOOP = """\
builtin.module {
  func.func @main(%arg0: I, %arg1: F, %arg2: I) -> (F) {
    %0:2 = stablehlo.while %arg0, %arg1, %arg2, captures = 1 : (I, F, I) -> (I, F) cond (%arg3: I, %arg4: F, %arg5: I) {
      %1 = stablehlo.compare %arg3, %arg5, direction = "LT" : (I, I) -> tensor<i1>
      stablehlo.return %1 : tensor<i1>
    } do (%arg6: I, %arg7: F, %arg8: I) {
      %2 = stablehlo.add %arg6, %arg6 : (I, I) -> I
      %3 = stablehlo.tanh %arg7 : (F) -> F
      %4 = stablehlo.tanh %arg7 : (F) -> F
      %5 = stablehlo.add %3, %4 : (F, F) -> F
      stablehlo.return %2, %5 : I, F
    }
    %6 = stablehlo.tanh %0#1 : (F) -> F
    func.return %6 : F
  }
}
""".replace("I", "tensor<i32>").replace("F", "tensor<4xf32>")  # noqa: E501


def run(passes, text=LOOP):
    module, manager = ir.Module.parse(text), ir.PassManager.parse(f"any({passes})")
    manager.enable_verifier()
    manager.run(module)
    return module


def test_a_loop_prints_as_it_was_written_and_so_does_its_clone():
    module = parse(LOOP)
    assert to_text(module) == to_text(clone := module.clone()) == LOOP
    verify(clone)
    assert clone.body.fingerprint() == module.body.fingerprint()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tanh %arg7", "tanh %arg1", "(?s)not captured.*line 8"),
        ("%0#1", "%0#2", "%0#2 is not defined"),
        ("%0:2", "%0:3", r"has 2 result\(s\), not 3"),
        ("captures = 1", "captures = 4", "captures more operands"),
        ("captures = 1", "captures = 0", "but the text says"),
        (", %arg8: tensor<i32>", "", "an argument of `do` for each operand"),
        ("return %1 : tensor<i1>", "return %arg3", r"`cond` to return \(tensor<i1>\)"),
        ("return %2, %5 : tensor<i32>, tensor<4xf32>", "return %5, %2", "`do` to return"),
        ("stablehlo.return %1 : tensor<i1>", "", "`cond` to end in a stablehlo.return"),
        ("stablehlo.return %1", "func.return %1", "must be in a function"),
        ("func.return", "stablehlo.return", "must be in a region of a loop"),
    ],
)
def test_the_verifier_says_what_is_wrong(old, new, message):
    with pytest.raises(tp.TinyTRTError, match=message):
        ir.Module.parse(LOOP.replace(old, new, 1))


def test_damaged_text_parses_or_raises_our_error(mutations):
    parsed = 0
    for text in damage(LOOP, mutations // 2):
        try:
            printed = to_text(parse(text))
        except tp.TinyTRTError:
            continue
        assert to_text(parse(printed)) == printed
        parsed += 1
    assert parsed


def test_handles_show_results_and_regions():
    module = ir.Module.parse(LOOP)
    loop, tanh, _ = body(module).operations
    assert [each.type for each in loop.results] == ["tensor<i32>", "tensor<4xf32>"]
    assert tanh.operands[0] is loop.results[1] and tanh.operands[0].owner is loop
    assert [len(region.blocks[0].arguments) for region in loop.regions] == [3, 3]
    assert dict(loop.attributes) == {"captures": 1}
    names = []
    module.operation.walk(lambda op: names.append(op.name))
    assert len(names) == LOOP.count(" = stablehlo") + LOOP.count("return") + 2


def test_a_loop_is_erased_once_no_result_is_used():
    module = ir.Module.parse(LOOP)
    loop = body(module).operations[0]
    first, second = loop.results
    with pytest.raises(tp.TinyTRTError, match="1 op.s. still use it"):
        loop.erase()
    second.replace_all_uses_with(loop.operands[1])
    loop.erase()
    with pytest.raises(RuntimeError, match="erased"):
        first.type  # noqa: B018
    assert module.operation.verify() and "tanh %arg1" in str(module) and "while" not in str(module)


@pytest.mark.parametrize("passes", ["cse", "func.func(cse)", "func.func(stablehlo.while(cse))"])
def test_passes_run_inside_regions(passes):
    assert str(run(passes)).count("tanh") == 2 and "add %3, %3" in str(run(passes))


def test_a_result_that_nothing_uses_is_still_there_after_a_pass():
    module = run("canonicalize")
    assert len(body(module).operations[0].results) == 2
    assert module.operation.verify() and str(module) == LOOP


def test_a_loop_that_nothing_uses_is_dropped():
    assert "while" not in str(run("canonicalize", LOOP.replace("%0#1", "%arg1")))


@pytest.mark.parametrize("target", ["cpu", "cuda:sm_90"])
def test_a_parsed_loop_lowers(target):
    text = str(run(f"default-pipeline{{to=fused target={target}}}"))
    assert text.count("fused.kernel") == 4 and str(ir.Module.parse(text)) == text
    assert "scf.while" in str(run(f"default-pipeline{{target={target}}}"))


def test_a_rule_replaces_each_result_by_a_value():
    def rule(op):
        return tuple(Negate((x,)) for x in op.carried) if isinstance(op, While) else None

    module = parse(LOOP)
    rewrite(module.main.body, rule)
    remove_dead_ops(module.main.body)
    verify(module)
    negate, tanh, _ = module.main.body.ops
    assert negate.operands == (module.main.body.args[1],) and tanh.operands == (negate,)


def test_a_rule_replaces_a_loop_by_another():
    module = parse(LOOP)
    old = module.main.body.ops[0]
    rewrite(module.main.body, lambda op: op.rebuilt(op.inputs) if op is old else None)
    verify(module)
    assert to_text(module) == LOOP and module.main.body.ops[0] is not old


def test_an_optional_operand_is_not_taken_for_an_attribute():
    with pytest.raises(TypeError, match="Biased.bias must be one op"):

        class Biased(Op):
            bias: TensorOp | None
