"""The examples of `tinytrt.ir` and of its two pages run."""

import doctest
import re
from pathlib import Path

import pytest

import tinytrt as tp


@pytest.mark.parametrize("name", tp.ir.__all__)
def test_each_public_name_has_an_example_that_runs(name):
    (test,) = [t for t in doctest.DocTestFinder().find(getattr(tp.ir, name), name) if t.examples]
    test.globs["tp"] = tp
    assert not doctest.DocTestRunner().run(test).failed


@pytest.mark.parametrize("name", ["ir", "stablehlo"])
def test_the_manuals_code_runs(name):
    text = (Path(__file__).parents[2] / "docs" / f"{name}.md").read_text()
    code = "\n".join(re.findall(r"(?ms)^```python\n(.*?)^```", text))
    if "import jax" in code:
        pytest.importorskip("jax")
    assert "assert" in code
    exec(code, {})
