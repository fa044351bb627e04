"""Models of one node, compared with ONNX Runtime."""

import numpy as np

import tinytrt as tp
from tests.formats.onnx.judge import expected, onnx


class Weight:
    """Marks an input as an initializer."""

    def __init__(self, values, dtype=None):
        self.array = np.asarray(values, dtype)


class Node:
    """An input is an array, a `Weight` or None. `outputs` is a count, or has a 1 for each."""

    def __init__(self, op, *inputs, outputs=1, opset=21, **attributes):
        helper = onnx.helper
        names = ["" if x is None else f"x{number}" for number, x in enumerate(inputs)]
        given = dict(zip(names, inputs, strict=True))
        self.feeds = {name: x for name, x in given.items() if isinstance(x, np.ndarray)}
        wanted = [1] * outputs if isinstance(outputs, int) else outputs
        results = [f"y{number}" if flag else "" for number, flag in enumerate(wanted)]
        domain, _, name = op.replace("ms.", "com.microsoft.").rpartition(".")
        node = helper.make_node(name, names, results, domain=domain)
        node.attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())
        graph = helper.make_graph(
            [node],
            op,
            [
                helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
                for n, x in self.feeds.items()
            ],
            [onnx.ValueInfoProto(name=name) for name in results if name],
            [
                onnx.numpy_helper.from_array(x.array, name)
                for name, x in given.items()
                if isinstance(x, Weight)
            ],
        )
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
        self.proto = helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def check(self, steps=0, tolerance=2e-5):
        """An integer may be off by `steps`, in one element of fifty."""
        results = tp.compile(tp.from_onnx(self.proto))(**self.feeds)
        results = results if isinstance(results, tuple) else (results,)
        for result, wanted in zip(results, expected(self.proto, self.feeds), strict=True):
            assert (result.shape, result.numpy().dtype) == (wanted.shape, wanted.dtype)
            errors = np.abs(result.numpy().astype(np.float64) - wanted)
            if wanted.dtype.kind == "f":
                limit = max(tolerance, 4 * np.finfo(wanted.dtype).eps)
                assert errors.max() <= limit * np.abs(wanted).max()
            else:
                assert errors.max() <= steps and np.mean(errors > 0) <= 0.02
