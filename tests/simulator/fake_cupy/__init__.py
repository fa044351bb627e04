"""A stand-in for the part of CuPy that tinytrt calls, laid out like the real package.

It refuses what CuPy refuses, with the same exception types. Where CuPy would carry on and compute
garbage, it raises `Misuse`. A test holds each name in an `__all__` against the real one.
"""

from . import cuda
from ._array import asarray, ascontiguousarray, from_dlpack, ndarray

__all__ = ["asarray", "ascontiguousarray", "cuda", "from_dlpack", "ndarray"]
