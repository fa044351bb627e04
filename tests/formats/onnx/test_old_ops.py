"""Ops that only old models hold, and that the node tests do not cover."""

import numpy as np

import tinytrt as tp
from tests.formats.onnx.judge import assert_agrees, normal, parse


def test_max_roi_pool(device):
    proto = parse("""(float[2, 3, h, 7] x, float[k, 5] rois) => (y) {
        y = MaxRoiPool<pooled_shape = [3, 2], spatial_scale = 0.5>(x, rois) }""")
    model, rng = tp.from_onnx(proto), np.random.default_rng(0)
    rois = np.hstack([rng.integers(2, size=(40, 1)), rng.integers(-5, 22, (40, 4))]).astype("f4")
    fast = tp.compile(model, args=model.input_infos(h=(1, 4, 9), k=(1, 4, 40)))
    assert_agrees(fast, proto, {"x": normal(2, 3, 9, 7), "rois": rois})


def test_experimental_ops():
    proto = parse(
        """(float[1, 2, 5, 6] x) => (a, b, c, d, e, f, g, h, i, j)
        <int64[1] start = {1}, int64[1] end = {-1}, int64[1] axis = {3}> {
        a = Affine<alpha = 2.0, beta = 0.5>(x)  b = ScaledTanh<alpha = 2.0, beta = 0.5>(x)
        c = ParametricSoftplus<alpha = 2.0, beta = 0.5>(x)  d = Scale<scale = 3.0>(x)
        e = ImageScaler<scale = 0.5, bias = [1.0, -2.0]>(x)  f = Crop<border = [1, 2, 3, 0]>(x)
        g = Crop<border = [1, 2, 0, 0], scale = [2, 3]>(x)  h = DynamicSlice(x, start, end, axis)
        i = ThresholdedRelu<alpha = 0.5>(x)  j = MeanVarianceNormalization<across_channels = 1>(x)
        }""",
        opset=8,
    )
    model = tp.from_onnx(proto)
    assert_agrees(tp.compile(model, args=model.input_infos()), proto, {"x": normal(1, 2, 5, 6)})
