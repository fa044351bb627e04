"""A model of the calls to NVIDIA's `cudnn` package that attention needs."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np

from . import allocations, simulation
from .errors import Misuse
from .fake_cupy.cuda import stream
from .ordering import Work

__version__ = "1.35.1"
data_type = SimpleNamespace(HALF=np.float16, BFLOAT16=ml_dtypes.bfloat16, FLOAT=np.float32)
heur_mode = SimpleNamespace(A="A")
numerical_note = SimpleNamespace(NONDETERMINISTIC="nondeterministic")


class cudnnGraphNotSupportedError(Exception):
    pass


def backend_version():
    return 91900


def create_handle():
    return SimpleNamespace(stream=0)


def set_stream(handle, stream):
    handle.stream = stream


class Tensor:
    def __init__(self, dim=None, stride=None):
        self.dim, self.stride, self.is_virtual = dim, stride, dim is None

    def set_output(self, value):
        self.is_virtual = not value
        return self

    def set_dim(self, dim):
        self.dim = dim
        return self

    def set_stride(self, stride):
        self.stride = stride
        return self


class pygraph:
    def __init__(self, *, io_data_type, intermediate_data_type, compute_data_type, handle):
        assert intermediate_data_type is compute_data_type is np.float32
        self._dtype, self._built = io_data_type, False

    def tensor(self, dim, stride):
        return Tensor(dim, stride)

    def sdpa(self, q, k, v, *, generate_stats, attn_scale, use_causal_mask):
        self._tensors, self._scale, self._causal = [q, k, v, Tensor()], attn_scale, use_causal_mask
        return [self._tensors[3], None]

    def validate(self):
        q, k, v, _ = self._tensors
        if any(it.is_virtual or len(it.dim) != 4 or it.stride[3] != 1 for it in self._tensors):
            raise ValueError("a tensor is not of rank 4 with a last stride of 1")
        if q.dim[1] % k.dim[1] or q.dim[1] % v.dim[1] or q.dim[3] % 8 or v.dim[3] % 8:
            raise cudnnGraphNotSupportedError

    def check_support(self):
        if simulation.current().late_refusals:
            raise cudnnGraphNotSupportedError

    def build_operation_graph(self):
        pass

    def create_execution_plans(self, heuristics):
        pass

    def deselect_numeric_notes(self, notes):
        assert notes == [numerical_note.NONDETERMINISTIC]

    def build_plans(self):
        self._built = True

    def get_workspace_size(self):
        return 256

    def execute(self, tensor_dict, workspace, handle):
        addresses = [tensor_dict[it] for it in self._tensors]
        if not self._built or any(address % 16 for address in addresses):
            raise Misuse("the graph is not built, or a tensor is not aligned")

        def run(q, k, v, result):
            k, v = (np.repeat(x.astype(np.float32), q.shape[1] // x.shape[1], 1) for x in (k, v))
            scores = q.astype(np.float32) @ k.mT * self._scale
            scores = np.where(np.tri(*scores.shape[2:]) if self._causal else 1, scores, -np.inf)
            weights = np.exp(scores - scores.max(3, keepdims=True))
            result[...] = weights @ v / weights.sum(3, keepdims=True)
            simulation.count("library attention", launches=1)

        def plan():
            arrays = list(map(self._array, self._tensors, addresses))
            *reads, result, scratch = (allocations.find(x).history for x in (*addresses, workspace))
            return Work("cuDNN's attention", lambda: run(*arrays), reads, [result, scratch])

        stream.queue_of(handle.stream).submit(plan)

    def _array(self, tensor, address):
        allocation = allocations.find(address)
        raw = allocation._storage[allocation.address - allocation._storage.ctypes.data :]
        strides, offset = [2 * n for n in tensor.stride], address - allocation.address
        return np.ndarray(tensor.dim, self._dtype, raw[: allocation.size], offset, strides)
