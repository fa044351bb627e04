"""Ops that read images at positions that are data, or add windows back into one."""

from __future__ import annotations

from typing import Any

from tinytrt.compiler import eager
from tinytrt.formats.onnx.known import sizes_from
from tinytrt.formats.onnx.ops.registry import MICROSOFT, on_ops, op
from tinytrt.formats.onnx.ops.windows import Sliding
from tinytrt.frontend.tensor import Tensor, wrap
from tinytrt.lowering import sampling, windows
from tinytrt.ops.base import TensorOp


@op("GridSample")
@op(MICROSOFT + "GridSample")
@on_ops
def grid_sample(
    x: TensorOp,
    grid: TensorOp,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> TensorOp:
    return sampling.grid_sample("GridSample", x, grid, mode, padding_mode, bool(align_corners))


@op("RoiAlign")
@on_ops
def roi_align(
    x: TensorOp,
    rois: TensorOp,
    batch_indices: TensorOp,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    *,
    opset: int,
) -> TensorOp:
    alignments = {None: opset >= 16, "half_pixel": True, "output_half_pixel": False}
    aligned, maximum = alignments[coordinate_transformation_mode], {"avg": False, "max": True}[mode]
    options = ((output_height, output_width), spatial_scale, sampling_ratio, aligned, maximum)
    (result,) = eager.staged(
        lambda: [sampling.roi_align("RoiAlign", x, rois, batch_indices, *options)]
    )
    return result


@op("DeformConv", "dilations", "kernel_shape", "pads", "strides")
@on_ops
def deform_conv(
    x: TensorOp,
    kernel: TensorOp,
    offset: TensorOp,
    bias: TensorOp | None = None,
    mask: TensorOp | None = None,
    group: int = 1,
    offset_group: int = 1,
    **attributes: Any,
) -> TensorOp:
    attributes["kernel_shape"] = kernel.shape[2:]
    slid = Sliding(**attributes).given()
    return sampling.deform_conv(
        "DeformConv", x, kernel, offset, bias, mask, slid, group, offset_group
    )


@op("Col2Im", "dilations", "pads", "strides")
def col2im(x: Tensor, image_shape: Tensor, block_shape: Tensor, **attributes: Any) -> Tensor:
    image, block = sizes_from(image_shape, "image_shape"), sizes_from(block_shape, "block_shape")
    unsized = Sliding([1] * len(block), **attributes).given()
    slid = [w._replace(size=size) for w, size in zip(unsized, block, strict=True)]
    return wrap(windows.fold("Col2Im", x._op, image, slid))
