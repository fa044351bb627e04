"""An array that is given as an operand has its value as of that line."""

import numpy as np
import pytest

import tinytrt as tp


def layer(array):
    linear = tp.Linear(2, 2)
    linear.initialize_dummy_parameters()
    return linear(array[None])


USES = {
    "right": lambda array: tp.ones((2,)) * array,
    "left": lambda array: array * tp.ones((2,)),
    "product": lambda array: tp.ones((2,)) @ array,
    "function": tp.relu,
    "view": lambda array: tp.reshape(array, (1, 2)),
    "in a list": lambda array: tp.stack([array, array]),
    "fill value": lambda array: tp.full((2,), array[:1].reshape(())),
    "update": lambda array: tp.update_slice(tp.zeros((3,)), array, (1,)),
    "scale": lambda array: tp.dequantize(tp.ones((2,), tp.int8), array, tp.float32, dim=0),
    "layer": layer,
    "custom op": tp.custom_op("same", result_types=lambda x: x, cpu=lambda x: x),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
@pytest.mark.sweep(simulated=2)
def test_refilling_an_array_changes_no_earlier_result(use, device):
    buffer, kept = np.empty(2, np.float32), []
    for step in range(3):
        buffer[:] = step
        kept.append(use(buffer))
    wanted = [use(np.full(2, step, np.float32)).tolist() for step in range(3)]
    assert [each.tolist() for each in kept] == wanted and wanted[0] != wanted[2]


def test_an_index_array_and_a_pytorch_tensor_are_copied_too():
    torch = pytest.importorskip("torch")
    index, factor = np.array([0]), torch.ones(1)
    result = tp.Tensor([10.0, 20.0])[index] * factor
    index[0], factor[0] = 1, 5
    assert result.tolist() == [10]


def test_a_tensor_made_from_an_array_shares_it():
    array = np.zeros(1, np.float32)
    result = tp.Tensor(array) + 1
    array[0] = 2
    assert result.tolist() == [3]
