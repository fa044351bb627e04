import importlib
import sys

import pytest

from tinytrt.backends.cuda.runtime import cudnn
from tinytrt.runtime import gpu


@pytest.fixture
def cuda(request, monkeypatch):
    """Makes a GPU the default device: a real one, or else the simulation, which it then gives."""
    monkeypatch.setenv("TINYTRT_DEVICE", "gpu")
    return None if gpu.has_driver() else request.getfixturevalue("simulation")


@pytest.fixture
def simulated_cudnn(simulation, cuda, monkeypatch):
    monkeypatch.setitem(sys.modules, "cudnn", importlib.import_module("tests.simulator.fake_cudnn"))
    cudnn.library.cache_clear()
    yield
    cudnn.library.cache_clear()
