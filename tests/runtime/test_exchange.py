"""DLPack in and out."""

import gc
import sys

import ml_dtypes
import numpy as np
import pytest

import tinytrt as tp
from tests.support import f32, run

GRID = np.arange(12, dtype=np.float32).reshape(3, 4)


def test_a_dense_array_is_shared_both_ways():
    array = GRID.copy()
    tensor = tp.Tensor(array)
    assert np.shares_memory(np.from_dlpack(tensor), array) and np.shares_memory(
        np.asarray(tensor), array
    )
    result = (tensor + 1).eval()
    assert np.shares_memory(np.from_dlpack(result), result.numpy())


UNUSUAL = {
    "transposed": GRID.T,
    "reversed": GRID[::-1, ::-2],
    "broadcast": np.broadcast_to(GRID[0], (2, 4)),
    "big-endian": GRID.astype(">f4"),
    "offset": GRID.ravel()[1:],
    "unaligned": np.frombuffer(b"\0" + GRID.tobytes(), np.float32, offset=1),
    "read-only": np.frombuffer(GRID.tobytes(), np.float32),
    "empty": GRID[:0],
    "scalar": GRID[1, 1, ...],
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_any_layout_gives_the_right_values(name, device):
    array = UNUSUAL[name]
    assert (tp.Tensor(array) + 1).tolist() == (array + 1).tolist()
    assert (
        tp.compile(lambda x: x + 1, args=[f32(*array.shape)])(array).tolist()
        == (array + 1).tolist()
    )


def test_exported_memory_outlives_its_tensor():
    exported = np.from_dlpack(tp.Tensor(GRID) * 2)
    gc.collect()
    others = [(tp.Tensor(GRID) - k).eval() for k in range(20)]
    assert exported.tolist() == (GRID * 2).tolist() and len(others) == 20


def test_read_only_memory_stays_so():
    tensor = tp.Tensor(UNUSUAL["read-only"])
    assert not tensor.numpy().flags.writeable and not np.from_dlpack(tensor).flags.writeable


@pytest.mark.parametrize(
    "name", ["float32", "float16", "bfloat16", "float8_e4m3fn", "int64", "uint8", "bool"]
)
def test_pytorch(name):
    torch = pytest.importorskip("torch")
    theirs = torch.from_numpy(GRID).to(getattr(torch, name))
    ours = tp.Tensor(theirs)
    back = torch.from_dlpack(ours)
    assert (back.data_ptr(), back.dtype) == (theirs.data_ptr(), theirs.dtype)
    assert tp.Tensor(theirs.T).cast(tp.float32).tolist() == theirs.float().T.tolist()
    assert torch.from_dlpack(ours[::-1]).float().tolist() == theirs.float().flip(0).tolist()


def test_a_pytorch_tensor_that_needs_gradients_is_refused_with_its_reason():
    torch = pytest.importorskip("torch")
    with pytest.raises(tp.TinyTRTError, match="detach"):
        tp.Tensor(torch.ones(2, requires_grad=True))


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16, np.int32])
def test_jax(dtype):
    jnp = pytest.importorskip("jax.numpy")
    theirs = jnp.asarray(GRID, dtype)
    ours = tp.Tensor(theirs)
    assert ours.numpy().ctypes.data == theirs.unsafe_buffer_pointer()
    back = jnp.from_dlpack(ours + 1)
    assert back.dtype == dtype and back.tolist() == (GRID + 1).tolist()


def test_cupy(device):
    if device == "cpu":
        pytest.skip("CuPy's arrays are on a GPU")
    cupy = sys.modules.get("cupy") or pytest.importorskip("cupy")
    theirs = cupy.asarray(GRID)
    ours = tp.Tensor(theirs)
    assert ours.device.kind == "gpu" and cupy.from_dlpack(ours).data.ptr == theirs.data.ptr
    assert cupy.from_dlpack(tp.Tensor(theirs.T) + 1).get().tolist() == (GRID.T + 1).tolist()
    assert np.from_dlpack(ours, device="cpu").tolist() == GRID.tolist()
    narrow = ours.cast(tp.bfloat16).eval()
    assert tp.Tensor(cupy.from_dlpack(narrow)).tolist() == GRID.tolist()
    out = cupy.asarray(np.zeros_like(GRID))
    tp.compile(lambda x: -x, args=[f32(3, 4)]).run_into(out, theirs)
    assert out.get().tolist() == (-GRID).tolist()


def test_ml_dtypes_arrays_are_taken_as_they_are(device):
    for dtype in (ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.int4):
        array = (GRID - 5).astype(np.int8).astype(dtype)
        assert run(lambda x: x.cast(tp.float32), array).tolist() == (GRID - 5).tolist()
