"""End-to-end tests take the `device` fixture, and run once on each device that is chosen."""

import itertools
import os
import random

import pytest

from tests import simulator
from tinytrt.backends.cpu.target import host
from tinytrt.ir.errors import DeviceError
from tinytrt.runtime import gpu


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        action="append",
        choices=["cpu", "simulated", "gpu"],
        help="default: the CPU, and a GPU if there is a driver, else simulated CUDA",
    )
    parser.addoption("--all-ops", action="store_true", help="run the whole matrix of ops and types")
    parser.addoption("--mutations", type=int, default=1000, help="inputs for each parser's fuzzer")
    parser.addoption("--sample", type=int, help="run only this many tests of each file")
    parser.addoption("--sample-seed", type=int, default=0, help="chooses those tests")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if (count := config.getoption("sample")) is not None:
        rng = random.Random(config.getoption("sample_seed"))
        files = [list(tests) for _, tests in itertools.groupby(items, lambda item: item.path)]
        chosen = {test for tests in files for test in rng.sample(tests, min(count, len(tests)))}
        config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
        items[:] = [item for item in items if item in chosen]


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        default = ["cpu", "gpu" if gpu.has_driver() else "simulated"]
        metafunc.parametrize(
            "device", metafunc.config.getoption("device") or default, indirect=True
        )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skips a test that needs float16, on an x86 processor that is too old for it."""
    try:
        return (yield)
    except DeviceError as error:
        if "F16C" in str(error) and not host().machine.has("f16c"):
            pytest.skip("this processor lacks F16C")
        raise


@pytest.fixture(scope="session", autouse=True)
def environment(tmp_path_factory):
    os.environ["TINYTRT_CACHE_DIR"] = str(tmp_path_factory.mktemp("kernels"))
    os.environ["TINYTRT_VERIFY"] = "1"
    os.environ["TINYTRT_TUNE"] = "0"
    os.environ["TINYTRT_DEVICE"] = "cpu"


@pytest.fixture
def mutations(request):
    return request.config.getoption("mutations")


@pytest.fixture
def simulation():
    """The CuPy stand-in, with its counts of compiles and launches."""
    if reason := simulator.missing():
        pytest.skip(reason)
    if gpu.has_driver():
        pytest.skip("the stand-in and a real GPU cannot share a process")
    with simulator.installed() as installed:
        yield installed


@pytest.fixture
def device(request, monkeypatch):
    """Makes the device the default one, and gives its name."""
    if request.param == "simulated":
        request.getfixturevalue("simulation")
    name = "cpu" if request.param == "cpu" else "gpu"
    monkeypatch.setenv("TINYTRT_DEVICE", name)
    return name
