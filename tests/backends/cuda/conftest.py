import pytest

from tinytrt.runtime import gpu


@pytest.fixture
def cuda(request, monkeypatch):
    """Makes a GPU the default device: a real one, or else the simulation, which it then gives."""
    monkeypatch.setenv("TINYTRT_DEVICE", "gpu")
    return None if gpu.has_driver() else request.getfixturevalue("simulation")
