"""Seeded attributes and dynamic sizes, which ONNX's node tests lack, against ONNX Runtime."""

import random

import numpy as np
import pytest

import tinytrt as tp
from tests.formats.onnx import judge
from tests.formats.onnx.judge import normal, onnx
from tinytrt.ir.dtypes import FROM_NUMPY


def grid_sample(rng):
    rank = rng.choice([2, 2, 3])
    attributes = {
        "mode": rng.choice(["nearest", "linear", "cubic"][: 5 - rank]),
        "padding_mode": rng.choice(["zeros", "border", "reflection"]),
        "align_corners": rng.randint(0, 1),
    }
    image, points = ([rng.randint(2, 7) for _ in range(rank)] for _ in range(2))
    return "GridSample", [normal(2, 3, *image), normal(2, *points, rank)], [], attributes


def roi_align(rng):
    count, mode = rng.randint(1, 5), rng.choice(["avg", "avg", "max"])
    corners = 8 + 6 * normal(count, 2)
    boxes = np.concatenate([corners, corners + 9 * abs(normal(2, count).T)], 1)
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": rng.choice(["half_pixel", "output_half_pixel"]),
        "output_height": rng.randint(1, 4),
        "output_width": rng.randint(1, 4),
        "sampling_ratio": rng.choice([0, 0, 1, 2]),
        "spatial_scale": rng.choice([1.0, 0.5]),
    }
    return "RoiAlign", [normal(2, 3, 11, 14), boxes, np.arange(count) % 2], [], attributes


def sliding(rng, image):
    """Attributes, the window, and the number of steps along each dimension."""
    window, strides, dilations = (np.array([rng.randint(1, n) for _ in image]) for n in (3, 3, 2))
    pads = np.array([[rng.randint(0, 2) for _ in image] for _ in range(2)])
    steps = (image + pads.sum(0) - (window - 1) * dilations - 1) // strides + 1
    attributes = {"strides": strides, "dilations": dilations, "pads": pads.ravel()}
    return {name: value.tolist() for name, value in attributes.items()}, window, steps


def deform_conv(rng):
    attributes, window, steps = sliding(rng, (7, 9))
    attributes |= {"group": rng.choice([1, 2, 3]), "offset_group": rng.choice([1, 2, 3])}
    taps = attributes["offset_group"] * window.prod()
    x, kernel = normal(2, 6, 7, 9), normal(12, 6 // attributes["group"], *window)
    inputs = [x, kernel, 2 * normal(2, 2 * taps, *steps), normal(12), normal(2, taps, *steps)]
    return "DeformConv", inputs[: rng.randint(3, 5)], [], attributes


def col2im(rng):
    image = np.array([rng.randint(5, 9) for _ in range(rng.randint(1, 3))])
    attributes, window, steps = sliding(rng, image)
    return "Col2Im", [normal(2, 3 * window.prod(), steps.prod())], [image, window], attributes


def dft(rng):
    inverse, onesided = rng.randint(0, 1), rng.randint(0, 1)
    parts = 1 + inverse if onesided else rng.randint(1, 2)
    constants = [np.array(rng.choice([4, 9, 41, 48])), np.array(rng.choice([1, -2]))]
    return "DFT", [normal(2, 5, 30, parts)], constants, {"inverse": inverse, "onesided": onesided}


def stft(rng):
    parts, length = rng.randint(1, 2), rng.choice([16, 30, 400])
    constants = [np.array(rng.randint(1, 200)), normal(length), np.array(length)]
    return "STFT", [normal(2, 999, parts)], constants, {"onesided": int(parts == 1)}


def mel_weight_matrix(rng):
    sizes = [rng.choice([8, 40, 80]), rng.choice([64, 400, 512]), 16000]
    hertz = [rng.uniform(0, 300), rng.uniform(4000, 8000)]
    return "MelWeightMatrix", [], [*map(np.array, sizes), *np.float32(hertz)], {}


def det(rng):
    x = normal(3, n := rng.randint(1, 12), n)
    x[0, :, 0], x[1, 0, 0] = 0, 0
    return "Det", [x], [], {}


KINDS = [grid_sample, roi_align, deform_conv, col2im, dft, stft, mel_weight_matrix, det]


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
@pytest.mark.sweep(8, simulated=1)
def test_it_agrees(kind, seed, device):
    """Odd seeds are compiled with dynamic sizes, and even ones run eagerly."""
    name, inputs, constants, attributes = kind(random.Random(seed))
    helper, feeds = onnx.helper, {f"x{i}": x for i, x in enumerate(inputs)}
    weights = [onnx.numpy_helper.from_array(np.array(x), f"c{i}") for i, x in enumerate(constants)]
    node = helper.make_node(name, [*feeds, *(each.name for each in weights)], ["y"], **attributes)
    declared = [
        helper.make_tensor_value_info(
            key, helper.np_dtype_to_tensor_dtype(x.dtype), [None] * x.ndim
        )
        for key, x in feeds.items()
    ]
    graph = helper.make_graph(
        [node], name, declared, [helper.make_empty_tensor_value_info("y")], weights
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    run = tp.from_onnx(model)
    if seed % 2:
        fixed = {"DFT": [(0, 3)], "STFT": [(0, 2)], "DeformConv": [(1, dim) for dim in range(4)]}
        shapes = [
            [
                n if (i, dim) in fixed.get(name, ()) else (1, n, 2 * n)
                for dim, n in enumerate(x.shape)
            ]
            for i, x in enumerate(inputs)
        ]
        infos = [
            tp.InputInfo(shape, FROM_NUMPY[x.dtype])
            for shape, x in zip(shapes, inputs, strict=True)
        ]
        run = tp.compile(run, args=infos)
    if name in ("Col2Im", "DFT"):
        # ONNX Runtime departs from ONNX's reference on some windows in 1 and 3 dimensions, and on
        # a one-sided inverse whose input is cut.
        (wanted,) = pytest.importorskip("onnx.reference").ReferenceEvaluator(model).run(None, feeds)
        assert judge.relative_error(run(**feeds).numpy(), wanted) < 2e-6
    else:  # Its transform of 400 samples is 7e-5 from NumPy's.
        judge.assert_agrees(run, model, feeds, 2e-4 if name == "STFT" else 2e-5)
