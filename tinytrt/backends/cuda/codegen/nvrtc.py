"""CUDA C++ to a cubin. This needs no GPU."""

from __future__ import annotations

from tinytrt.ir.errors import DeviceError
from tinytrt.runtime.cache import cached
from tinytrt.runtime.gpu import import_cupy, marked, not_installed


def options(architecture: str) -> list[str]:
    return [f"-arch={architecture}", "-std=c++17", "--fmad=false"]


def compile_cubin(source: str, architecture: str, what: str = "the generated kernels") -> bytes:
    # CuPy's own compiler would flush subnormals, so this goes to its raw binding.
    nvrtc = import_cupy().cuda.nvrtc
    try:
        version = nvrtc.getVersion()
    except RuntimeError as error:
        raise not_installed(f"NVRTC did not load: {error}") from None

    def build() -> bytes:
        program = nvrtc.createProgram(source, "tinytrt.cu", (), ())
        try:
            nvrtc.compileProgram(program, options(architecture))
            return nvrtc.getCUBIN(program) + b"\0"  # CuPy drops the image's last byte.
        except nvrtc.NVRTCError:
            log = nvrtc.getProgramLog(program).rstrip("\0\n").splitlines()
            raise DeviceError(f"NVRTC could not compile {what}.", notes=log) from None
        finally:
            nvrtc.destroyProgram(program)

    with marked("nvrtc"):
        return cached((source, *options(architecture), repr(version)), build)
