"""ONNX Runtime as the judge, and models written as text."""

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def parse(graph, opset=21, functions=""):
    microsoft = ', "com.microsoft" : 1' if "com.microsoft" in graph else ""
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1{microsoft}]>'
    return onnx.parser.parse_model(f"{header} model {graph} {functions}")


def expected(model, feeds):
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    return onnxruntime.InferenceSession(source).run(None, feeds)


def relative_error(result, reference):
    """The greatest difference, over the greatest magnitude."""
    assert (result.shape, result.dtype) == (reference.shape, reference.dtype)
    difference = np.abs(result.astype(np.float64) - reference)
    return difference.max(initial=0) / (np.abs(reference).max(initial=0) or 1)


def assert_agrees(run, model, feeds, tolerance=1e-5):
    results = run(**feeds)
    results = results if isinstance(results, tuple) else (results,)
    for result, reference in zip(results, expected(model, feeds), strict=True):
        assert relative_error(result.numpy(), reference) <= tolerance


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def tokens(batch, length, vocabulary):
    """Ids, and a mask that hides the second half of the last row."""
    mask = np.ones((batch, length), np.int64)
    mask[-1, length // 2 + 1 :] = 0
    return np.random.default_rng(length).integers(vocabulary, size=mask.shape), mask
