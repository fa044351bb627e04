"""Reading images at positions that are data."""

from __future__ import annotations

from tinytrt.frontend.spellings import tensor_function
from tinytrt.frontend.tensor import Tensor, operands, wrap
from tinytrt.lowering import sampling


@tensor_function
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Tensor:
    """Reads `[batch, channels, height, width]` at each point of `[batch, rows, columns, 2]`.

    As in PyTorch, a point is (x, y), and the image spans -1 to 1. Volumes work too, with (x, y, z).
    `mode` is "bilinear", "nearest" or "bicubic", and `padding_mode` is "zeros", "border" or
    "reflection".

    >>> image = tp.Tensor([[[[0.0, 1.0], [2.0, 3.0]]]])
    >>> tp.grid_sample(image, tp.Tensor([[[[0.0, 0.0], [0.5, -0.5]]]])).tolist()
    [[[[1.5, 1.0]]]]
    """
    x, points = operands("grid_sample", input, grid)
    return wrap(sampling.grid_sample("grid_sample", x, points, mode, padding_mode, align_corners))
