"""Names for annotating code that uses tinytrt.

>>> def pair(size: tp.types.IntLike) -> tp.types.ShapeLike:
...     return size, size
>>> tp.zeros(pair(2)).shape
(2, 2)
"""

from tinytrt.frontend.tensor import IntLike, ShapeLike, TensorLike

__all__ = ["IntLike", "ShapeLike", "TensorLike"]
