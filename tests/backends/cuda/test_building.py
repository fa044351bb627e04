"""What is compiled, and when: shared kernels, batches on threads, and kernels behind libraries."""

import numpy as np
import pytest

import tinytrt as tp
from tests.backends.cuda.cases import F16, F32, Dim
from tinytrt.backends.cuda.runtime import loader
from tinytrt.ir.text.parser import parse
from tinytrt.ir.text.printer import to_text
from tinytrt.tools.selftest.case import Case
from tinytrt.tools.selftest.cases import SCHEDULES


def names(lowered):
    return [kernel.name for kernel in lowered.kernels]


def side_by_side(*cases):
    """Compiles the cases as one program, checks each one's values, and gives the program."""

    def function(*groups):
        return [case.function(*group) for case, group in zip(cases, groups, strict=True)]

    compiled = tp.compile(function, args=[case.infos() for case in cases])
    arrays = [case.arrays() for case in cases]
    for _ in range(2):  # The second call replays a graph.
        for case, given, got in zip(cases, arrays, compiled(*arrays), strict=True):
            assert case.error(got.numpy(), given) <= case.tolerance(got.dtype)
    return compiled.lowered


def scaled(factor, of, *shape):
    return Case(lambda x: x * factor + 3, lambda x: x * factor + 3, [(of, *shape)])


def product(*sizes):
    rows, depth, columns = sizes
    return Case(lambda x, y: x @ y, np.matmul, [(F16, rows, depth), (F16, depth, columns)])


def test_kernels_that_differ_in_numbers_and_sizes_are_one(cuda):
    floats = [
        scaled(-0.3, F32, 700),
        scaled(5.0, F32, 31, 33),
        scaled(7.0, F32, Dim("n", 999, 301)),
    ]
    wide = [scaled(1e-200, tp.float64, 300), scaled(-2.5, tp.float64, 301)]
    lowered = side_by_side(*floats, *wide)
    assert names(lowered) == ["pointwise_0"] * 3 + ["pointwise_3"] * 2
    assert lowered.source.count("__global__") == 2
    assert to_text(parse(text := lowered.ir("kernels"))) == text


def test_products_of_other_sizes_are_one_and_keep_their_asynchronous_copies(cuda):
    shapes = [(35, 328, 72), (70, 456, 104), (35, 331, 72)]
    lowered = side_by_side(*(product(*each) for each in shapes))
    assert names(lowered) == ["matmul_0", "matmul_0", "matmul_2"]  # The last is not aligned.
    assert "ptx_copy_async" in lowered.source.split("__global__")[1]


def test_equal_kernels_in_different_loops_are_one(cuda):
    def function(x, rows):
        x = tp.fori_loop(0, 3, lambda i, x: x * rows[i], x)
        return tp.fori_loop(0, 5, lambda i, x: x * rows[i], x)

    x, rows = (np.random.default_rng(0).normal(size=n).astype("f4") for n in (300, (5, 300)))
    compiled = tp.compile(function, args=[tp.InputInfo(each.shape, F32) for each in (x, rows)])
    assert len({name for name in names(compiled.lowered) if "pointwise" in name}) == 1
    np.testing.assert_allclose(compiled(x, rows).numpy(), x * rows[:3].prod(0) * rows.prod(0), 1e-5)


@pytest.mark.parametrize(
    "function",
    [lambda x, n: x // n, lambda x, n: tp.repeat(x, n, 0)],
    ids=["of elements", "of indices"],
)
def test_a_divisor_stays_a_constant(function):
    args = [tp.InputInfo((1001,), tp.int32)]
    found = tp.lower(lambda x: [function(x, n) for n in (3, 7)], args=args, target="cuda:sm_90")
    assert len(set(names(found))) == 2


def resized(case):
    """The same case, with other bounds for its dynamic sizes."""
    operands = [
        [Dim(f"{n.name}2", n.opt + 8, n.actual + 2) if isinstance(n, Dim) else n for n in operand]
        for operand in case.operands
    ]
    return Case(case.function, case.reference, operands)


DYNAMIC = {
    name: case
    for name, case in SCHEDULES.items()
    if resized(case).operands != [list(each) for each in case.operands]
}


@pytest.mark.parametrize("case", DYNAMIC.values(), ids=DYNAMIC)
@pytest.mark.sweep(2)
def test_every_schedule_is_right_beside_its_twin(case, cuda):
    side_by_side(case, resized(case))


def test_a_large_program_is_compiled_in_batches(simulation, cuda, monkeypatch):
    monkeypatch.setattr(loader, "cpu_count", lambda: 2)
    monkeypatch.setattr(loader, "_FEWEST_OPS", 1)
    side_by_side(scaled(1.25, F32, 5), scaled(3, tp.int32, 5), scaled(3, tp.int64, 5))
    assert simulation.compiles == 2


def test_the_kernel_behind_a_library_call_is_compiled_when_the_library_refuses(simulation, cuda):
    def function(x, y):
        return tp.cast(x, tp.int32) @ tp.cast(y, tp.int32).transpose(1, 0)

    columns = tp.NamedDimension("columns", 1, 4096, 4096)
    args = [tp.InputInfo((64, 80), tp.int8), tp.InputInfo((columns, 80), tp.int8)]
    compiled = tp.compile(function, args=args)
    x = np.random.default_rng(0).integers(-9, 9, (64, 80), np.int8)
    for count, compiles in [(8, 0), (7, 1), (7, 1), (5, 1)]:  # It takes only whole words.
        np.testing.assert_array_equal(compiled(x, x[:count]).numpy(), x @ x[:count].T.astype(int))
        assert simulation.compiles == compiles
