"""A model of the calls to NVIDIA's `cudnn` package that attention and convolution need."""

from types import SimpleNamespace

import ml_dtypes
import numpy as np

from . import allocations, simulation
from .errors import Misuse
from .fake_cupy.cuda import stream
from .ordering import Work

__version__ = "1.35.1"
data_type = SimpleNamespace(
    HALF=np.float16, BFLOAT16=ml_dtypes.bfloat16, FLOAT=np.float32, DOUBLE=np.float64
)
heur_mode = SimpleNamespace(A="A", FALLBACK="FALLBACK")
_HARMFUL = ["NONDETERMINISTIC", "DOWN_CONVERT_INPUTS", "REDUCED_PRECISION_REDUCTION"]
_HARMFUL += ["FFT", "WINOGRAD"]
numerical_note = SimpleNamespace(**{name: name for name in [*_HARMFUL, "TENSOR_CORE"]})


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

    def is_packed(self, order):
        lengths = [self.dim[i] for i in order]
        return all(self.stride[dim] == np.prod(lengths[i + 1 :]) for i, dim in enumerate(order))


class Attention:
    name, engines = "attention", ["NONDETERMINISTIC", "TENSOR_CORE"]

    def __init__(self, scale, causal):
        self._scale, self._causal = scale, causal

    def validate(self, q, k, v, result):
        if any(len(it.dim) != 4 or it.stride[3] != 1 for it in (q, k, v, result)):
            raise ValueError("a tensor is not of rank 4 with a last stride of 1")
        if q.dim[1] % k.dim[1] or q.dim[1] % v.dim[1] or q.dim[3] % 8 or v.dim[3] % 8:
            raise cudnnGraphNotSupportedError

    def compute(self, q, k, v):
        k, v = (np.repeat(x, q.shape[1] // x.shape[1], 1) for x in (k, v))
        scores = q @ k.mT * self._scale
        scores = np.where(np.tri(*scores.shape[2:]) if self._causal else 1, scores, -np.inf)
        weights = np.exp(scores - scores.max(3, keepdims=True))
        return weights @ v / weights.sum(3, keepdims=True)


class Convolution:
    name, engines = "convolution", [*_HARMFUL, "TENSOR_CORE", "plain"]

    def __init__(self, pre_padding, post_padding, stride, dilation):
        self._windows = list(zip(pre_padding, post_padding, stride, dilation, strict=True))

    def validate(self, x, w, y):
        rank = len(self._windows) + 2
        if rank not in (4, 5) or any(len(it.dim) != rank or min(it.dim) < 1 for it in (x, w, y)):
            raise ValueError("a tensor is empty, or not of rank 4 or 5")
        if any(min(pre, post) < 0 or min(steps) < 1 for pre, post, *steps in self._windows):
            raise ValueError("a padding is negative, or a stride or a dilation is not positive")
        each = zip(x.dim[2:], w.dim[2:], self._windows, strict=True)
        counts = [1 + (n - d * (r - 1) - 1 + pre + post) // s for n, r, (pre, post, s, d) in each]
        groups, rest = divmod(x.dim[1], w.dim[1])
        if rest or w.dim[0] % groups or y.dim != [x.dim[0], w.dim[0], *counts]:
            raise ValueError("the shapes do not agree")
        orders = range(rank), [0, *range(2, rank), 1]
        if not any(all(it.is_packed(order) for it in (x, w, y)) for order in orders):
            raise cudnnGraphNotSupportedError

    def compute(self, x, w):
        x, inside = np.pad(x, [(0, 0), (0, 0), *(it[:2] for it in self._windows)]), range(2, w.ndim)
        spans = [(r - 1) * it[3] + 1 for r, it in zip(w.shape[2:], self._windows, strict=True)]
        steps = (slice(None, None, it[field]) for field in (2, 3) for it in self._windows)
        patches = np.lib.stride_tricks.sliding_window_view(x, spans, inside)[..., *steps]
        groups, summed = x.shape[1] // w.shape[1], ([1, *range(w.ndim, patches.ndim)], [1, *inside])
        pairs = zip(np.split(patches, groups, 1), np.split(w, groups), strict=True)
        return np.moveaxis(np.concatenate([np.tensordot(*it, summed) for it in pairs], -1), -1, 1)


class pygraph:
    """An engine is named for its one numerical note. The heuristic ranks the worst ones first."""

    def __init__(self, *, io_data_type, intermediate_data_type, compute_data_type, handle):
        self._dtype, self._computed, self._engine = io_data_type, compute_data_type, None
        wide = np.float64 if io_data_type is np.float64 else np.float32
        assert intermediate_data_type is compute_data_type is wide

    def tensor(self, dim, stride):
        return Tensor(dim, stride)

    def sdpa(self, q, k, v, *, generate_stats, attn_scale, use_causal_mask):
        self._tensors, self._op = [q, k, v, Tensor()], Attention(attn_scale, use_causal_mask)
        return [self._tensors[-1], None]

    def conv_fprop(self, image, weight, **window):
        self._tensors, self._op = [image, weight, Tensor()], Convolution(**window)
        return self._tensors[-1]

    def validate(self):
        if self._tensors[-1].is_virtual:
            raise ValueError("the graph has no output")
        self._op.validate(*self._tensors)

    def build_operation_graph(self):
        pass

    def create_execution_plans(self, heuristics):
        self._engines = self._op.engines

    def deselect_numeric_notes(self, notes):
        self._engines = [it for it in self._engines if it not in notes]

    def deselect_workspace_greater_than(self, workspace_limit):
        self._engines = self._engines if self.get_workspace_size() <= workspace_limit else []

    def check_support(self):
        if simulation.current().late_refusals or not self._engines:
            raise cudnnGraphNotSupportedError

    def build_plans(self):
        self._engine = self._engines[0]

    def get_workspace_size(self):
        return int(np.prod(self._tensors[0].dim))

    def execute(self, tensor_dict, workspace, handle):
        addresses = [tensor_dict[it] for it in self._tensors]
        if not self._engine or any(address % 16 for address in addresses):
            raise Misuse("the graph is not built, or a tensor is not aligned")
        if self._engine in _HARMFUL:
            raise Misuse(f"the engine has the note {self._engine}")
        if not allocations.find(workspace).holds(workspace, self.get_workspace_size()):
            raise Misuse("the workspace is too small")

        def run(*arrays):
            inputs = [x.astype(self._computed) for x in arrays[:-1]]
            if self._engine == "TENSOR_CORE" and self._dtype is np.float32:
                inputs = [(x.view(np.int32) & -0x2000).view(np.float32) for x in inputs]
            arrays[-1][...] = self._op.compute(*inputs)
            simulation.count(f"library {self._op.name}", launches=1)

        def plan():
            arrays = list(map(self._array, self._tensors, addresses))
            *reads, result, scratch = (allocations.find(x).history for x in (*addresses, workspace))
            return Work(f"cuDNN's {self._op.name}", lambda: run(*arrays), reads, [result, scratch])

        stream.queue_of(handle.stream).submit(plan)

    def _array(self, tensor, address):
        allocation, size = allocations.find(address), np.dtype(self._dtype).itemsize
        raw = allocation._storage[allocation.address - allocation._storage.ctypes.data :]
        strides, offset = [size * n for n in tensor.stride], address - allocation.address
        return np.ndarray(tensor.dim, self._dtype, raw[: allocation.size], offset, strides)
