"""The examples in docstrings and in the manual run, and the manual builds as a site."""

import doctest
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tinytrt as tp
from docs import reference
from tests import manual

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# The manual's model.onnx is MiniLM. This has its inputs and its output, and needs no download.
STAND_IN = """
<ir_version: 10, opset_import: ["" : 21]>
encoder (
    int64[batch_size, sequence_length] input_ids,
    int64[batch_size, sequence_length] attention_mask,
    int64[batch_size, sequence_length] token_type_ids
) => (float[batch_size, sequence_length, 2] last_hidden_state)
<float[3, 2] table = {1, 2, 3, 4, 5, 6}, float[2, 2] mix = {1, 2, 3, 4}, int64 three = {3}>
{
    total = Sum(input_ids, attention_mask, token_type_ids)
    index = Mod(total, three)
    rows = Gather(table, index)
    last_hidden_state = MatMul(rows, mix)
}
"""


def skip_if_a_package_is_missing(errors):
    """CI has them all, so there it is a mistake in the example."""
    if (missing := re.search(r"No module named '\w+'", errors)) and not os.environ.get("CI"):
        pytest.skip(missing[0])


@pytest.mark.parametrize("name", reference.documented())
def test_each_public_name_has_an_example_that_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tests = doctest.DocTestFinder().find(getattr(tp, name), name, globs={"tp": tp, "np": np})
    failures = []
    results = [doctest.DocTestRunner().run(test, out=failures.append) for test in tests]
    skip_if_a_package_is_missing("".join(failures))
    assert sum(each.attempted for each in results) and not failures, "".join(failures)


def test_the_reference_is_up_to_date():
    for path, text in reference.generated().items():
        assert path.read_text() == text, "run `make reference`"


@pytest.mark.parametrize("page", [p for p in PAGES if any(manual.steps(p))], ids=lambda p: p.name)
def test_the_manuals_code_runs(page, tmp_path):
    code = "\n".join(code for _, code in manual.steps(page))
    if "model.onnx" in code:
        onnx = pytest.importorskip("onnx")
        onnx.save(onnx.parser.parse_model(STAND_IN), tmp_path / "model.onnx")
    text = tp.to_stablehlo(tp.gelu, args=[tp.InputInfo((4,), tp.float32)])
    (tmp_path / "model.mlir").write_text(text)
    command = [sys.executable, "-m", "tests.manual", page]
    settings = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run(command, cwd=tmp_path, env=settings, capture_output=True, text=True)
    skip_if_a_package_is_missing(done.stderr)
    assert done.returncode == 0, done.stderr


def test_the_readme_lists_every_page_and_its_links_lead_somewhere():
    links = {ROOT / link for link in re.findall(r"\]\(([^):#]+)[)#]", PAGES[0].read_text())}
    assert links >= set(PAGES[1:]) and all(link.exists() for link in links)


def test_the_site_builds_with_no_broken_link(tmp_path):
    pytest.importorskip("material")
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path]
    subprocess.run(command, cwd=ROOT, check=True)
    assert {page.stem for page in PAGES[1:]} <= {page.stem for page in tmp_path.glob("*.html")}
    assert (tmp_path / "examples" / "corpus.py").exists()
