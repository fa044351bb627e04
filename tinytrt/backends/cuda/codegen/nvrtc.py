"""Compiles CUDA C++ with NVRTC. This needs no GPU."""

from __future__ import annotations

from tinytrt.backends.cuda.machine import capability
from tinytrt.ir.errors import DeviceError
from tinytrt.runtime.cache import cached
from tinytrt.runtime.gpu import import_cupy, marked
from tinytrt.runtime.requirements import nvrtc_version


def options(architecture: str) -> list[str]:
    return [f"-arch={architecture}", "-std=c++17", "--fmad=false"]


def compile_cubin(source: str, architecture: str, what: str = "the generated kernels") -> bytes:
    """For a GPU that NVRTC does not know, gives PTX instead, which the driver compiles."""
    # CuPy's own compiler would flush subnormals, so this uses its raw binding.
    nvrtc, version = import_cupy().cuda.nvrtc, nvrtc_version()
    wanted, output = capability(architecture), nvrtc.getCUBIN
    nearest = max((n for n in nvrtc.getSupportedArchs() if n <= wanted), default=wanted)
    if nearest != wanted:
        architecture, output = f"compute_{nearest}", nvrtc.getPTX

    def build() -> bytes:
        program = nvrtc.createProgram(source, "tinytrt.cu", (), ())
        try:
            nvrtc.compileProgram(program, options(architecture))
            return output(program) + b"\0"  # CuPy drops the last byte of both outputs.
        except nvrtc.NVRTCError:
            log = nvrtc.getProgramLog(program).rstrip("\0\n").splitlines()
            raise DeviceError(f"NVRTC could not compile {what}.", notes=log) from None
        finally:
            nvrtc.destroyProgram(program)

    with marked("nvrtc"):
        return cached((source, *options(architecture), repr(version)), build)
