"""The notebooks run from top to bottom in a real Jupyter kernel. Their own asserts check values."""

import re
from pathlib import Path

import pytest

nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
for package in ("ipykernel", "jinja2", "matplotlib", "pygments", "pygraphviz"):
    pytest.importorskip(package)

ROOT = Path(__file__).parent.parent
FOLDER = ROOT / "notebooks"


@pytest.fixture
def outputs_of(monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))

    def run(notebook):
        where = {"metadata": {"path": str(FOLDER)}}
        try:
            nbclient.NotebookClient(notebook, timeout=600, resources=where).execute()
        except nbclient.exceptions.CellExecutionError as error:
            if (
                error.ename in ("DownloadError", "ModuleNotFoundError")
                and "tinytrt" not in error.evalue
            ):
                pytest.skip(error.evalue)
            raise
        return [output for cell in notebook.cells for output in cell.get("outputs", [])]

    return run


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
def test_the_notebook_runs_without_a_warning(path, outputs_of):
    if "from_onnx" in path.read_text():
        pytest.importorskip("onnx")
    outputs = outputs_of(nbformat.read(path, as_version=4))
    assert outputs and not [each.text for each in outputs if each.get("name") == "stderr"]
    for shown in (each.data for each in outputs if "data" in each):
        if re.match(r"Executable\(|Lowered\(|.* µs in kernels", shown["text/plain"]):
            assert "<svg" in shown["text/html"]
    errors = [each.ename for each in outputs if each.output_type == "error"]
    assert errors == ["ShapeError"] * path.read_text().count("raises-exception")


def test_errors_and_progress_in_a_cell(outputs_of):
    cells = [
        "import tinytrt as tp\ndef product(x):\n    return tp.exp(x @ x)",
        "tp.compile(product, args=[tp.InputInfo((2, 3), tp.float32)])",
        "import time\nfrom tinytrt.runtime import progress\nprogress.DELAY = 0\n"
        "tp.compile(lambda x: time.sleep(0.1) or x, args=[tp.InputInfo((2,), tp.float32)]);",
    ]
    tags = {"tags": ["raises-exception"]}
    notebook = nbformat.v4.new_notebook()
    notebook.cells = [nbformat.v4.new_code_cell(cell, metadata=tags) for cell in cells]
    error, *streams = outputs_of(notebook)
    assert "  In[1]:3 | return tp.exp(x @ x)\n          |               ^^^^^\n" in error.evalue
    assert "tinytrt/" not in "".join(error.traceback)
    assert {each.name for each in streams} == {"stdout"}
    assert "Compiling" in "".join(each.text for each in streams)
