"""The real NVRTC, with a record of the source behind each cubin that it gives out."""

import re
from dataclasses import dataclass, replace

from cupy.cuda import nvrtc as _real

from ... import simulation

__all__ = [
    "NVRTCError",
    "compileProgram",
    "createProgram",
    "destroyProgram",
    "getCUBIN",
    "getPTX",
    "getProgramLog",
    "getSupportedArchs",
    "getVersion",
]

NVRTCError = _real.NVRTCError
getProgramLog = _real.getProgramLog
getSupportedArchs = _real.getSupportedArchs
getVersion = _real.getVersion

# The first call loads the library, and needs `import cupy` to give the real package.
getVersion()


@dataclass
class Origin:
    source: str
    architecture: str | None = None
    is_ptx: bool = False


origins: dict[bytes, Origin] = {}  # By whole image, with the last byte that CuPy drops.
_programs: dict[int, Origin] = {}


def createProgram(src, name, headers, include_names):
    prog = _real.createProgram(src, name, headers, include_names)
    _programs[prog] = Origin(src)
    return prog


def compileProgram(prog, options):
    simulation.count(compiles=1)
    _real.compileProgram(prog, options)
    if match := re.search(r"\b(?:sm|compute)_(\d+)", " ".join(options)):
        _programs[prog].architecture = match[1]


def getCUBIN(prog):
    cubin = _real.getCUBIN(prog)
    origins[cubin + b"\0"] = _programs[prog]
    return cubin


def getPTX(prog):
    ptx = _real.getPTX(prog)
    origins[ptx + b"\0"] = replace(_programs[prog], is_ptx=True)
    return ptx


def destroyProgram(prog):
    del _programs[prog]
    _real.destroyProgram(prog)
