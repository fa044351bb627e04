"""Text that no tool wrote: the spec's examples, odd spellings, what is refused, and damage."""

import numpy as np
import pytest

import tinytrt as tp
from tests.ir.test_parser import damage
from tinytrt import ir


def program(parameters, result, body):
    return f"func.func @main({parameters}) -> {result} {{\n{body}\nreturn %y : {result}\n}}\n"


def unary(body, of="tensor<4xf32>", result=None):
    return program(f"%x: {of}", result or of, body)


def sort_by(comparator):
    return unary(
        f"""%y = "stablehlo.sort"(%x) ({{
        ^bb0(%a: tensor<i32>, %b: tensor<i32>):
          {comparator}
          stablehlo.return %r : tensor<i1>
        }}) : (tensor<9xi32>) -> tensor<9xi32>""",
        "tensor<9xi32>",
    )


SCATTER = program(
    "%x: tensor<4xi32>, %i: tensor<3xi32>, %u: tensor<3x2xi32>",
    "tensor<4xi32>",
    """%ten = stablehlo.constant dense<10> : tensor<i32>
    %y = "stablehlo.scatter"(%x, %i, %u) ({
    ^bb0(%old: tensor<i32>, %new: tensor<i32>):
      %0 = stablehlo.multiply %old, %ten : tensor<i32>
      %1 = stablehlo.add %0, %new : tensor<i32>
      stablehlo.return %1 : tensor<i32>
    }) {scatter_dimension_numbers = #stablehlo.scatter<update_window_dims = [1],
        scatter_dims_to_operand_dims = [0], index_vector_dim = 1>}
      : (tensor<4xi32>, tensor<3xi32>, tensor<3x2xi32>) -> tensor<4xi32>""",
)
MIXED = program(
    "%x: tensor<3x4xf32>, %i: tensor<2x1xi32>",
    "tensor<2xf32>",
    """%zero = stablehlo.constant dense<0.0> : tensor<f32>
    %w = stablehlo.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
    %0 = "stablehlo.gather"(%x, %i) <{slice_sizes = array<i64: 1, 4>, dimension_numbers =
      #stablehlo.gather<offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0],
      index_vector_dim = 1>}> : (tensor<3x4xf32>, tensor<2x1xi32>) -> tensor<2x4xf32>
    %1 = stablehlo.pad %0, %zero, low = [0, 1], high = [0, -1], interior = [0, 1]
      : (tensor<2x4xf32>, tensor<f32>) -> tensor<2x7xf32> loc("a(b"("c.py":1:2))
    %2 = stablehlo.slice %1 [0:2, 1:4:2] : (tensor<2x7xf32>) -> tensor<2x2xf32>
    %3 = stablehlo.dot_general %2, %w, contracting_dims = [1] x [0]  // a comment, with %9 }
      : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
    %y = stablehlo.reduce(%3 init: %zero) applies stablehlo.add across dimensions = [1]
      : (tensor<2x2xf32>, tensor<f32>) -> tensor<2xf32>""",
)
MIXED_INPUTS = np.arange(12, dtype="f").reshape(3, 4), np.array([[7], [0]], "i")


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_any_line_ends(end):
    function = tp.from_stablehlo("\ufeff" + MIXED.replace("\n", end))
    assert function(*MIXED_INPUTS).tolist() == [8 * 3 + 9 * 7, 7]


def test_a_scatter_applies_any_region_in_order_and_drops_what_is_outside(device):
    updates = np.array([[1, 2], [3, 4], [5, 6]], "i")
    result = tp.from_stablehlo(SCATTER)(np.zeros(4, "i"), np.array([0, 1, 3], "i"), updates)
    assert result.tolist() == [1, 23, 4, 5]


@pytest.mark.parametrize(
    ("comparator", "key"),
    [
        ("%r = stablehlo.compare LT, %b, %a", lambda x: -x),
        ("%r = stablehlo.compare GE, %a, %b", lambda x: -x),
        ("%p = stablehlo.abs %a : tensor<i32> %q = stablehlo.abs %b : tensor<i32>"
         "%r = stablehlo.compare LT, %p, %q", abs),
        ("%p = stablehlo.subtract %a, %b : tensor<i32> %q = stablehlo.add %a, %b : tensor<i32>"
         "%s = stablehlo.multiply %p, %q : tensor<i32>"
         "%z = stablehlo.constant dense<0> : tensor<i32> %r = stablehlo.compare LT, %s, %z", abs),
    ],
)  # fmt: skip
def test_a_sort_takes_any_comparator(comparator, key, device):
    values = [3, -3, 0, 7, -1, 1, 3, -8, 2]
    function = tp.from_stablehlo(sort_by(comparator + " : tensor<i1>"))
    assert function(np.array(values, "i")).tolist() == sorted(values, key=key)


@pytest.mark.parametrize(
    ("elements", "of", "wanted"),
    [
        ("0xFF800000", "2xf32", [-np.inf] * 2),
        ("[1.5e+00, 0x7F80, -2.]", "3xbf16", [1.5, np.inf, -2]),
        ('"0x0000803F00000040"', "2xf32", [1, 2]),
        ('"0x0100"', "3xi16", [1, 1, 1]),
        ('"0x05"', "3xi1", [True, False, True]),
        ('"0x010001"', "3xi1", [True, False, True]),
        ("[[true], [false]]", "2x1xi1", [[True], [False]]),
        ("[18446744073709551615, 0x10]", "2xui64", [2**64 - 1, 16]),
        ("[-8, 7]", "2xi4", [-8, 7]),
        ("", "0x2xf32", []),
    ],
)
def test_constants(elements, of, wanted):
    text = program("", f"tensor<{of}>", f"%y = stablehlo.constant dense<{elements}> : tensor<{of}>")
    assert tp.from_stablehlo(text)().tolist() == wanted


def test_a_huge_splat_stays_symbolic():
    body = """%0 = stablehlo.constant dense<2.0> : tensor<1000000000000xf32>
    %y = stablehlo.slice %0 [5:7] : (tensor<1000000000000xf32>) -> tensor<2xf32>"""
    assert tp.compile(tp.from_stablehlo(program("", "tensor<2xf32>", body)))().tolist() == [2, 2]


SAME = ": (tensor<4xf32>) -> tensor<4xf32>"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%y = stablehlo.while(%i = %x) : tensor<4xf32> do {", "Expected 'cond'"),
        ('%y = "stablehlo.all_reduce"(%x) ({', "stablehlo.all_reduce .* collectives"),
        ("%y = stablehlo.convert %x : tensor<4xcomplex<f32>>", "type complex is not supported"),
        ("%y = stablehlo.tanhh %x : tensor<4xf32>", "(?s)tanhh.*did you mean stablehlo.tanh"),
        (f"%y = stablehlo.custom_call @lapack(%x) {SAME}", "@lapack is not supported"),
        (f"%y = call @main(%x) {SAME}", "@main is recursive"),
        (f"%y = call @other(%x) {SAME}", "@other is not defined"),
        (f"%y = stablehlo.slice %x [2:6] {SAME}", "limit <= size"),
        (f"%y = stablehlo.slice %x [0:3] {SAME}", r"gives \(tensor<3xf32>\)"),
        (f"%y = stablehlo.reverse %x, dims = [1] {SAME}", "distinct dimensions below 1"),
        ("%y = stablehlo.and %x, %x : tensor<4xf32>", "does not take this element type"),
        ("%y = stablehlo.constant dense<[1.0, 2.0]> : tensor<4xf32>", "not the elements"),
        ("%y = stablehlo.constant dense<300> : tensor<ui8>", "not the elements"),
        (f"%y = stablehlo.abs %x {{a = {'[' * 200}", "100 levels"),
    ],
)
def test_what_is_outside_is_refused_by_name_and_line(body, message):
    with pytest.raises(tp.TinyTRTError, match=message) as caught:
        tp.from_stablehlo(unary(body))
    assert "line 2" in str(caught.value) and isinstance(caught.value, ValueError)


@pytest.mark.parametrize("given", [b"ML\xefR\x01", "ML\xefR\x01"])
def test_bytecode_is_refused(given):
    with pytest.raises(tp.TinyTRTError, match="bytecode"):
        tp.from_stablehlo(given)


def chain(depth, calls):
    """Each function calls the next that many times."""
    text = unary("%y = stablehlo.negate %x : tensor<4xf32>").replace("main", f"f{depth}")
    for level in range(depth):
        body = "\n".join(f"%{name} = call @f{level + 1}(%x) {SAME}" for name in "yz"[:calls])
        text += unary(body).replace("main", f"f{level}" if level else "main")
    return text


def test_calls_nest_to_any_depth_but_may_not_multiply_without_end():
    assert tp.from_stablehlo(chain(3000, 1))(np.ones(4, "f")).tolist() == [-1] * 4
    with pytest.raises(tp.TinyTRTError, match="2,000,000 ops"):
        tp.from_stablehlo(chain(60, 2))


def test_arguments_are_checked():
    function = tp.from_stablehlo(MIXED)
    with pytest.raises(tp.TinyTRTError, match=r"arg1 of @main must be tensor<2x1xi32>"):
        function(MIXED_INPUTS[0], np.zeros((3, 1), "i"))
    with pytest.raises(tp.TinyTRTError, match="missing a required argument: 'arg1'"):
        function(MIXED_INPUTS[0])


def test_module_parse_reads_real_stablehlo():
    module = ir.Module.parse(MIXED.replace("%w =", "%no = stablehlo.abs %x : tensor<3x4xf32> %w ="))
    assert "stablehlo.abs" in str(module)
    ir.PassManager.parse("any(default-pipeline)").run(module)
    assert "kernel.launch" in str(module) and str(ir.Module.parse(str(module))) == str(module)


@pytest.mark.parametrize("text", [MIXED, SCATTER], ids=["mixed", "scatter"])
def test_damaged_text_imports_or_raises_our_error(text, mutations):
    refused = 0
    for damaged in damage(text, mutations):
        try:
            tp.from_stablehlo(damaged)
        except tp.TinyTRTError:
            refused += 1
    assert mutations // 2 < refused < mutations
