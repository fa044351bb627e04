"""The examples in docstrings, the manual and the notebooks run."""

import doctest
import json
import re
from pathlib import Path

import numpy as np
import pytest

import tinytrt as tp
from docs import reference

ROOT = Path(__file__).parent.parent
NAMES = ("compiling", "cuda", "modules", "numerics", "deploying", "guarantees", "ir")
PAGES = [
    ROOT / "README.md",
    *(ROOT / "docs" / f"{name}.md" for name in NAMES),
]


@pytest.mark.parametrize("name", reference.documented())
def test_each_public_name_has_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for package in re.findall(r">>> import (\w+)", getattr(tp, name).__doc__):
        pytest.importorskip(package)
    tests = doctest.DocTestFinder().find(getattr(tp, name), name, globs={"tp": tp, "np": np})
    results = [doctest.DocTestRunner().run(test) for test in tests]
    assert sum(each.attempted for each in results) and not any(each.failed for each in results)


def test_the_reference_is_up_to_date():
    assert reference.PAGE.read_text() == reference.page(), "run `make reference`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_manuals_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text())
    assert blocks
    exec("\n".join(blocks), {})


@pytest.mark.parametrize("notebook", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda p: p.name)
def test_the_notebook_runs(notebook):
    cells = [
        cell for cell in json.loads(notebook.read_text())["cells"] if cell["cell_type"] == "code"
    ]
    assert cells
    exec("\n".join("".join(cell["source"]) for cell in cells), {})
