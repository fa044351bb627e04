"""End-to-end tests take the `device` fixture, and run once on each device that is chosen."""

import collections
import itertools
import math
import os
import random
import signal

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
    parser.addoption("--all-ops", action="store_true", help="run every sweep whole")
    parser.addoption("--mutations", type=int, default=1000, help="inputs for each parser's fuzzer")
    parser.addoption("--sample", type=int, help="run only this many tests of each file")
    parser.addoption("--sample-seed", type=int, default=0, help="chooses those tests")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    rng, before = random.Random(config.getoption("sample_seed")), list(items)
    if not config.getoption("all_ops") and not config.getoption("keyword"):
        items[:] = _without_most_of_each_sweep(items, config.getoption("sample_seed"))
    if (count := config.getoption("sample")) is not None:
        files = [list(tests) for _, tests in itertools.groupby(items, lambda item: item.path)]
        chosen = {test for tests in files for test in rng.sample(tests, min(count, len(tests)))}
        items[:] = [item for item in items if item in chosen]
    config.hook.pytest_deselected(items=list(set(before).difference(items)))


def _without_most_of_each_sweep(items, seed):
    """A test marked `sweep(cases, simulated=...)` keeps a seeded sample for each device."""
    sweeps = collections.defaultdict(list)
    for item in items:
        if mark := item.get_closest_marker("sweep"):
            device = item.callspec.params.get("device") if hasattr(item, "callspec") else None
            count = mark.kwargs.get(device, mark.args[0] if mark.args else math.inf)
            sweeps[f"{item.path.name} {item.originalname} {device}", count].append(item)
    dropped = set()
    for (name, count), cases in sweeps.items():
        dropped.update(random.Random(f"{seed} {name}").sample(cases, max(len(cases) - count, 0)))
    return [item for item in items if item not in dropped]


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
def ctrl_c():
    """SIGINT raises KeyboardInterrupt, even in a background job, which starts out ignoring it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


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
