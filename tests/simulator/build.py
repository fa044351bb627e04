"""Builds shared libraries with g++, and keeps them on disk under a hash of their inputs."""

import functools
import hashlib
import subprocess
import tempfile
from pathlib import Path

from .errors import BuildError

COMPILER = "g++"
NATIVE = Path(__file__).resolve().parent / "native"
CACHE = NATIVE.parent / "__pycache__" / "libraries"

COMMON_FLAGS = ["-std=c++17", "-shared", "-fPIC", "-pipe", "-fno-exceptions", f"-I{NATIVE}"]

KERNEL_FLAGS = [
    # Quickest to build. It also keeps each access as written: an optimiser would split a
    # misaligned float4 into four aligned floats.
    "-O0",
    "-nostdlib",
    "-fno-asynchronous-unwind-tables",
    "-fno-stack-protector",
    "-w",
    # A kernel may share its name with a function of the C library.
    "-fvisibility=hidden",
    # Arithmetic as on the device under --fmad=false.
    "-ffp-contract=off",
    "-fwrapv",
    # Call checks.cpp before each access. Under -fwrapv, only a division can overflow.
    "-fsanitize=kernel-address,bounds,integer-divide-by-zero,signed-integer-overflow",
    "--param=asan-instrumentation-with-call-threshold=0",
    "--param=asan-stack=0",
    "--param=asan-globals=0",
]


@functools.cache
def build_scheduler(*flags: str) -> Path:
    """The library that runs kernels: every source file in `native`."""
    sources = sorted(map(str, NATIVE.glob("*.cpp")))
    return _build(["-O2", "-fno-semantic-interposition", *flags, *sources, "-ldl"])


def build_kernels(text: str, scheduler: Path) -> Path:
    """The library of the kernels in `text`, which is translated CUDA source."""
    return _build([*KERNEL_FLAGS, "-xc++", "-", "-xnone", str(scheduler)], text)


def _build(arguments: list[str], text: str = "") -> Path:
    command = [COMPILER, *COMMON_FLAGS, *arguments]
    key = hashlib.sha256(repr((_toolchain(), command, text)).encode()).hexdigest()
    library = CACHE / f"{key[:32]}.so"
    if not library.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        # Renamed into place, so that other processes see a whole file or none.
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            draft = Path(folder) / library.name
            run = subprocess.run(
                [*command, "-o", draft], input=text, text=True, capture_output=True
            )
            if run.returncode:
                raise BuildError(f"{COMPILER} failed:\n{run.stderr}")
            draft.replace(library)
    return library


@functools.cache
def _toolchain() -> str:
    """A digest of what every build depends on."""
    version = subprocess.run([COMPILER, "-v"], capture_output=True, check=True).stderr
    files = [path.read_bytes() for path in sorted(NATIVE.iterdir())]
    return hashlib.sha256(b"\0".join([version, *files])).hexdigest()
