"""An installed copy works from outside the checkout."""

import os
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tinytrt.runtime import extras

ROOT = Path(__file__).parent.parent
SNIPPET = """
import tinytrt as tp

def func(x):
    return x[:2]

fast_func = tp.compile(func, args=[tp.InputInfo((2,), dtype=tp.float32)])
print(fast_func(tp.Tensor([1.0, 2.0])).tolist(), tp.__file__)
"""
WITHOUT_ONNX = """
import sys, tinytrt as tp
sys.modules["onnx"] = None
try:
    tp.from_onnx("model.onnx")
except tp.TinyTRTError as error:
    print(str(error).rpartition("hint: ")[2])
"""


def pip(*arguments):
    options = ["--no-deps", "--no-build-isolation", "--quiet"]
    subprocess.run([sys.executable, "-m", "pip", *map(str, arguments), *options], check=True)


class Installed:
    def __init__(self, route, folder):
        self.route, self.folder, self.site = route, folder, folder / "site"
        if route == "git":
            if not (ROOT / ".git").exists():
                pytest.skip("this is not a git checkout")
            self.origin = f"git+{ROOT.as_uri()}"
        else:
            source = folder / "source"
            shutil.copytree(ROOT / "tinytrt", source / "tinytrt")
            for name in ("pyproject.toml", "README.md"):
                shutil.copy(ROOT / name, source)
            pip("wheel", source, "--wheel-dir", folder / "it's here")
            (self.origin,) = folder.glob("*/*.whl")
        pip("install", self.origin, "--target", self.site)

    def python(self, *arguments):
        settings = os.environ | {"PYTHONPATH": str(self.site)}
        command = [sys.executable, *arguments]
        done = subprocess.run(
            command, cwd=self.folder, env=settings, capture_output=True, text=True
        )
        assert (done.returncode, done.stderr) == (0, ""), done.stdout
        return done.stdout


@pytest.fixture(scope="module", params=["wheel", "git"])
def installed(request, tmp_path_factory):
    pytest.importorskip("setuptools", "70.1")
    pytest.importorskip("pip")
    return Installed(request.param, tmp_path_factory.mktemp(request.param))


only_the_wheel = pytest.mark.parametrize("installed", ["wheel"], indirect=True)


def test_an_installed_copy_runs_the_no_op_slice_and_says_nothing_else(installed):
    home = installed.site / "tinytrt" / "__init__.py"
    assert installed.python("-c", SNIPPET) == f"[1.0, 2.0] {home}\n"
    assert "passed" in installed.python(installed.site / "bin" / "tinytrt", "doctor")


def test_a_missing_extra_names_where_the_copy_came_from(installed):
    *command, requirement = shlex.split(installed.python("-c", WITHOUT_ONNX))
    assert command == ["pip", "install"]
    if installed.route == "git":
        assert requirement.startswith(f"tinytrt[onnx] @ {installed.origin}@")
    else:
        assert requirement == f"{installed.origin}[onnx]"


def test_in_a_checkout_a_missing_extra_names_the_checkout():
    assert shlex.split(extras.install_command("ray"))[-1] == f"{ROOT}[ray]"


@only_the_wheel
def test_the_wheel_has_every_file(installed):
    def files(root):
        found = (path for path in (root / "tinytrt").rglob("*.*") if path.suffix != ".pyc")
        return {path.relative_to(root) for path in found}

    assert files(installed.site) == files(ROOT)


@only_the_wheel
def test_a_users_type_checker_sees_useful_types(installed):
    pytest.importorskip("mypy")
    program = shutil.copy(ROOT / "tests" / "data" / "typed_program.py", installed.folder)
    assert installed.python("-m", "mypy", "--strict", program).startswith("Success")


def test_importing_loads_nothing_that_can_wait():
    code = "import sys, tinytrt; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    waiting = ("cupy", "jinja2", "llvmlite", "matplotlib", "onnx", "pyg", "tinytrt.formats")
    waiting += ("safetensors", "tinytrt.executable.", "tinytrt.tools")
    waiting += ("IPython", "jax", "ray", "tokenizers", "torch", "transformers")
    assert [name for name in loaded if name.startswith(waiting)] == []


def test_what_loads_later_defines_no_op_that_a_saved_file_could_need():
    code = (
        "import tinytrt as tp; from tinytrt.ir.core import registry; known = set(registry)\n"
        "[getattr(tp, name) for name in tp.__all__]; print(*registry.keys() - known)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split() == []


def test_the_doctor_knows_what_each_extra_needs():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for extra, packages in extras.PACKAGES.items():
        requirements = declared["optional-dependencies"][extra]
        assert len(packages) == len(requirements)
        assert all(map(str.startswith, requirements, packages))
