"""The extras resolve beside the newest releases of the libraries that users have with them.

uv reads only the packages' metadata, so this downloads a few megabytes and installs nothing.
"""

import subprocess
import tomllib
from pathlib import Path

import pytest

uv = pytest.importorskip("uv")

PROJECT = Path(__file__).parent.parent / "pyproject.toml"
PEERS = ("jax", "onnxruntime", "torch", "transformers")
FOR_DEVELOPERS = {"docs", "test", "test-core"}


def resolve(requirements, *options):
    command = [uv.find_uv_bin(), "pip", "compile", "--no-header", "--no-annotate", "-", *options]
    return subprocess.run(command, input="\n".join(requirements), capture_output=True, text=True)


@pytest.fixture(scope="module")
def newest():
    alone = resolve(PEERS)
    if "Failed to fetch" in alone.stderr:
        pytest.skip("the package index cannot be reached")
    pins = [line for line in alone.stdout.split() if line.partition("==")[0] in PEERS]
    assert len(pins) == len(PEERS), alone.stderr
    return pins


@pytest.mark.parametrize("left_out", [{"cuda12"}, {"cuda", "cudnn"}], ids=["cuda", "cuda12"])
def test_the_users_extras_resolve_beside_the_newest_peers(newest, left_out):
    declared = tomllib.loads(PROJECT.read_text())["project"]["optional-dependencies"]
    extras = sorted(declared.keys() - FOR_DEVELOPERS - left_out)
    together = resolve(newest, PROJECT, *(f"--extra={name}" for name in extras))
    assert together.returncode == 0, together.stderr
    packages = {line.partition("==")[0] for line in together.stdout.split()}
    assert {*PEERS, "tokenizers", "ray"} <= packages
    assert len({"cupy-cuda12x", "cupy-cuda13x"} & packages) == 1
