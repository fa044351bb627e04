"""The translations of ATen's ops, by family. Importing a family registers its ops."""

from tinytrt.formats.torch.ops import (  # noqa: F401
    creation,
    indexed,
    layers,
    pointwise,
    recurrent,
    reductions,
    sampling,
    selection,
    shapes,
    statistics,
    windows,
)
from tinytrt.formats.torch.ops.control import HIGHER_ORDER

__all__ = ["HIGHER_ORDER"]
