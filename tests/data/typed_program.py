"""What a user's type checker must see. In strict mode, an `ignore` that is not needed fails."""

from typing import assert_type

import tinytrt as tp


class Block(tp.Module):
    def __init__(self, dtype: tp.dtype) -> None:
        self.linear = tp.Linear(4, 4, dtype=dtype)

    def forward(self, x: tp.Tensor, scale: float = 1) -> tuple[tp.Tensor, tp.Tensor]:
        return tp.topk(assert_type(self.linear(x), tp.Tensor) * scale, 2, dim=-1)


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
    tp.softmax(x, axis=1)  # type: ignore[call-arg]
    tp.sofmax(x)  # type: ignore[attr-defined]
