"""Loops and branches that JAX writes, and some that it never would."""

import numpy as np
import pytest

import tinytrt as tp
from tests.formats.stablehlo.xla import assert_matches_jax, assert_same, jax
from tests.ir.test_parser import damage
from tinytrt import ir

jnp, lax = jax.numpy, jax.lax
X = np.random.default_rng(0).normal(size=(5, 3)).astype("f")
W = np.random.default_rng(1).normal(size=(3, 4)).astype("f")


def recurrent(x, w, reverse=False):
    return lax.scan(lambda h, row: (jnp.tanh(h + row @ w), h), jnp.zeros(4), x, reverse=reverse)


def collatz(n):
    def step(state):
        n, count = state
        return lax.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

    return lax.while_loop(lambda state: state[0] != 1, step, (n, 0))


def triangle(x, first, end):
    def row(i, total):
        return lax.fori_loop(0, i, lambda j, total: total + x[j] * i, total)

    return lax.fori_loop(first, end, row, x[0])


def choose(index, x):
    return lax.switch(index, [jnp.sin, lambda x: x @ W @ W.T, lambda x: jnp.cumsum(x, 0)], x)


def counters(x):
    """The loop's counter starts below 0, and others go down, wrap around, or move the end."""

    def step(state):
        i, down, byte, x = state
        return i + 1, down - 3, byte + np.uint8(100), x.at[i].add(down + byte.astype("i"))

    counted = lax.while_loop(lambda s: s[0] < 4, step, (-2, 7, np.uint8(9), x))
    return counted, lax.while_loop(lambda s: s[0] < s[1], lambda s: (s[0] + 1, s[1] - 1), (0, 9))


CASES = {
    "scan": (recurrent, X, W),
    "reversed": (lambda x, w: recurrent(x, w, True), X, W),
    "while": (collatz, np.array(27, "i")),
    "nested": (triangle, X, np.array(1, "i"), np.array(7, "i")),
    "no-step": (triangle, X, np.array(4, "i"), np.array(-2, "i")),
    "switch": (choose, np.array(1, "i"), X),
    "last-branch": (choose, np.array(9, "i"), X),
    "counters": (counters, X),
    "swap": (lambda x: lax.fori_loop(0, 3, lambda i, s: (s[1], s[0] + i), (x, -x)), X),
}


@pytest.mark.parametrize("name", CASES)
def test_jax_control_flow(name):
    assert_matches_jax(*CASES[name])


def test_nested_loops_on_each_device(device):
    assert_matches_jax(triangle, X, np.array(1, "i"), np.array(3, "i"))


@pytest.mark.parametrize("name", ["while", "nested"])
def test_the_generic_form_runs_eagerly_and_parses_as_a_module(name):
    function, *arrays = CASES[name]
    module = jax.jit(function).lower(*arrays).compiler_ir()
    text = module.operation.get_asm(print_generic_op_form=True, enable_debug_info=True)
    assert_same(tp.from_stablehlo(text)(*arrays), jax.tree.leaves(jax.jit(function)(*arrays)))
    for each in (text, module.operation.get_asm(enable_debug_info=True)):
        printed = str(ir.Module.parse(each))
        assert ("stablehlo.while" if name == "while" else "tinytrt.for") in printed
        assert str(ir.Module.parse(printed)) == printed


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_counts_and_its_input_product_runs_once(reverse):
    text = jax.jit(lambda x, w: recurrent(x, w, reverse)).lower(X, W).as_text()
    module = ir.Module.parse(text)
    ir.PassManager.parse("any(simplify-regions)").run(module)
    before, loop = str(module).split("tinytrt.for")
    assert "dot_general" in before and "dot_general" not in loop and "gather" not in loop


def test_a_fori_loop_indexes_with_slices():
    text = jax.jit(lambda x: lax.fori_loop(1, 4, lambda i, s: s + x[i], x[0])).lower(X).as_text()
    assert "gather" not in str(ir.Module.parse(text))


BRANCHES = """
func.func @main(%p: tensor<i1>, %i: tensor<i32>, %x: tensor<?xf32>) -> tensor<?xf32> {
  %y = "stablehlo.if"(%p) ({
    %z = "stablehlo.case"(%i) ({
      %head = stablehlo.slice %x [0:3] : (tensor<?xf32>) -> tensor<?xf32>
      stablehlo.return %head : tensor<?xf32>
    }, {
      %minus = stablehlo.negate %x : tensor<?xf32>
      stablehlo.return %minus : tensor<?xf32>
    }) : (tensor<i32>) -> tensor<?xf32>
    stablehlo.return %z : tensor<?xf32>
  }, {
    stablehlo.return %x : tensor<?xf32>
  }) : (tensor<i1>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}"""


def test_branches_differ_in_size_and_only_the_chosen_one_is_checked():
    infos = [((), tp.bool), ((), tp.int32), (((1, 4, 8),), tp.float32)]
    run = tp.compile(tp.from_stablehlo(BRANCHES), args=[tp.InputInfo(*each) for each in infos])

    def call(flag, index, *x):
        return run(np.array(flag), np.array(index, "i"), np.array(x, "f")).tolist()

    assert call(False, 0, 1, 2) == [1, 2] and call(True, 0, 1, 2, 3, 4) == [1, 2, 3]
    assert call(True, -1, 1, 2) == call(True, 2, 1, 2) == [-1, -2]
    with pytest.raises(tp.TinyTRTError, match="limit <= size"):
        call(True, 0, 1, 2)
    assert "tinytrt.read_size" in str(ir.Module.parse(BRANCHES))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("return %x : tensor<?xf32>", "return %i : tensor<i32>", r"gives \(tensor<i32>\)"),
        ("return %x", "return %minus", "%minus is not defined"),
        ('"stablehlo.if"', '"stablehlo.case"', "scalar i32"),
        ("    stablehlo.return %x", "^bb0(%a: tensor<i1>): stablehlo.return %x", "other arguments"),
    ],
)
def test_a_malformed_branch_is_refused(old, new, message):
    with pytest.raises(tp.TinyTRTError, match=message):
        ir.Module.parse(BRANCHES.replace(old, new))


def test_a_damaged_loop_imports_or_raises_our_error(mutations):
    text, refused = jax.jit(lambda n: lax.fori_loop(1, n, jnp.add, 0)).lower(3).as_text(), 0
    for damaged in damage(text, mutations):
        try:
            tp.from_stablehlo(damaged)
        except tp.TinyTRTError:
            refused += 1
    assert mutations // 2 < refused < mutations
