"""Handles, walking, and what a pipeline does to both."""

import gc

import pytest

import tinytrt as tp
from tests.ir.programs import TWO_FUNCTIONS, body, small_model
from tinytrt.ir import Module, PassManager, WalkOrder, WalkResult


@pytest.fixture
def module():
    return Module.parse(TWO_FUNCTIONS)


def names(ops):
    return [op.name.partition(".")[2] for op in ops]


def test_an_operation_shows_its_parts(module):
    negate, _, _, add, end = body(module).operations
    assert add.operands[0] is negate.results[0] and add.operands[0].owner is negate
    assert negate.operands[0].owner is body(module)
    assert (len(end.results), add.location) == (0, "<text>:7:5")
    assert add.parent.attributes["sym_name"] == "first" and module.operation.parent is None
    assert str(add).startswith("%0 = stablehlo.add %in0, %in1")


def test_a_run_invalidates_all_below_the_root_at_any_depth():
    module = Module.parse(small_model().ir("fused"))
    block = body(module)
    kernel = next(op for op in block if op.name == "fused.kernel")
    region = kernel.regions[0]
    inner, operands = region.blocks[0].operations[0], kernel.operands
    value, argument = kernel.results[0], block.arguments[0]
    uses = [lambda: inner.name, lambda: region.blocks, lambda: block.operations]
    uses += [lambda: value.type, lambda: argument.owner, lambda: len(operands), lambda: str(kernel)]
    PassManager.parse("builtin.module(cse)").run(module.operation)
    for use in uses:
        with pytest.raises(RuntimeError, match=r"builtin.module\(cse\): fetch it again") as caught:
            use()
        assert isinstance(caught.value, tp.TinyTRTError)
    assert "stale" in repr(kernel)
    assert body(module).operations[-1].name == "func.return"


def test_the_root_and_all_outside_it_stay_valid(module):
    first, second = module.body.operations
    inside, beside = body(module, 0).operations[0], body(module, 1).operations[0]
    elsewhere = body(Module.parse(TWO_FUNCTIONS)).operations[0]
    top = module.operation
    PassManager.parse("func.func(canonicalize,cse)").run(first)
    assert names([top, first, second, beside, elsewhere]) == [
        "module",
        "func",
        "func",
        "tanh",
        "negate",
    ]
    assert names(body(module)) == ["negate", "add", "return"]
    with pytest.raises(RuntimeError):
        _ = inside.name


def test_a_failing_pass_invalidates_too(module):
    op = body(module).operations[0]
    with pytest.raises(tp.TinyTRTError, match="The pass bufferize failed"):
        PassManager.parse("any(bufferize)").run(module.operation)
    with pytest.raises(RuntimeError, match="invalidated"):
        _ = op.name


def test_opting_out_keeps_the_survivors_alone(module):
    kept, merged, dead, add, _ = body(module).operations
    result = merged.results[0]
    PassManager.parse("any(canonicalize,cse)").run(module.operation, invalidate_ops=False)
    assert [value.owner for value in add.operands] == [kept, kept]
    for use in (lambda: merged.name, lambda: dead.name, lambda: result.type):
        with pytest.raises(RuntimeError, match="erased"):
            use()


def test_replaced_arguments_and_erased_regions_are_stale():
    module = Module.parse(small_model().ir("fused"))
    argument = body(module).arguments[0]
    nest = next(op for op in body(module) if op.regions).regions[0].blocks[0].operations[0]
    PassManager.parse("any(bufferize)").run(module.operation, invalidate_ops=False)
    assert nest.parent.name == "bufferization.launch"
    PassManager.parse("any(schedule)").run(module.operation, invalidate_ops=False)
    for use in (lambda: argument.type, lambda: nest.name):
        with pytest.raises(RuntimeError, match="erased"):
            use()


def test_a_handle_that_a_python_pass_keeps_is_invalidated(module):
    kept, manager = [], PassManager()
    manager.add(lambda op: op.walk(kept.append))
    manager.run(module.operation)
    assert kept[-1].name == "builtin.module"
    with pytest.raises(RuntimeError):
        _ = kept[0].name


def test_only_live_handles_are_remembered_and_one_keeps_its_module(module):
    module.operation.walk(lambda op: None)
    assert len(module._context.live) == 1
    op = body(Module.parse(TWO_FUNCTIONS)).operations[0]
    gc.collect()
    assert op.parent.parent.name == "builtin.module"


@pytest.mark.parametrize(
    ("order", "reverse", "answers", "wanted"),
    [
        ("PRE", False, {}, "module func negate negate abs add return func tanh return"),
        ("POST", False, {}, "negate negate abs add return func tanh return func module"),
        ("PRE", True, {}, "module func return tanh func return add abs negate negate"),
        ("POST", True, {}, "return tanh func return add abs negate negate func module"),
        ("PRE", False, {"func.func": "SKIP"}, "module func func"),
        ("PRE", False, {"stablehlo.abs": "INTERRUPT"}, "module func negate negate abs"),
        ("POST", True, {"func.func": "INTERRUPT"}, "return tanh func"),
    ],
)
def test_walk(module, order, reverse, answers, wanted):
    seen = []

    def visit(op):
        seen.append(op)
        return WalkResult[answers.get(op.name, "ADVANCE")]

    module.operation.walk(visit, WalkOrder[f"{order}_ORDER"], reverse)
    assert names(seen) == wanted.split()


def test_a_callback_may_erase_its_op(module):
    def erase(op):
        if op.name != "builtin.module":
            op.erase()

    module.operation.walk(erase, reverse=True)
    assert str(module) == "builtin.module {\n}\n"


def test_an_op_is_erased_only_once_nothing_uses_it(module):
    first, second, *_ = body(module).operations
    with pytest.raises(tp.TinyTRTError, match="still use it"):
        second.erase()
    second.results[0].replace_all_uses_with(first.results[0])
    second.erase()
    assert names(body(module)) == ["negate", "abs", "add", "return"]
    assert module.operation.verify()
