"""A GPU that cannot be used gives one warning and the CPU, or an error if it was named."""

import functools
import os
import re
import shutil
import subprocess
import sys
import warnings

import pytest

import tinytrt as tp
from tinytrt.backends.cuda.codegen.nvrtc import compile_cubin
from tinytrt.runtime import devices, extras, gpu, requirements

KERNEL = 'extern "C" __global__ void fill(float* x) { *x = 1; }'


@pytest.fixture
def cupy(simulation, monkeypatch):
    """The stand-in for CuPy, in a process that has a CUDA 13 driver and has not used it yet."""
    monkeypatch.delenv("TINYTRT_DEVICE")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpu, "has_driver", lambda: True)
    monkeypatch.setattr(extras, "driver_version", lambda: 13000)
    monkeypatch.setattr(extras, "_is_installed", "cupy-cuda13x".__eq__)
    for module, name in [(devices, "_choose"), (requirements, "check")]:
        monkeypatch.setattr(module, name, functools.cache(getattr(module, name).__wrapped__))
    cupy = gpu.import_cupy()
    monkeypatch.setattr(cupy.cuda.nvrtc, "getVersion", lambda: (13, 0))
    monkeypatch.setattr(cupy.cuda.nvrtc, "getSupportedArchs", lambda: (75, 80, 86, 89, 90))
    return cupy


def failing(error):
    def fail(*_):
        raise error

    return fail


def assert_refused(reason):
    with pytest.warns(UserWarning, match=f"(?s)runs on the CPU.*{reason}") as caught:
        results = [(tp.ones((1,)) + n).eval() for n in (1, 2)]
    assert len(caught) == 1
    assert [(x.device.kind, x.item()) for x in results] == [("cpu", 2), ("cpu", 3)]
    with pytest.raises(tp.TinyTRTError, match=f"(?s){reason}"):
        tp.compile(tp.relu, args=[tp.InputInfo((1,), tp.float32)], device="gpu")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TINYTRT_DEVICE", "gpu")
        with pytest.raises(tp.TinyTRTError, match=f"(?s){reason}"):
            tp.ones((1,)).eval()


@pytest.mark.parametrize(
    ("version", "reason"),
    [
        (11080, "CUDA 11.8 at most.*update the driver to 525"),
        (12020, r"CUDA 12.2 at most.*for CUDA 13.*uninstall --yes cupy-cuda13x && .*\[cuda12\]"),
    ],
)
def test_an_old_driver(version, reason, cupy, monkeypatch):
    monkeypatch.setattr(extras, "driver_version", lambda: version)
    assert_refused(reason)


@pytest.mark.parametrize(
    ("architecture", "reason"),
    [("sm_61", "is sm_61.*Volta"), ("sm_70", r"too old for NVRTC 13.0.*\[cuda12\]")],
)
def test_an_old_gpu(architecture, reason, cupy, monkeypatch):
    monkeypatch.setattr(gpu.gpu(0), "architecture", architecture)
    assert_refused(reason)


@pytest.mark.parametrize(("driver", "extra"), [(13000, "cuda"), (12040, "cuda12")])
def test_no_cupy(driver, extra, cupy, monkeypatch):
    monkeypatch.setattr(extras, "driver_version", lambda: driver)
    monkeypatch.setattr(extras, "_is_installed", lambda _: False)
    monkeypatch.setitem(sys.modules, "cupy", None)
    assert_refused(rf"needs CuPy.*hint: pip install .*\[{extra}\]")


def test_a_broken_cupy(cupy, monkeypatch):
    monkeypatch.delattr(cupy, "cuda")
    assert_refused("did not start on gpu:0: AttributeError")


@pytest.mark.parametrize(
    ("installed", "extra"), [("cupy-cuda13x", "cuda"), ("cupy-cuda12x", "cuda12")]
)
def test_no_nvrtc(installed, extra, cupy, monkeypatch):
    monkeypatch.setattr(extras, "_is_installed", installed.__eq__)
    monkeypatch.setattr(cupy.cuda.nvrtc, "getVersion", failing(RuntimeError("no libnvrtc.so")))
    assert_refused(rf"NVRTC did not load: no libnvrtc.so.*hint: pip install .*\[{extra}\]")


def test_a_driver_with_no_gpu(cupy, monkeypatch):
    runtime = cupy.cuda.runtime
    monkeypatch.setattr(gpu, "gpu", gpu.Gpu)
    monkeypatch.setattr(runtime, "getDeviceCount", failing(runtime.CUDARuntimeError(100)))
    assert_refused("no GPU to use.*cudaErrorNoDevice")


def test_a_gpu_that_another_process_has_taken(cupy, monkeypatch):
    monkeypatch.setattr(gpu, "gpu", failing(cupy.cuda.runtime.CUDARuntimeError(46)))
    assert_refused("did not start.*cudaErrorDevicesUnavailable")


@pytest.mark.parametrize("visible", ["", "-1"])
def test_hiding_the_gpus_needs_no_warning(visible, cupy, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with warnings.catch_warnings(action="error"):
        assert tp.ones((1,)).eval().device.kind == "cpu"


def test_the_real_cupy_on_a_stub_of_an_old_driver(tmp_path):
    if pytest.importorskip("cupy").cuda.nvrtc.getVersion() < (13, 0) or not shutil.which("g++"):
        pytest.skip("this needs CuPy for CUDA 13, and g++")
    stub = b'extern "C" int cuDriverGetVersion(int* version) { *version = 12040; return 0; }'
    build = ["g++", "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(build, input=stub, check=True)
    ignored = ("TINYTRT_DEVICE", "CUDA_VISIBLE_DEVICES")
    settings = {name: value for name, value in os.environ.items() if name not in ignored}
    code = "import tinytrt as tp; print(tp.Stream(), tp.Stream())"
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=settings | {"LD_LIBRARY_PATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert done.stdout.count("cpu") == 2
    assert len(re.findall(r"(?s)CUDA 12.4 at most.*?\[cuda12\]", done.stderr)) == 1, done.stderr


def test_a_gpu_newer_than_nvrtc_gets_ptx():
    newest = max(pytest.importorskip("cupy").cuda.nvrtc.getSupportedArchs())
    ptx = compile_cubin(KERNEL, f"sm_{newest + 10}")
    assert f".target sm_{newest}\n".encode() in ptx and ptx.endswith(b"\n\0")
    assert compile_cubin(KERNEL, f"sm_{newest}").startswith(b"\x7fELF")


def test_the_ptx_runs(cupy, monkeypatch):
    monkeypatch.setattr(cupy.cuda.nvrtc, "getSupportedArchs", lambda: (75, 80, 86, 89))
    monkeypatch.setattr(cupy.cuda.nvrtc, "getCUBIN", failing(AssertionError("it got a cubin")))
    fast = tp.compile(lambda x: x * 3 + 0.25, args=[tp.InputInfo((2,), tp.float32)])
    assert fast.device.kind == "gpu" and fast(tp.Tensor([1.0, 2.0])).tolist() == [3.25, 6.25]
