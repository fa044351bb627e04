"""Devices and their streams."""

from __future__ import annotations

import functools
import os
import re
import warnings
from typing import Any

from tinytrt.ir.errors import ArgumentError, DeviceError, entry_point
from tinytrt.runtime import gpu, requirements


class Device:
    """Where data lives and kernels run: `"cpu"`, `"gpu"` or `"gpu:1"`. Has `kind` and `index`.

    The default is the first GPU if there is one, else the CPU; `TINYTRT_DEVICE` overrides it.
    If that GPU cannot be used, a warning says why, and the default is the CPU. Naming it raises.
    PyTorch's devices and its name `"cuda"` work too.

    >>> tp.device("cpu").kind
    'cpu'
    """

    kind: str
    index: int

    @entry_point
    def __new__(cls, device: str | Device) -> Device:
        if isinstance(device, Device):
            return device
        match = re.fullmatch(r"cpu(?::0)?|(?:gpu|cuda)(?::([0-9]+))?", str(device))
        if not match:
            raise ArgumentError(f"A device is 'cpu', 'gpu' or 'gpu:N', but got {device!r}.")
        return _device("cpu" if match[0].startswith("cpu") else "gpu", int(match[1] or 0))

    def __repr__(self) -> str:
        return "cpu" if self is CPU else f"gpu:{self.index}"

    def __reduce__(self) -> tuple[Any, ...]:
        return Device, (repr(self),)

    @property
    def _gpu(self) -> gpu.Gpu:
        return gpu.gpu(self.index)


_devices: dict[tuple[str, int], Device] = {}


def _device(kind: str, index: int) -> Device:
    """Each device has one object, so devices can be compared with `is`."""
    if kind == "gpu":
        requirements.check(index)
    made = object.__new__(Device)
    made.kind, made.index = kind, index
    return _devices.setdefault((kind, index), made)


CPU = _device("cpu", 0)


def default_device() -> Device:
    return _choose(os.environ.get("TINYTRT_DEVICE", ""))


@functools.cache
def _choose(setting: str) -> Device:
    if setting:
        try:
            return Device(setting)
        except ArgumentError:
            raise DeviceError(f"TINYTRT_DEVICE is {setting!r}, not cpu, gpu or gpu:N.") from None
    if why_no_gpu():
        return CPU
    try:
        return Device("gpu")
    except DeviceError as error:
        message = "tinytrt cannot use the GPU, and runs on the CPU (TINYTRT_DEVICE=cpu hides this)."
        warnings.warn(f"{message}\n{error}", stacklevel=2)
        return CPU


def why_no_gpu() -> str | None:
    """A reason to expect no GPU at all, which needs neither a warning nor the import of CuPy."""
    if not gpu.has_driver():
        return "No NVIDIA driver was found: libcuda.so.1 does not load."
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return "CUDA_VISIBLE_DEVICES hides every GPU."
    return None


class Stream:
    """A queue of work on the default device, with `ptr` and `synchronize()`.

    On the CPU calls are synchronous, and `ptr` is 0.

    >>> double = tp.compile(lambda x: x + x, args=[tp.InputInfo((2,), tp.float32)])
    >>> double.stream = tp.Stream()
    >>> result = double(tp.Tensor([1.0, 2.0]))
    >>> double.stream.synchronize()
    """

    @entry_point
    def __init__(self, device: Device | str | None = None) -> None:
        self._device = default_device() if device is None else Device(device)
        self._cupy = None if self._device is CPU else self._device._gpu.new_stream()

    @property
    def ptr(self) -> int:
        return 0 if self._cupy is None else self._cupy.ptr

    def synchronize(self) -> None:
        """Waits for the work in the stream."""
        if self._cupy is not None:
            with self._device._gpu.current():
                self._cupy.synchronize()

    def __repr__(self) -> str:
        return f"Stream({self._device}, ptr={self.ptr:#x})"


@entry_point
def default_stream(device: Device | str | None = None) -> Stream:
    """The stream that eager evaluation and new Executables use.

    >>> tp.default_stream() is tp.default_stream()
    True
    """
    return _default_stream(default_device() if device is None else Device(device))


@functools.cache
def _default_stream(device: Device) -> Stream:
    stream = object.__new__(Stream)
    stream._device, stream._cupy = device, None if device is CPU else device._gpu.stream
    return stream
