from . import driver, memory, nvrtc, nvtx, runtime
from .device import Device
from .function import Function, Module
from .memory import MemoryPointer, UnownedMemory, alloc, alloc_pinned_memory
from .stream import Event, Graph, Stream, get_current_stream, get_elapsed_time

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
    "alloc_pinned_memory",
    "driver",
    "get_current_stream",
    "get_elapsed_time",
    "memory",
    "nvrtc",
    "nvtx",
    "runtime",
]
