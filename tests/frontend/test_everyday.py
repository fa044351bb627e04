"""One-line expressions, as NumPy's and PyTorch's tutorials have them, give those libraries' values.

In `expressions/`, `tp` is the library under test; `np` and `torch` are always the real ones. Where
tinytrt differs on purpose, a comment has what to write instead.
"""

import types
from pathlib import Path

import numpy as np
import pytest

import tinytrt as tp
from tests.support import normal

VARIABLES = {
    "x": normal(3, 4),
    "y": normal(3, 4, seed=1),
    "p": abs(normal(3, 4, seed=2)) + 0.5,
    "v": normal(4),
    "w": normal(4, seed=1),
    "cube": normal(2, 3, 4),
    "n": np.array([[3, 1, 4, 1], [5, 9, 2, 6], [5, 3, 5, 8]], np.int32),
    "i": np.array([2, 0, 1], np.int64),
}
LINES = [
    (path.stem, *line.split("  # "))
    for path in sorted(Path(__file__).with_name("expressions").glob("*.txt"))
    for line in path.read_text().splitlines()
]
MANUAL = Path(__file__).parents[2] / "docs" / "migrating.md"


def theirs(library, expression):
    module = tested = pytest.importorskip(library)
    variables = {name: module.asarray(array.copy()) for name, array in VARIABLES.items()}
    if library == "torch":
        tested = types.SimpleNamespace(**vars(module.nn.functional) | vars(module))
    with np.errstate(all="ignore"):
        return eval(expression, variables | {"np": np, library: module, "tp": tested})


def ours(library, expression):
    variables = {name: tp.Tensor(array.copy()) for name, array in VARIABLES.items()}
    return eval(expression, variables | {"np": np, library: pytest.importorskip(library), "tp": tp})


def assert_same(got, wanted):
    """The same structure, shapes and values. Types may differ in width, but not in kind."""
    if isinstance(wanted, list | tuple):
        assert isinstance(got, list | tuple) and len(got) == len(wanted)
        for pair in zip(got, wanted, strict=True):
            assert_same(*pair)
    elif isinstance(wanted, str):
        assert got == wanted
    else:
        got, wanted = np.asarray(got), np.asarray(wanted)
        assert (got.shape, got.dtype.kind) == (wanted.shape, wanted.dtype.kind)
        np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("library", "expression"), [line for line in LINES if len(line) == 2])
@pytest.mark.sweep(40)
def test_an_expression_gives_the_librarys_value(library, expression):
    assert_same(ours(library, expression), theirs(library, expression))


@pytest.mark.parametrize(("library", "expression", "instead"), [x for x in LINES if len(x) == 3])
@pytest.mark.sweep(8)
def test_an_exception_says_what_to_write_or_is_in_the_manual(library, expression, instead):
    wanted = theirs(library, expression)
    assert_same(ours(library, instead), wanted)
    try:
        got = ours(library, expression)
    except tp.TinyTRTError as error:
        assert "hint: " in str(error)
    else:
        assert f"`{expression}`" in MANUAL.read_text()
        with pytest.raises(AssertionError):
            assert_same(got, wanted)
