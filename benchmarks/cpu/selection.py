"""`nonzero` and `nms` against ONNX Runtime. Each is compiled for a dynamic first dimension."""

import contextlib
from functools import partial

import numpy as np

import tinytrt as tp
from benchmarks import timing
from benchmarks.cpu import contest, libraries, report

IOU = 0.5


def _mask(shape, share):
    return [np.random.default_rng(0).random(shape) < share]


def _boxes(count, objects):
    """A detector's candidates: boxes scattered around each of some objects, and their scores."""
    random = np.random.default_rng(0)
    which = random.integers(objects, size=count)
    centres, halves = (random.uniform(*span, (objects, 2))[which] for span in ((0, 640), (8, 80)))
    corners = np.hstack([centres - halves, centres + halves])
    corners += np.tile(halves, 2) * random.uniform(-0.3, 0.3, (count, 4))
    return [np.float32(corners), np.float32(random.permutation(count) / count)]


ROWS = {
    "nonzero, 8,400 anchors, 1% set": ("nonzero", partial(_mask, (8400,), 0.01)),
    "nonzero, 8,400×80 scores, 0.1% set": ("nonzero", partial(_mask, (8400, 80), 0.001)),
    "nonzero, 32×512 tokens, 15% set": ("nonzero", partial(_mask, (32, 512), 0.15)),
    "nonzero, 1,024×1,024 pixels, 50% set": ("nonzero", partial(_mask, (1024, 1024), 0.5)),
    "nms, 300 boxes of 20 objects": ("nms", partial(_boxes, 300, 20)),
    "nms, 1,000 boxes of 100 objects": ("nms", partial(_boxes, 1000, 100)),
    "nms, 6,000 boxes of 1,000 objects": ("nms", partial(_boxes, 6000, 1000)),
}


def _tinytrt(kind, inputs):
    arrays = inputs()
    function = tp.nonzero if kind == "nonzero" else lambda *given: tp.nms(*given, IOU)
    return libraries.builder(function, arrays, [(0, len(arrays[0]), 4 * len(arrays[0]))])


def _onnx_runtime(kind, inputs):
    import onnx.parser
    import onnxruntime

    arrays = inputs()
    if kind == "nonzero":
        shape = ", ".join(["n", *map(str, arrays[0].shape[1:])])
        graph = f"(bool[{shape}] x) => (int64[rank, count] y) {{ y = NonZero(x) }}"
        feed = {"x": arrays[0]}
    else:
        graph = f"""(float[1, n, 4] boxes, float[1, 1, n] scores) => (int64[count, 3] y)
            <int64 most = {{{len(arrays[1])}}}, float iou = {{{IOU}}}>
            {{ y = NonMaxSuppression(boxes, scores, most, iou) }}"""
        feed = {"boxes": arrays[0][None], "scores": arrays[1][None, None]}
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> g {graph}')
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = timing.THREADS

    def build():
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, ["CPUExecutionProvider"]
        )
        return lambda: session.run(None, feed)[0]

    return build


def run(options):
    found, lines = {}, []
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(contest.Process()) for _ in range(2)]
        for title, (kind, inputs) in ROWS.items():
            report.progress(title)
            ours, peer = (
                contest.enter(process, partial(load, kind, inputs))
                for process, load in zip(processes, (_tinytrt, _onnx_runtime), strict=True)
            )
            wanted = peer.result.T if kind == "nonzero" else peer.result[:, 2]
            if not np.array_equal(ours.result, wanted):
                raise SystemExit(f"{title} differs from ONNX Runtime.")
            contest.race([ours, peer], options.rounds)
            found[title] = {"tinytrt": ours.figures(), "onnxruntime": peer.figures()}
            times = map(report.milliseconds, found[title].values())
            lines.append([title, f"{len(wanted):,}", *times, f"{peer.median / ours.median:.2f}"])
    header = ["Row", "Selected", "tinytrt", "ONNX Runtime", "Speed"]
    report.table("Sizes that depend on data, in ms", header, lines)
    return found
