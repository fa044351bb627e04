"""Turns CUDA source into host C++. Kernel bodies stay as they are, on the same lines."""

import re
from dataclasses import dataclass

import numpy as np

from .build import NATIVE
from .errors import BuildError

TWINS = frozenset(re.findall(r"\b(ptx_\w+)\(", (NATIVE / "ptx.h").read_text()))

SCALARS = {
    "int": np.int32,
    "unsigned": np.uint32,
    "unsigned int": np.uint32,
    "long long": np.int64,
    "unsigned long long": np.uint64,
    "float": np.float32,
    "double": np.float64,
}

COMMENT = re.compile(r"//.*")
WRAPPER = re.compile(r"^ *__device__ __forceinline__ (.*?\b(ptx_\w+)\(.*?\)) *\{.*\} *$", re.M)
SHARED = re.compile(r"extern __shared__ ([^;]*\[\]);")
KERNEL = re.compile(
    r'extern "C" __global__\s+void\s+(?:__launch_bounds__\((\d+)[^)]*\)\s*)?(\w+)\(([^)]*)\)'
)


@dataclass(frozen=True)
class Parameter:
    name: str
    type: str
    read_only: bool  # It points to const.

    @property
    def is_pointer(self) -> bool:
        return "*" in self.type

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint64 if self.is_pointer else SCALARS[self.type])


@dataclass(frozen=True)
class Signature:
    name: str
    parameters: tuple[Parameter, ...]
    max_threads: int

    @property
    def entry(self) -> str:
        """The function that calls this kernel with arguments from an array of 8-byte slots."""
        return f"simulate_{self.name}"


def translate(source: str) -> tuple[str, list[Signature]]:
    """Returns the host's text for `source`, and the signatures of its kernels."""
    text = COMMENT.sub("", source)
    text = WRAPPER.sub(_declare_twin, text)
    if re.search(r"\b(asm|__asm__)\b", text):
        raise BuildError("inline PTX must be in a one-line wrapper named ptx_*")
    text = SHARED.sub(r'extern \1 asm("simulator_shared");', text)
    if "__shared__" in text:
        raise BuildError("shared memory must be dynamic: extern __shared__ T name[];")
    signatures = [_signature(*match.groups()) for match in KERNEL.finditer(text)]
    head = ['#include "cuda.h"', '#include "ptx.h"', '#line 1 "kernels.cu"']
    return "\n".join([*head, text, *map(_entry, signatures)]), signatures


def _declare_twin(wrapper: re.Match[str]) -> str:
    declaration, name = wrapper.groups()
    if name not in TWINS:
        raise BuildError(f"the PTX wrapper {name} has no host twin in ptx.h")
    # With C linkage, a wrapper whose types differ from its twin's does not compile.
    return f'extern "C" {declaration};'


def _signature(bound: str | None, name: str, declarations: str) -> Signature:
    parameters = []
    for declaration in filter(str.strip, declarations.split(",")):
        *words, parameter_name = re.findall(r"\w+|\*", declaration)
        kept = [word for word in words if word not in ("const", "__restrict__")]
        parameter = Parameter(
            parameter_name, " ".join(kept), "const" in declaration.split("*")[0].split()
        )
        if not parameter.is_pointer and parameter.type not in SCALARS:
            raise BuildError(f"{name} takes `{declaration.strip()}`: not a pointer or known scalar")
        parameters.append(parameter)
    return Signature(name, tuple(parameters), int(bound or 1024))


def _entry(kernel: Signature) -> str:
    arguments = ", ".join(f"*({p.type}*)(slots + {i})" for i, p in enumerate(kernel.parameters))
    return (
        'extern "C" __attribute__((visibility("default"), no_sanitize_address))\n'
        f"void {kernel.entry}(long long* slots) {{ ::{kernel.name}({arguments}); }}\n"
    )
