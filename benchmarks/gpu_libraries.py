"""tinytrt and PyTorch behind the same few names, so that each model is written once."""

import contextlib
import itertools

import numpy as np

import tinytrt as tp

with contextlib.suppress(ImportError):  # Each measurement then fails, and says why.
    import torch
    import torch.nn.functional as F


class Library:
    """`random` gives the same values in every library, as long as it is called in one order."""

    def __init__(self, device):
        self.device, self._rng = device, np.random.default_rng(0)

    def random(self, *shape, scale=1.0, dtype="float16"):
        if dtype == "int8":
            return self.tensor(self._rng.integers(-127, 128, shape, np.int8))
        return self.tensor((self._rng.standard_normal(shape, np.float32) * scale).astype(dtype))

    def tokens(self, *shape, below):
        return self.tensor(self._rng.integers(0, below, shape, np.int32))


class Tinytrt(Library):
    relu, gelu, softmax, mean = map(staticmethod, (tp.relu, tp.gelu, tp.softmax, tp.mean))

    def tensor(self, array):
        return tp.Tensor(array, device=self.device).eval()

    weight = staticmethod(lambda tensor: tensor)

    def linear(self, x, weight, bias):
        return x @ weight.transpose(0, 1) + bias

    def dequantize(self, weight, scale):
        return tp.dequantize(weight, scale, scale.dtype, 0)

    def embed(self, table, tokens):
        return tp.gather(table, 0, tokens)

    def layer_norm(self, x, weight, bias):
        layer = tp.LayerNorm(x.shape[-1], x.dtype)
        layer.weight, layer.bias = weight, bias
        return layer(x)

    def attention(self, q, k, v, causal=False):
        return tp.scaled_dot_product_attention(q, k, v, is_causal=causal)

    def conv(self, x, weight, bias, stride):
        outputs, inputs, size, _ = weight.shape
        padding = [(size // 2,) * 2] * 2
        layer = tp.Conv(inputs, outputs, (size, size), (stride,) * 2, padding, dtype=x.dtype)
        layer.weight, layer.bias = weight, bias
        return layer(x)

    def max_pool(self, x):
        return tp.maxpool(x, (3, 3), (2, 2), [(1, 1)] * 2)

    def attend_to_cache(self, q, k, v, caches, position):
        caches[:] = (
            tp.update_slice(cache, new, (0, 0, position, 0))
            for cache, new in zip(caches, (k, v), strict=True)
        )
        return self.attention(q, *(cache[:, :, : position + 1] for cache in caches))

    def compile(self, function, *inputs):
        infos = [tp.InputInfo(x.shape, x.dtype) for x in inputs]
        compiled = tp.compile(function, args=infos, device=self.device)
        return lambda: compiled(*inputs)

    def decode(self, step, token, caches, positions):
        infos = [[tp.InputInfo(x.shape, x.dtype, donate=True) for x in pair] for pair in caches]
        position = tp.DimensionInputInfo((0, positions[0], positions[-1]))
        args = [tp.InputInfo(token.shape, token.dtype), infos, position]
        compiled = tp.compile(lambda *a: (step(*a), a[1]), args=args, device=self.device)
        places = itertools.cycle(positions)

        def run():
            logits, caches[:] = compiled(token, caches, next(places))
            return logits

        return run

    def wait(self):
        tp.default_stream(self.device).synchronize()

    def numpy(self, x):
        return x.numpy().astype(np.float32)


class Eager(Library):
    def __init__(self, device):
        super().__init__("cuda" if device == "gpu" else "cpu")
        self.relu, self.gelu, self.softmax, self.mean = F.relu, F.gelu, F.softmax, torch.mean
        self.linear = F.linear

    def tensor(self, array):
        return torch.from_numpy(array).to(self.device)

    def weight(self, tensor):
        """CUDA graphs read a parameter in place, and would copy any other tensor on each call."""
        if tensor.ndim == 4:
            tensor = tensor.contiguous(memory_format=torch.channels_last)
        return torch.nn.Parameter(tensor, requires_grad=False)

    def dequantize(self, weight, scale):
        return weight.to(scale.dtype) * scale[:, None]

    def embed(self, table, tokens):
        return F.embedding(tokens, table)

    def layer_norm(self, x, weight, bias):
        return F.layer_norm(x, x.shape[-1:], weight, bias)

    def attention(self, q, k, v, causal=False):
        return F.scaled_dot_product_attention(q, k, v, is_causal=causal)

    def conv(self, x, weight, bias, stride):
        return F.conv2d(x, weight, bias, stride, weight.shape[-1] // 2)

    def max_pool(self, x):
        return F.max_pool2d(x, 3, 2, 1)

    def attend_to_cache(self, q, k, v, caches, position):
        """The whole cache under a mask, so that shapes stay fixed and graphs can replay."""
        for cache, new in zip(caches, (k, v), strict=True):
            cache.index_copy_(2, position, new)
        seen = torch.arange(caches[0].shape[2], device=q.device) <= position
        return F.scaled_dot_product_attention(q, *caches, seen[None])

    def compile(self, function, *inputs):
        return lambda: function(*inputs)

    def decode(self, step, token, caches, positions):
        places = itertools.cycle(torch.tensor(positions, device=self.device)[:, None])
        step = self.optimize(step, [cache for pair in caches for cache in pair])
        return lambda: step(token, caches, next(places))

    def optimize(self, function, resident):
        return function

    def wait(self):
        if self.device == "cuda":
            torch.cuda.synchronize()

    def numpy(self, x):
        return x.float().cpu().numpy()


class Compiled(Eager):
    """torch.compile with CUDA graphs."""

    def compile(self, function, *inputs):
        return super().compile(self.optimize(function, inputs), *inputs)

    def optimize(self, function, resident):
        torch.compiler.reset()
        for tensor in resident:
            torch._dynamo.mark_static_address(tensor)
        return torch.compile(function, mode="reduce-overhead", dynamic=False)


class Reference(Eager):
    """The same values, computed in float32."""

    def __init__(self, device):
        super().__init__(device if torch.cuda.is_available() else "cpu")

    def tensor(self, array):
        return super().tensor(array.astype(np.float32) if array.dtype.kind == "f" else array)


LIBRARIES = {"tinytrt": Tinytrt, "PyTorch": Eager, "torch.compile": Compiled}
