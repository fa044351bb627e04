"""An installed copy works from outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SNIPPET = """
import tinytrt as tp

def func(x):
    return x[:2]

fast_func = tp.compile(func, args=[tp.InputInfo((2,), dtype=tp.float32)])
print(fast_func(tp.Tensor([1.0, 2.0])).tolist(), tp.__file__)
"""


def pip(*arguments):
    command = [
        sys.executable,
        "-m",
        "pip",
        *map(str, arguments),
        "--no-deps",
        "--no-build-isolation",
    ]
    subprocess.run([*command, "--quiet"], check=True)


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_an_installed_copy_runs_the_no_op_slice(route, tmp_path):
    pytest.importorskip("setuptools", "70.1")
    pytest.importorskip("pip")
    if route == "git":
        if not (ROOT / ".git").exists():
            pytest.skip("this is not a git checkout")
        package = f"git+{ROOT.as_uri()}"
    else:
        source = tmp_path / "source"
        shutil.copytree(ROOT / "tinytrt", source / "tinytrt")
        for name in ("pyproject.toml", "README.md"):
            shutil.copy(ROOT / name, source)
        pip("wheel", source, "--wheel-dir", tmp_path)
        (package,) = tmp_path.glob("*.whl")
    pip("install", package, "--target", tmp_path / "site")
    env = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
    output = subprocess.check_output(
        [sys.executable, "-c", SNIPPET], cwd=tmp_path, env=env, text=True
    )
    assert output.startswith(f"[1.0, 2.0] {tmp_path / 'site'}")
