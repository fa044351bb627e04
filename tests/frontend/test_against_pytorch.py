"""Convolution, pooling, resizing, the norms and attention, over a seeded sweep of parameters."""

import random

import numpy as np
import pytest

import tinytrt as tp
from tests.support import assert_close, normal, run, seeded

torch = pytest.importorskip("torch")
F = torch.nn.functional


def agree(ours, theirs, x, seed, tolerance=1e-4):
    """Every other case has dynamic batch and image sizes."""
    dynamic = [dim for dim in range(x.ndim) if dim != 1] if seed % 2 else []
    assert_close(run(ours, x, dynamic=dynamic), theirs(torch.from_numpy(x)), tolerance)


def weights(module):
    return {name: torch.from_numpy(x.numpy()) for name, x in module.state_dict().items()}


def geometry(seed):
    pick, rank = random.Random(seed).randint, seed % 3 + 1
    kernel, stride, dilation = ([pick(1, most) for _ in range(rank)] for most in (3, 3, 2))
    padding = [(pick(0, k - 1), pick(0, k - 1)) for k in kernel]
    return (
        pick,
        rank,
        kernel,
        stride,
        dilation,
        padding,
        [pick(6, 40 // rank - 4) for _ in range(rank)],
    )


def padded(x, padding, value=0.0):
    return F.pad(x, [n for pair in reversed(padding) for n in pair], value=value)


@pytest.mark.parametrize("seed", range(18))
@pytest.mark.sweep(simulated=5)
def test_convolution_and_its_transpose(seed, device):
    pick, rank, kernel, stride, dilation, padding, image = geometry(seed)
    groups = pick(1, 3)
    arguments = (
        groups * pick(1, 3),
        groups * pick(1, 4),
        kernel,
        stride,
        padding,
        dilation,
        groups,
        seed % 4 > 0,
    )
    x = normal(2, arguments[0], *image)
    common = {"stride": stride, "dilation": dilation, "groups": groups}

    conv = seeded(tp.Conv(*arguments))
    forward = getattr(F, f"conv{rank}d")
    agree(conv, lambda x: forward(padded(x, padding), **weights(conv), **common), x, seed)

    transposed = seeded(tp.ConvTranspose(*arguments))
    backward, crop = getattr(F, f"conv_transpose{rank}d"), [(-a, -b) for a, b in padding]
    agree(transposed, lambda x: padded(backward(x, **weights(transposed), **common), crop), x, seed)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.sweep(simulated=5)
def test_pooling(seed, device):
    _, rank, kernel, stride, _, padding, image = geometry(seed)
    even = [(k // 2, k // 2) for k in kernel]
    largest, mean = getattr(F, f"max_pool{rank}d"), getattr(F, f"avg_pool{rank}d")
    x = normal(2, 3, *image) - 5
    agree(
        lambda x: tp.maxpool(x, kernel, stride, padding),
        lambda x: largest(padded(x, padding, -np.inf), kernel, stride),
        x,
        seed,
    )
    agree(
        lambda x: tp.avgpool(x, kernel, None, padding),
        lambda x: mean(padded(x, padding), kernel, 1),
        x,
        seed,
    )
    agree(
        lambda x: tp.avgpool(x, kernel, stride, even, count_include_pad=False),
        lambda x: mean(x, kernel, stride, [low for low, _ in even], count_include_pad=False),
        x,
        seed,
    )


def interpolate_by(x, scales, options):
    if options["mode"] == "nearest" and len(scales) == 2:
        # For small 2-D images alone, PyTorch ignores a scale that keeps or doubles the size.
        return interpolate_by(x[:, :, None], [1.0, *scales], options)[:, :, 0]
    return F.interpolate(x, scale_factor=scales, **options)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.sweep(simulated=5)
def test_resize(mode, seed, device):
    pick = random.Random(seed)
    rank = 2 if mode == "cubic" else seed % 3 + 1
    x = normal(2, 2, *(pick.randint(2, 9) for _ in range(rank)))
    align = mode != "nearest" and seed % 4 >= 2
    theirs = {"nearest": mode, "cubic": "bicubic"}.get(mode, ["", "bi", "tri"][rank - 1] + mode)
    options = {"mode": theirs, "align_corners": None if mode == "nearest" else align}
    size = [pick.randint(1, 14) for _ in range(rank)]
    scales = [pick.choice([0.5, 0.7, 1.0, 1.1, 1.5, 2.0, 3.0]) for _ in range(rank)]
    agree(
        lambda x: tp.resize(x, (*x.shape[:2], *size), mode, align),
        lambda x: F.interpolate(x, size, **options),
        x,
        seed,
    )
    agree(
        lambda x: tp.resize(x, scales=(1, 1, *scales), mode=mode, align_corners=align),
        lambda x: interpolate_by(x, scales, options),
        x,
        seed,
    )


@pytest.mark.parametrize("seed", range(6))
def test_norms(seed, device):
    pick, _, _, _, _, _, image = geometry(seed)
    groups, eps = pick(1, 3), 10.0 ** -pick(1, 6)
    channels = groups * pick(1, 3)
    x = normal(2, channels, *image) * 3 + 1
    last = x.shape[-pick(1, 2) :]
    for module, theirs in [
        (tp.LayerNorm(last, eps=eps), lambda x, **w: F.layer_norm(x, last, **w)),
        (tp.RMSNorm(last, eps=eps), lambda x, **w: F.rms_norm(x, last, **w)),
        (tp.GroupNorm(groups, channels, eps=eps), lambda x, **w: F.group_norm(x, groups, **w)),
        (tp.InstanceNorm(channels, eps=eps), F.instance_norm),
        (tp.BatchNorm(channels, eps=eps), F.batch_norm),
    ]:
        seeded(module)
        if isinstance(module, tp.BatchNorm):
            module.running_var = abs(module.running_var)
        agree(module, lambda x, m=module, f=theirs: f(x, **weights(m), eps=eps), x, seed)


@pytest.mark.parametrize("mask", [None, "causal", "bool", "float"])
@pytest.mark.parametrize("queries, key_heads", [(1, 2), (19, 4), (40, 1)])
@pytest.mark.sweep(simulated=5)
def test_attention(queries, key_heads, mask, device):
    q, k, v = normal(2, 4, queries, 8), normal(2, key_heads, 23, 8), normal(2, key_heads, 23, 12)
    masks = {"bool": [normal(2, 1, queries, 23) > -1], "float": [normal(queries, 23)]}.get(mask, [])
    options = {"is_causal": mask == "causal", "scale": 0.2 if mask else None}
    got = run(
        lambda *x: tp.scaled_dot_product_attention(*x, **options),
        q,
        k,
        v,
        *masks,
        dynamic=[2] * (queries > 1),
    )
    tensors = map(torch.from_numpy, (q, k, v, *masks))
    assert_close(got, F.scaled_dot_product_attention(*tensors, **options, enable_gqa=True))


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    "kind", ["nearest 2", "bilinear 2", "bicubic 2", "nearest 3", "bilinear 3"]
)
@pytest.mark.sweep(3, simulated=0)
def test_grid_sample(kind, padding, align_corners, device):
    mode, rank = kind[:-2], int(kind[-1])
    x, grid = normal(2, 3, *(1, 4, 5)[-rank:]), 1.5 * normal(2, *(2, 6, 19)[-rank:], rank)
    grid[0] = np.round(grid[0] * 2) / 2  # on edges, and halfway between pixels
    options = (mode, padding, align_corners)
    dynamic = range(rank + 1) if align_corners else ()
    got = run(lambda x, grid: tp.grid_sample(x, grid, *options), x, grid, dynamic=dynamic)
    assert_close(got, F.grid_sample(torch.from_numpy(x), torch.from_numpy(grid), *options))


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.sweep(2, simulated=0)
def test_stft(seed, device):
    rng = random.Random(seed)
    n_fft, x = rng.choice([16, 37, 64, 400]), normal(2, rng.randint(400, 700))
    width = rng.choice([n_fft, n_fft - 3])
    window, before = normal(width), (n_fft, rng.choice([None, 7, 160]), width)
    center, normalized, onesided = (rng.random() < 0.7 for _ in range(3))
    after = (
        center,
        rng.choice(["reflect", "constant", "replicate", "circular"]),
        normalized,
        onesided,
    )

    def theirs(x):
        spectra = torch.stft(x, *before, torch.from_numpy(window), *after, return_complex=True)
        return torch.view_as_real(spectra)

    got = run(lambda x: tp.stft(x, *before, window, *after), x, dynamic=(0, 1) if seed % 3 else ())
    assert_close(got, theirs(torch.from_numpy(x)), 1e-4)
