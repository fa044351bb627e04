from . import driver, memory, nvrtc, nvtx, runtime
from .device import Device
from .function import Function, Module
from .memory import MemoryPointer, UnownedMemory, alloc
from .stream import Event, Graph, Stream, get_current_stream

__all__ = [
    "Device",
    "Event",
    "Function",
    "Graph",
    "MemoryPointer",
    "Module",
    "Stream",
    "UnownedMemory",
    "alloc",
    "driver",
    "get_current_stream",
    "memory",
    "nvrtc",
    "nvtx",
    "runtime",
]
