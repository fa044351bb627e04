"""ONNX Runtime's results, and how far others are from them."""

from pathlib import Path

import numpy as np

from benchmarks import timing

SLACK = 2  # An error over the tolerance may be this many times ONNX Runtime's own.


def session(source, optimized=True, entries=()):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = timing.THREADS, 3
    if not optimized:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    for entry in entries:
        options.add_session_config_entry(*entry)
    return ort.InferenceSession(source, options, ["CPUExecutionProvider"])


def _exact_session(path, optimized):
    """Without the two shortcuts by which ONNX Runtime departs from what a file says."""
    import onnx

    # A MatMulNBits node may allow it to round the other operand to 8 bits.
    model = onnx.load(path, load_external_data=False)
    for attribute in (each for node in model.graph.node for each in node.attribute):
        if attribute.name == "accuracy_level":
            attribute.i = 0
    entries = [
        # Without VNNI, it would add pairs of products of bytes in 16 bits, where they can saturate.
        ("session.x64quantprecision", "1"),
        ("session.model_external_initializers_file_folder_path", str(Path(path).parent)),
    ]
    return session(model.SerializeToString(), optimized, entries)


class Judge:
    def __init__(self, path):
        self._path = path
        self._session = _exact_session(path, optimized=True)

    def feeds(self, arrays):
        names = (each.name for each in self._session.get_inputs())
        return dict(zip(names, map(np.array, arrays), strict=True))

    def results(self, feeds):
        return self._session.run(None, feeds)

    def _own_error(self, feeds, wanted):
        """How far its results move, unoptimized and with each float input an ulp larger."""
        plain = _exact_session(self._path, optimized=False)
        nudged = {n: np.nextafter(x, 2 * x) if x.dtype.kind == "f" else x for n, x in feeds.items()}
        moved = error(plain.run(None, nudged), wanted)
        return moved if np.isfinite(moved) else 0.0

    def limit(self, tolerance, found, calls):
        """The error to allow. Only a model that magnifies rounding gets more than the tolerance."""
        if found <= tolerance:
            return tolerance
        return max(tolerance, SLACK * max(self._own_error(*each) for each in calls))


def arrays(results):
    return [each.numpy() for each in (results if isinstance(results, tuple) else [results])]


def error(results, wanted):
    """The greatest difference in any output, over that output's greatest magnitude."""
    errors = []
    for got, x in zip(results, wanted, strict=True):
        if (got.shape, got.dtype) != (x.shape, x.dtype):
            return np.inf
        difference = np.abs(got.astype(np.float64) - x).max(initial=0)
        errors.append(difference / (np.abs(x).max(initial=0) or 1))
    return float(np.max(errors))
