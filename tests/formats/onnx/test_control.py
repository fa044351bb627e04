"""Branches, loops and sequences, against ONNX Runtime."""

import numpy as np
import pytest

import tinytrt as tp
from tests.formats.onnx import random_graphs
from tests.formats.onnx.judge import assert_agrees, expected, normal, onnx, parse
from tests.formats.onnx.test_sizes import check, ints

CONSTANTS = """<int64 zero = {0}, int64 one = {1}, int64 two = {2}, int64[1] first = {0},
    int64[1] second = {1}, int64[1] last = {-1}, float half = {0.5}, float most = {40},
    bool yes = {1}>"""
YES, NO = np.array(True), np.array(False)


def branches(then, otherwise):
    """Each makes `r`."""
    return f"<then_branch = a () => (r) {{ {then} }}, else_branch = b () => (r) {{ {otherwise} }}>"


def compiled(graph, **bounds):
    model = tp.from_onnx(parse(graph))
    return tp.compile(model, args=model.input_infos(**bounds))


def test_a_branch_on_data_may_change_a_size(device):
    choice = branches("r = Concat<axis = 0>(x, past)", "r = Mul(x, half)")
    graph = f"(float[n] x, float[m] past, bool[1] c) => (y) {CONSTANTS} {{ y = If(c) {choice} }}"
    cases = [[normal(2), normal(3), flag[None]] for flag in (YES, NO)]
    check(graph, cases, n=(1, 2, 4), m=(0, 2, 4))


def test_a_branch_that_cannot_be_traced_raises_only_if_it_is_taken():
    choice = branches("r = Neg(x)", "r = Squeeze(x, first)")
    graph = f"(float[3] x, bool c) => (y) {CONSTANTS} {{ y = If(c) {choice} }}"
    model, x = tp.from_onnx(parse(graph)), normal(3)
    info, flag = model.input_infos()
    assert tp.compile(model, args=[info, YES])(x).tolist() == model(x, YES).tolist() == list(-x)
    fast = tp.compile(model, args=[info, flag])
    assert fast(x, YES).tolist() == list(-x)
    with pytest.raises(tp.TinyTRTError, match="the way that fails .squeeze .* Squeeze node"):
        fast(x, NO)


SQUEEZE_IF_ONE = "s = Shape(x)  m = Gather(s, last)  c = Equal(m, one)  t = If(c) " + branches(
    "r = Squeeze(x, last)", "r = Identity(x)"
)


SQUEEZES = {
    "Squeeze": "t = Squeeze(x)",
    "If": SQUEEZE_IF_ONE,
    "in a known branch": "t = If(yes) " + branches("r = Squeeze(x)", "r = Neg(x)"),
}


@pytest.mark.parametrize("squeeze", SQUEEZES)
def test_a_rank_may_depend_on_sizes_until_it_is_one_again(squeeze):
    graph = f"""(float[n, 3, m] x) => (y) {CONSTANTS} {{ {SQUEEZES[squeeze]}
        u = Softmax(t)  shape = Shape(u)  rank = Size(shape)  f = Cast<to = 1>(rank)
        v = Mul(u, f)  w = Reshape(v, last)  y = Neg(w) }}"""
    cases = [[normal(n, 3, m)] for n in (1, 2) for m in (1, 4)]
    check(graph, cases, n=(1, 1, 4), m=(1, 2, 4))


def test_the_rank_of_an_output_cannot_change():
    fast = compiled("(float[n, 1, 3] x) => (y) { y = Squeeze(x) }", n=(1, 1, 4))
    assert fast(normal(2, 1, 3)).shape == (2, 3)
    with pytest.raises(tp.TinyTRTError, match="Squeeze node .* other than 1"):
        fast(normal(1, 1, 3))


def test_the_rank_that_later_nodes_need_is_the_one_that_is_compiled():
    graph = f"""(float[2, m] x) => (y) {CONSTANTS} {{ {SQUEEZE_IF_ONE}
        u = Unsqueeze(t, first)  y = Transpose<perm = [1, 0]>(u) }}"""
    check(graph, [[normal(2, 1)]], m=(1, 3, 4))
    with pytest.raises(tp.TinyTRTError, match="m is 2"):
        compiled(graph, m=(1, 3, 4))(normal(2, 2))


def loop(body, header="Loop(steps, yes, x)", results="y, ys", after=""):
    """The body makes `go`, `next` and `row` from `i` and `state`."""
    return f"""(float[n, 2] x, int64 steps) => ({results}) {CONSTANTS} {{
        y, ys = {header} <body = step (int64 i, bool c, state) => (bool go, next, row) {{
            {body} }}> {after} }}"""


ALWAYS = "go = Identity(c)"
UNTIL_LARGE = "sizes = Abs(next)  sum = ReduceSum<keepdims = 0>(sizes)  go = Less(sum, most)"
GROWS = "row = ReduceMean(state, first)  new = Add(row, x)  next = Concat<axis = 0>(state, new)"
LOOPS = {
    "counted": loop(f"{ALWAYS} f = Cast<to = 1>(i)  next = Add(state, f)  row = Mul(state, x)"),
    "stops": loop(f"next = Add(state, state)  row = Neg(state)  {UNTIL_LARGE}"),
    "while": loop(f"next = Add(state, state)  row = Neg(state) {UNTIL_LARGE}", 'Loop("", yes, x)'),
    "grows": loop(f"{ALWAYS} {GROWS}"),
    "grows and stops": loop(f"{GROWS} {UNTIL_LARGE}"),
    "doubles": loop(f"next = Concat<axis = 0>(state, state)  row = Shape(next)  {UNTIL_LARGE}"),
    "shrinks": loop(
        """order = ReduceMax<keepdims = 0>(state, second)  mean = ReduceMean(order)
        above = Greater(order, mean)  next = Compress<axis = 0>(state, above)  row = Size(next)
        go = Greater(row, two)"""
    ),
    "slices": loop(
        f"""{ALWAYS} next = Neg(state)  k = Mod(i, two)  start = Unsqueeze(k, first)
        end = Add(start, one)  row = Slice(state, start, end, second)"""
    ),
    "broadcasts": loop(
        f"{ALWAYS} next = Add(state, x)  row = Neg(next)", "Loop(steps, yes, half)", "z",
        "z = Reshape(y, last)",
    ),
    "nested": loop(
        f"""{ALWAYS} row = Size(state)  next = Loop(i, yes, state) <body = inner
        (int64 j, bool d, s) => (bool e, t) {{ e = Identity(d)  t = Concat<axis = 0>(s, x) }}>"""
    ),
}  # fmt: skip


@pytest.mark.sweep(4, simulated=1)
@pytest.mark.parametrize("name", LOOPS)
def test_loops(name, device):
    counts = [1, 5, 2**63 - 1] if "go = Identity" not in LOOPS[name] else [1, 2, 5]
    cases = [[normal(n, 2), *ints(steps)] for n in (2, 7) for steps in counts]
    check(LOOPS[name], cases, n=(1, 2, 8))


@pytest.mark.sweep(1, simulated=0)
@pytest.mark.parametrize("name", ["grows", "grows and stops", "stops", "slices"])
def test_loops_run_eagerly_and_from_a_file(name, device, tmp_path):
    proto, feeds = parse(LOOPS[name]), {"x": normal(3, 2), "steps": np.array(4)}
    assert_agrees(tp.from_onnx(proto), proto, feeds)
    compiled(LOOPS[name], n=(1, 2, 8)).save(tmp_path / "loop.ttrt")
    assert_agrees(tp.Executable.load(tmp_path / "loop.ttrt"), proto, feeds)


def test_a_counted_loop_reads_back_only_its_count_and_may_run_no_step():
    fast = compiled(LOOPS["grows"], n=(1, 2, 8))
    assert fast.lowered.ir("stablehlo").count("read_size") == 1
    for steps in ints(0, -3):
        y, ys = fast(normal(3, 2), steps)
        assert y.tolist() == normal(3, 2).tolist() and ys.shape == (0, 1, 2)


def test_a_step_counter_may_be_a_vector_and_a_state_a_constant():
    graph = f"""(float[n] x, int64[1] steps) => (y, same, ys) {CONSTANTS} {{
        y, same, ys = Loop(steps, yes, x, half) <body = step (int64[1] i, bool c, state, gain)
            => (c, next, kept, row) {{
            next = Mul(state, gain)  kept = Identity(gain)  row = Neg(i) }}> }}"""
    check(graph, [[normal(2), *ints([3])]], n=(1, 2, 4))


def test_a_state_may_change_only_once_another_has_grown():
    late = branches("r = Neg(sign)", "r = Identity(sign)")
    graph = f"""(float[1] x, int64 steps) => (y, z) {CONSTANTS} {{
        y, z = Loop(steps, yes, x, x) <body = step (int64 i, bool c, cache, sign) => (c, next, t) {{
            next = Concat<axis = 0>(cache, sign)  n = Size(cache)  long = Greater(n, two)
            t = If(long) {late} }}> }}"""
    check(graph, [[normal(1), *ints(5)]])


def test_outputs_of_different_shapes_cannot_be_stacked():
    fast = compiled(loop(f"{ALWAYS} next = Concat<axis = 0>(state, x)  row = Neg(next)"), n=2)
    with pytest.raises(tp.TinyTRTError, match="outputs of one shape at every step"):
        fast(normal(2, 2), *ints(2))


def test_scan_runs_along_any_axis_in_either_direction():
    graph = """(float[2] start, float[2, n] x, float[n, 2] z) => (y, ys, zs) {
        y, ys, zs = Scan(start, x, z) <num_scan_inputs = 2, scan_input_axes = [-1, 0],
            scan_input_directions = [1, 0], scan_output_axes = [1, 0],
            scan_output_directions = [0, 1], body = step (s, p, q) => (t, u, v) {
                u = Mul(s, p)  t = Add(u, q)  v = Add(t, start) }> }"""
    check(graph, [[normal(2), normal(2, n), normal(n, 2)] for n in (1, 5)], n=(0, 2, 8))


def collecting(item, join):
    """The body makes `more` from `i` and `items`."""
    return f"""(float[n, 3] x) => (y) {CONSTANTS} {{
        s = Shape(x)  n = Gather(s, zero)  empty = SequenceEmpty()
        all = Loop(n, yes, empty) <body = step (int64 i, bool c, seq(float[]) items)
            => (bool go, more) {{ {ALWAYS} row = Gather(x, i)  {item} }}>
        {join} }}"""


APPEND = "more = SequenceInsert(items, row)"
POSITIVE = "keep = Greater(row, half)  some = Compress(row, keep)"
SEQUENCES = {
    "stacked": collecting(APPEND, "y = ConcatFromSequence<axis = 1, new_axis = 1>(all)"),
    "ragged": collecting(
        f"{POSITIVE} more = SequenceInsert(items, some, zero)",
        "y = ConcatFromSequence<axis = 0>(all)",
    ),
    "some steps": collecting(
        "k = Mod(i, two)  even = Equal(k, zero)  more = If(even) "
        + branches("r = SequenceInsert(items, row)", "r = Identity(items)"),
        "rest = SequenceErase(all, zero)  k = SequenceLength(rest)  at = Sub(k, one)"
        " y = SequenceAt(rest, at)",
    ),
    "chunks": f"""(float[n, 3] x) => (y) {CONSTANTS} {{ pairs = SplitToSequence(x, two)
        sums = SequenceMap(pairs, x) <body = f
            (float[k, 3] p, float[n, 3] q) => (float[1, 3] r) {{ r = ReduceSum(p, first) }}>
        y = ConcatFromSequence<axis = 1>(sums) }}""",
    "split by data": f"""(float[n, 3] x) => (y) {CONSTANTS} {{ keep = Greater(x, half)
        flags = Cast<to = 7>(keep)  counts = ReduceSum<keepdims = 0>(flags, second)
        total = ReduceSum(counts)  r = Range(zero, total, one)  f = Cast<to = 1>(r)
        column = Flatten<axis = 2>(x)  table = Mul(column, f)
        parts = SplitToSequence<axis = 1>(table, counts)  rest = SequenceErase(parts, one)
        y = ConcatFromSequence<axis = 1>(rest) }}""",
    "unbound": f"""(float[n, 3] x) => (y) {CONSTANTS} {{
        rows = SplitToSequence<keepdims = 0>(x, one)  y = SequenceAt(rows, two) }}""",
    "split in ones": f"""(float[n, 3] x) => (y) {CONSTANTS} {{ s = Shape<end = 1>(x)
        ones = Expand(one, s)  rows = SplitToSequence(x, ones)  row = SequenceAt(rows, two)
        y = Add(row, x) }}""",
}


@pytest.mark.sweep(3, simulated=0)
@pytest.mark.parametrize("name", SEQUENCES)
def test_sequences_of_dynamic_length(name, device):
    check(SEQUENCES[name], [[normal(n, 3)] for n in (3, 6)], n=(1, 2, 8))


def test_a_sequence_is_a_list_to_the_caller():
    proto = parse(f"""(seq(float[k]) xs, float[n] x) => (seq(float[m]) ys, seq(float[m]) parts)
        {CONSTANTS} {{ ys = SequenceInsert(xs, x, one)  parts = SplitToSequence(x, two) }}""")
    model, xs, x = tp.from_onnx(proto), [normal(1), normal(2)], normal(3)
    infos = [tp.InputInfo(each.shape, tp.float32) for each in (*xs, x)]
    wanted = [[y.tolist() for y in each] for each in expected(proto, {"xs": xs, "x": x})]
    for run in (model, tp.compile(model, args=[infos[:2], infos[2]])):
        assert [[y.tolist() for y in each] for each in run(xs, x)] == wanted
    with pytest.raises(tp.TinyTRTError, match="'parts' is a sequence whose length is not known"):
        tp.compile(model, args=[infos[:2], tp.InputInfo(((1, 2, 8),), tp.float32)])


def test_nodes_may_come_in_any_order():
    proto = parse(
        LOOPS["counted"].replace("y, ys = ", "t = Neg(x)  y, ys = ").replace(", x)", ", t)")
    )
    wanted = onnx.ModelProto.FromString(proto.SerializeToString())
    for graph in (proto.graph.node[-1].attribute[0].g, proto.graph):
        graph.node.reverse()
    assert_agrees(tp.from_onnx(proto), wanted, {"x": normal(3, 2), "steps": np.array(2)})
    with pytest.raises(tp.TinyTRTError, match="before it is made"):
        tp.from_onnx(parse("(float x) => (y) { z = Neg(y)  y = Add(x, z) }"))


def test_all_that_cannot_be_traced_is_reported_at_once():
    graph = """(float[2] x, int64[1] at) => (y, z) {
        y = Unsqueeze(x, at)  t = ReduceSum(x, at)  z = Neg(t) }"""
    with pytest.raises(tp.TinyTRTError, match="(?s)Unsqueeze node.*ReduceSum node"):
        compiled(graph)


@pytest.mark.sweep(1, simulated=0)
@pytest.mark.parametrize("seed", range(16))
def test_random_graphs(seed, device):
    random_graphs.check(seed)
