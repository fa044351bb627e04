"""Resize against ONNX Runtime, over seeded widths, scales and modes. `--all-ops` takes more."""

import random

import numpy as np
import pytest

import tinytrt as tp
from tests.formats.onnx.judge import assert_agrees, expected, normal, parse

MAPPINGS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric"]
MAPPINGS += ["align_corners", "tf_crop_and_resize", "tf_half_pixel_for_nn"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]


def model(scale=None, size=None, region=(0, 1), **attributes):
    """Resizes the last axis of two rows."""
    given = ", ".join(f'{name} = "{value}"' for name, value in attributes.items())
    constant = (
        f"float[4] to = {{1, 1, 1, {scale}}}" if scale else f"int64[4] to = {{1, 1, 2, {size}}}"
    )
    return parse(f"""(float[1, 1, 2, n] x) => (float[a, b, c, d] y)
        <{constant}, float[8] roi = {{0, 0, 0, {region[0]}, 1, 1, 1, {region[1]}}}>
        {{ y = Resize{f"<{given}>" if given else ""}(x, roi, {"" if scale else '"", '}to) }}""")


def compiled(proto, *bounds):
    module = tp.from_onnx(proto)
    return tp.compile(module, args=module.input_infos(n=bounds))


def assert_same_pixels(run, proto, width):
    x = np.arange(1, 2 * width + 1, dtype=np.float32).reshape(1, 1, 2, -1)
    (wanted,) = expected(proto, {"x": x})
    if wanted.shape == x.shape and "tf_crop" in str(proto):
        return  # ONNX Runtime then ignores the region, against the specification.
    np.testing.assert_array_equal(run(x).numpy(), wanted, f"from the width {width}", strict=True)


def test_the_size_is_computed_in_float32(device):
    proto, x = model(0.7), normal(1, 1, 2, 640)
    for run in (tp.from_onnx(proto), compiled(proto, 640), compiled(proto, 2, 640, 4096)):
        assert run(x).shape == (1, 1, 2, 448)


@pytest.mark.parametrize("scale", [0.7, 0.53, 1.05, 1.3, 2.1, 3.3333333, 0.123456, 1.5])
def test_the_size_at_every_dynamic_width(scale):
    fast, widths = compiled(model(scale), 10, 64, 2000), range(10, 2001, 10)
    got = [fast(np.zeros((1, 1, 2, n), np.float32)).shape[-1] for n in widths]
    assert got == [int(np.float32(n) * np.float32(scale)) for n in widths]


@pytest.mark.parametrize("mapping", MAPPINGS)
def test_nearest_picks_the_same_pixels(mapping, device, request):
    pick, many = random.Random(mapping), request.config.getoption("all_ops") and device == "cpu"
    for rounding in ROUNDINGS * 12 if many else pick.sample(ROUNDINGS, 2 if device == "cpu" else 1):
        scale = pick.choice(
            [pick.randint(2, 40) / 10, pick.randint(20, 300) / 100, pick.uniform(0.2, 4), 1.02]
        )
        size = pick.choice([1, 10, pick.randint(2, 700), pick.randint(2, 700)])
        proto = model(
            **pick.choice([{"scale": scale}, {"scale": scale}, {"size": size}]),
            region=sorted(pick.randint(-1, 11) / 10 for _ in "ab"),
            coordinate_transformation_mode=mapping,
            nearest_mode=rounding,
        )
        fast = compiled(proto, 5, 64, 2000)
        for width in [5, 10, 640, *(pick.randint(5, 2000) for _ in range(12))]:
            assert_same_pixels(fast, proto, width)
        if many:
            assert_same_pixels(compiled(proto, width), proto, width)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_interpolation_by_a_fractional_scale(mode):
    for scale in (0.7, 1.3):
        proto = model(scale, mode=mode)
        fast = compiled(proto, 5, 64, 640)
        for width in (10, 640):
            assert_agrees(fast, proto, {"x": normal(1, 1, 2, width)}, 1e-4)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("node", "opset", "scale"),
    [
        ("Upsample<{}, scales = [1.0, 1.0, 2.0, 1.7]>(x)", 7, 1),
        ("Upsample<{}>(x, scales)", 9, 2.5),
        ("Resize<{}>(x, scales)", 10, 1.3),
        ("Resize<{}>(x, scales)", 10, 0.6),
    ],
)
def test_the_forms_before_opset_11(node, opset, scale, mode):
    node = node.format(f'mode = "{mode}"')
    graph = "(float[1, 2, h, w] x) => (float[a, b, c, d] y)"
    proto = parse(f"{graph} <float[4] scales = {{1, 1, 3, {scale}}}> {{ y = {node} }}", opset)
    fast = tp.compile(tp.from_onnx(proto))
    for size in [(3, 10), (7, 33)]:
        assert_agrees(fast, proto, {"x": normal(1, 2, *size)})


FROM_SHAPES = """shape = Shape<start = 2>(x)  lengths = Cast<to = 1>(shape)
    wanted = Cast<to = 1>(to)  scales = Div(wanted, lengths)"""
ON_A_DYNAMIC_IMAGE = [
    ('mode = "linear", antialias = 1', '"", to'),
    ('mode = "cubic", antialias = 1, exclude_outside = 1', '"", to'),
    ('mode = "linear", antialias = 1, keep_aspect_ratio_policy = "not_larger"', '"", to'),
    ('mode = "linear", keep_aspect_ratio_policy = "not_smaller"', '"", to'),
    ('mode = "nearest", keep_aspect_ratio_policy = "not_larger"', '"", to'),
    ('mode = "linear", antialias = 1', "scales"),
    ('mode = "linear"', "scales"),
    ('mode = "nearest"', "scales"),
]


@pytest.mark.parametrize(("attributes", "target"), ON_A_DYNAMIC_IMAGE)
@pytest.mark.sweep(4, simulated=1)
def test_a_dynamic_image_is_resized_to_a_fixed_size(attributes, target, device):
    proto = parse(f"""(float[1, 2, h, w] x) => (float[a, b, c, d] y) <int64[2] to = {{12, 16}}>
        {{ {FROM_SHAPES}  y = Resize<axes = [2, 3], {attributes}>(x, "", {target}) }}""")
    fast = tp.compile(tp.from_onnx(proto))
    for size in [(50, 37), (7, 9), (12, 16), (9, 101), (24, 32)]:
        assert_agrees(fast, proto, {"x": normal(1, 2, *size)}, 1e-4)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_bytes_are_antialiased_as_in_onnx_runtime(mode):
    proto = parse(f"""(uint8[1, 3, h, w] x) => (uint8[a, b, c, d] y) <int64[2] to = {{31, 43}}>
        {{ y = Resize<axes = [2, 3], mode = "{mode}", antialias = 1>(x, "", "", to) }}""")
    x = np.random.default_rng(0).integers(256, size=(1, 3, 100, 67), dtype=np.uint8)
    errors = abs(tp.from_onnx(proto)(x).numpy().astype(int) - expected(proto, {"x": x})[0])
    assert errors.max() <= 1 and errors.mean() < 0.01  # Its fixed-point weights break some ties.


def test_a_length_from_data_has_no_bound_to_scale():
    proto = parse("""(int64[3] shape) => (float[a, b, c] y)
        <float[3] up = {1, 1, 300}, float[3] down = {1, 1, 0.0033333334}> {
        x = ConstantOfShape<value = float[1] {2}>(shape)
        long = Resize(x, "", up)  y = Resize<mode = "linear">(long, "", down) }""")
    assert_agrees(tp.compile(tp.from_onnx(proto)), proto, {"shape": np.array([1, 2, 24])})
