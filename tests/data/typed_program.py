"""What a user's type checker must see. In strict mode, an `ignore` that is not needed fails."""

from typing import Any, assert_type

import numpy as np

import tinytrt as tp


class Block(tp.Module):
    def __init__(self, dtype: tp.dtype) -> None:
        self.linear = tp.Linear(4, 4, dtype=dtype)

    def forward(self, x: tp.Tensor, scale: float = 1) -> tuple[tp.Tensor, tp.Tensor]:
        return tp.topk(assert_type(self.linear(x), tp.Tensor) * scale, 2, dim=-1)


@tp.jit
def twice(x: tp.Tensor) -> tp.Tensor:
    return x + x


def spell(x: tp.Tensor) -> None:
    assert_type(tp.sum(x, axis=1, keepdims=True) + x.mean(axis=(0, 1)).T.abs(), tp.Tensor)
    assert_type(tp.cat([x.view(2, -1), x.reshape((2, -1)), tp.zeros(2, 3)], axis=1), tp.Tensor)
    assert_type(x.astype(np.float16).to("cpu").clamp(min=0).mT.float(), tp.Tensor)
    assert_type(twice(tp.vstack([x.t(), x.long().add(1).take([0], axis=0)])), tp.Tensor)
    assert_type(twice.executables, list[tp.Executable])
    assert_type(x.size + x.numel(), Any)
    assert_type(x.equal(tp.ones(x.size(0), dtype="int8")), bool)

    x.sum(axis="rows")  # type: ignore[arg-type]
    x.sum(keepdimms=True)  # type: ignore[call-arg]
    x.reshape(2, "six")  # type: ignore[call-overload]
    x.rehsape(2, 6)  # type: ignore[attr-defined]


def use(shape: tp.types.ShapeLike) -> None:
    x, block = tp.ones(shape, tp.float16), Block(tp.float16)
    assert_type(block(x), tuple[tp.Tensor, tp.Tensor])
    assert_type(1 + -x @ x[0] ** 2, tp.Tensor)
    assert_type((x < 1) & (x != 0), tp.Tensor)
    assert_type(x.dtype, tp.dtype)
    assert_type(block.state_dict(), dict[str, tp.Tensor])
    fast = assert_type(tp.compile(block, args=[tp.InputInfo(shape, tp.float16)]), tp.Executable)
    assert_type(fast.profile(x).kernels[0].seconds, float)
    assert_type(fast.lowered.ir("fused"), str)
    assert_type(tp.Executable.load("model.ttrt").device, tp.device)
    assert_type(tp.from_onnx("model.onnx").input_infos(), list[tp.InputInfo])

    block(x, scale="large")  # type: ignore[arg-type]
    tp.softmax(x, axes=1)  # type: ignore[call-arg]
    tp.sofmax(x)  # type: ignore[attr-defined]
