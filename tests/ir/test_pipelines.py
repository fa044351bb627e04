"""Pipelines as text, their options, and `tinytrt opt`."""

import json
import re
import subprocess
import sys

import pytest

import tinytrt as tp
from tests.ir.programs import TWO_FUNCTIONS, body, small_model
from tests.ir.test_parser import damage
from tinytrt.ir import Module, PassManager, register_pass
from tinytrt.tools import cli

STATS = "builtin.module(func.func(print-op-stats{json=false}))"


def test_pipelines_print_as_they_parse():
    assert (str(PassManager()), str(PassManager("builtin.module"))) == ("any()", "builtin.module()")
    manager = PassManager()
    manager.add("cse")
    manager.add("fuse{merge=false}, func.func(cse)")
    assert str(manager) == "any(cse,fuse{merge=false},func.func(cse))"
    spaced = re.sub(r"([(){}=])", r" \r\n\t\1 ", STATS)
    assert str(PassManager.parse(spaced)) == str(PassManager.parse(STATS)) == STATS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("any(\n  cse,\n  canonicalise)", r"(?s)line 3, column 3.*\| \^\n.*mean canonicalize"),
        ("any(print-op-stats{jsn=true})", r"(?s)line 1, column 20.*did you mean json"),
        ("any(fuse{merge=3})", "takes a bool"),
        ("any(schedule{target=tpu})", "A target is 'cpu'"),
        ("func.func(schedule)", "runs on a whole builtin.module"),
        ("func.fun(cse)", "did you mean func.func"),
        ("cse", "must be wrapped"),
        ("any(cse", "found the end"),
        ("any(" * 101, "100 levels"),
    ],
)
def test_a_bad_pipeline_is_a_value_error(text, message):
    with pytest.raises(ValueError, match=message) as caught:
        PassManager.parse(text)
    assert isinstance(caught.value, tp.TinyTRTError)


def test_damaged_pipelines_parse_or_raise_our_error(mutations):
    for text in damage(
        "any(func.func(fuse{merge=false},cse),default-pipeline{level=0})", mutations
    ):
        try:
            printed = str(PassManager.parse(text))
        except tp.TinyTRTError:
            continue
        assert str(PassManager.parse(printed)) == printed


def test_a_pipeline_runs_only_on_its_anchor():
    with pytest.raises(tp.TinyTRTError, match=r"cannot run on a builtin\.module"):
        PassManager("func.func").run(Module.parse(TWO_FUNCTIONS).operation)


@pytest.mark.parametrize("target", ["cpu", "cuda:sm_90"])
@pytest.mark.parametrize("level", [0, 3])
def test_the_default_pipeline_prints_and_is_what_compile_runs(target, level):
    text = str(PassManager.parse(f"any(default-pipeline{{target={target} level={level}}})"))
    assert "default" not in text and f"schedule{{target={target}}}" in text
    lowered = tp.lower(tp.softmax, level, args=[tp.InputInfo((4, 9), tp.float32), 1], target=target)
    module = Module.parse(lowered.ir("stablehlo"))
    PassManager.parse(text).run(module.operation)
    assert str(module) == lowered.ir("kernels")


def test_canonicalize_folds_and_drops_no_ops_and_dead_ops():
    module = Module.parse("""
        func.func @f(%x: tensor<4xf32>) -> (tensor<4xf32>, tensor<f32>) {
          %whole = stablehlo.slice %x, starts = [0], strides = [1], to = [4] : tensor<4xf32>
          %dead = stablehlo.abs %x : tensor<4xf32>
          %two = stablehlo.constant value = dense<2.0> : tensor<f32>
          %four = stablehlo.add %two, %two : tensor<f32>
          return %whole, %four
        }""")
    PassManager.parse("builtin.module(func.func(canonicalize))").run(module.operation)
    four, end = body(module).operations
    assert four.attributes["value"] == "dense<4.0 : f32>"
    assert list(end.operands) == [body(module).arguments[0], four.results[0]]


def test_a_python_pass_takes_options_and_may_rewrite():
    @register_pass("test-bypass")
    def bypass(root, op_name="stablehlo.abs"):
        def visit(op):
            if op.name == op_name:
                op.results[0].replace_all_uses_with(op.operands[0])
                op.erase()

        root.walk(visit)

    module, text = Module.parse(TWO_FUNCTIONS), "any(test-bypass{op-name=stablehlo.negate},cse)"
    manager = PassManager.parse(text)
    manager.run(module.operation)
    assert str(manager) == text and "stablehlo.add %arg0, %arg0" in str(module)
    with pytest.raises(tp.TinyTRTError, match="compiler's own"):
        register_pass("cse")


def test_a_failing_pass_names_itself_the_place_and_the_op():
    def picky(root):
        root.walk(lambda each: None if each.name != "stablehlo.tanh" else 1 / 0)

    manager = PassManager()
    manager.add(picky)
    wanted = r"(?s)pass picky failed.*ZeroDivision.*<text>:11:5.*op: %0 = stablehlo.tanh"
    with pytest.raises(tp.TinyTRTError, match=wanted):
        manager.run(Module.parse(TWO_FUNCTIONS).operation)


def test_the_verifier_blames_the_pass_that_broke_the_ir():
    def behead(function):
        function.regions[0].blocks[0].operations[-1].erase()

    manager, module = PassManager(), Module.parse(TWO_FUNCTIONS)
    manager.add(behead)
    manager.enable_verifier(False)
    manager.run(module.body.operations[0])
    manager.enable_verifier()
    with pytest.raises(tp.TinyTRTError, match=r"behead failed.*must end in a return"):
        manager.run(module.body.operations[1])


def test_statistics(capsys):
    PassManager.parse("any(print-op-stats{json})").run(Module.parse(TWO_FUNCTIONS).operation)
    assert json.loads(capsys.readouterr().err)["stablehlo.negate"] == 2


def test_a_variable_dumps_the_ir_during_any_compile(capsys, monkeypatch):
    monkeypatch.setenv("TINYTRT_DUMP_IR", "1")
    tp.compile(tp.relu, args=[tp.InputInfo((3,), tp.float32)])
    dumps = capsys.readouterr().err.split("// IR after ")[1:]
    assert dumps[0].startswith("canonicalize\n") and "kernel.func" in dumps[-1]
    assert all(Module.parse(f"//{dump}") for dump in dumps)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_opt_reads_a_file(tmp_path, capsys, encoding):
    lowered = small_model()
    (path := tmp_path / "model.mlir").write_text(lowered.ir("stablehlo"), encoding, newline="\r\n")
    flags = ["--pass-pipeline=any(default-pipeline{to=fused})", "--timing", "--print-ir-after-all"]
    assert cli.main(["opt", str(path), "--verify-each", *flags]) == 0
    out, err = capsys.readouterr()
    assert out == lowered.ir("fused")
    assert "// IR after fuse" in err and re.search(r"\d ms  cse", err)


def test_opt_reads_standard_input():
    command = [sys.executable, "-m", "tinytrt", "opt", "--pass-pipeline=builtin.module(cse)"]
    done = subprocess.run(command, input=TWO_FUNCTIONS, text=True, capture_output=True, check=True)
    assert done.stdout.count("stablehlo.negate") == 1


def test_opt_reports_errors_without_a_traceback(tmp_path, capsys):
    (path := tmp_path / "bad.mlir").write_text("module {\n  nonsense\n}")
    assert cli.main(["opt", str(path)]) == cli.main(["opt", str(tmp_path / "missing")]) == 1
    out, err = capsys.readouterr()
    assert not out and "bad.mlir:2:3" in err and "No such file" in err
