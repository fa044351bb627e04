"""Single operations and short chains, written once in PyTorch. The other libraries get its export.

Each family has the sizes of well-known models, and then awkward ones from a seeded sample.
"""

import random
from functools import partial

import torch
from torch import nn
from torch.nn import functional as f

CASES = {}  # for each title, a function that gives a module and the shapes of its inputs
_random = random.Random(0)


class Chain(nn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, nn.ParameterList(layers)

    def forward(self, *inputs):
        return self.function(*inputs, *self.layers)


def family(sizes, awkward=0, **choices):
    """`sizes` names tuples of arguments. `awkward` more are drawn, each argument from `choices`."""

    def register(make):
        drawn = [tuple(map(_random.choice, choices.values())) for _ in range(awkward)]
        for source, arguments in [*sizes.items(), *(("drawn", each) for each in drawn)]:
            title = f"{make.__name__.replace('_', ' ')} {arguments} {source}".replace(", ", ",")
            CASES[title] = partial(make, *arguments)

    return register


_CHANNELS, _SIDES = (3, 17, 24, 48, 100, 136, 250), (9, 15, 29, 33, 61)
_ROWS, _WIDTHS = (1, 3, 17, 65, 129, 257), (33, 100, 257, 770, 1001)


@family(
    {
        "ResNet stem": (3, 64, 7, 2, 224), "ResNet 1": (64, 64, 3, 1, 56),
        "ResNet 2": (128, 128, 3, 2, 56), "ResNet 4": (512, 512, 3, 1, 7),
        "ResNet bottleneck": (1024, 256, 1, 1, 14), "ResNet shortcut": (256, 512, 1, 2, 56),
        "MobileNet stem": (3, 32, 3, 2, 224), "MobileNet expand": (16, 96, 1, 1, 112),
        "MobileNet project": (144, 24, 1, 1, 56), "VGG": (3, 64, 3, 1, 224),
        "ViT patches": (3, 768, 16, 16, 224), "ConvNeXt stem": (3, 96, 4, 4, 224),
        "ConvNeXt down": (96, 192, 2, 2, 56), "VAE in": (4, 512, 3, 1, 32),
        "VAE out": (128, 3, 3, 1, 128), "UNet out": (320, 4, 3, 1, 32), "YOLO": (16, 32, 3, 2, 160),
        "Inception": (48, 64, 5, 1, 35), "mask head": (64, 1, 1, 1, 160),
    },
    14, inputs=_CHANNELS, outputs=_CHANNELS, size=(1, 3, 5), stride=(1, 1, 2), side=_SIDES,
)  # fmt: skip
def convolution(inputs, outputs, size, stride, side):
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2 if size > stride else 0)
    return nn.Sequential(layer, nn.ReLU()), [(1, inputs, side, side)]


@family(
    {
        "MobileNet 1": (32, 3, 1, 112), "MobileNet 2": (96, 3, 2, 112),
        "MobileNet 3": (144, 3, 1, 56), "MobileNet 5": (576, 3, 1, 14),
        "MobileNet 7": (960, 3, 1, 7), "EfficientNet": (240, 5, 1, 28),
        "EfficientNet 6": (672, 5, 2, 14), "ConvNeXt 1": (96, 7, 1, 56),
        "ConvNeXt 3": (384, 7, 1, 14),
    },
    7, channels=_CHANNELS, size=(3, 5, 7), stride=(1, 2), side=_SIDES,
)  # fmt: skip
def depthwise_convolution(channels, size, stride, side):
    layer = nn.Conv2d(channels, channels, size, stride, size // 2, groups=channels)
    return nn.Sequential(layer, nn.ReLU6()), [(1, channels, side, side)]


@family(
    {
        "ResNeXt 1": (32, 4, 1, 56), "ResNeXt 2": (32, 8, 2, 56), "ResNeXt 3": (32, 16, 1, 14),
        "ResNeXt 4": (32, 32, 1, 7), "RegNetX": (10, 16, 1, 14), "RegNetY": (6, 24, 1, 28),
        "AlexNet": (2, 192, 1, 13),
    },
    5, groups=(2, 3, 5, 12), width=(2, 7, 20, 56), stride=(1, 2), side=_SIDES,
)  # fmt: skip
def grouped_convolution(groups, width, stride, side):
    layer = nn.Conv2d(groups * width, groups * width, 3, stride, 1, groups=groups)
    return nn.Sequential(layer, nn.ReLU()), [(1, groups * width, side, side)]


@family(
    {
        "DeepLab": (256, 256, 2, 33), "DeepLab pyramid": (320, 256, 12, 33),
        "U2-Net": (32, 32, 4, 40),
    },
    4, inputs=_CHANNELS, outputs=_CHANNELS, dilation=(2, 3, 6), side=_SIDES,
)  # fmt: skip
def dilated_convolution(inputs, outputs, dilation, side):
    return nn.Conv2d(inputs, outputs, 3, 1, dilation, dilation), [(1, inputs, side, side)]


@family(
    {
        "Whisper 1": (80, 384, 3, 1, 1, 1, 3000), "Whisper 2": (384, 384, 3, 2, 1, 1, 3000),
        "wav2vec 1": (1, 512, 10, 5, 1, 1, 16000), "wav2vec 2": (512, 512, 3, 2, 1, 1, 800),
        "wav2vec positions": (768, 768, 128, 1, 1, 16, 50),
        "HiFi-GAN": (128, 128, 7, 1, 3, 1, 2000), "HiFi-GAN 4": (32, 32, 11, 1, 5, 1, 16000),
        "HiFi-GAN out": (32, 1, 7, 1, 1, 1, 32000), "VITS": (192, 384, 5, 1, 1, 1, 200),
        "Conformer": (256, 256, 31, 1, 1, 256, 250), "Mamba": (1536, 1536, 4, 1, 1, 1536, 128),
        "Silero": (1, 258, 256, 128, 1, 1, 640),
    },
    6, inputs=_CHANNELS, outputs=_CHANNELS, size=(3, 9), stride=(1, 3), dilation=(1, 2),
    groups=(1,), length=_WIDTHS,
)  # fmt: skip
def convolution_1d(inputs, outputs, size, stride, dilation, groups, length):
    layer = nn.Conv1d(inputs, outputs, size, stride, size // 2 * dilation, dilation, groups)
    return layer, [(1, inputs, length)]


@family(
    {
        "U-Net": (256, 128, 2, 2, 1, 32), "DCGAN": (256, 128, 4, 2, 1, 16),
        "DCGAN out": (64, 3, 4, 2, 1, 64), "DBNet": (24, 24, 2, 2, 1, 160),
        "DBNet out": (24, 1, 2, 2, 1, 320), "SAM": (256, 64, 2, 2, 1, 64),
        "DPT": (96, 96, 4, 4, 1, 24), "FCN": (21, 21, 16, 8, 21, 28),
        "CycleGAN": (128, 64, 3, 2, 1, 64),
    },
    6, inputs=_CHANNELS, outputs=_CHANNELS, size=(3, 4, 5), stride=(1, 2, 3), groups=(1,),
    side=_SIDES,
)  # fmt: skip
def transposed_convolution(inputs, outputs, size, stride, groups, side):
    layer = nn.ConvTranspose2d(inputs, outputs, size, stride, (size - stride) // 2, groups=groups)
    return layer, [(1, inputs, side, side)]


@family(
    {
        "HiFi-GAN 1": (256, 128, 16, 8, 1, 200), "HiFi-GAN 3": (64, 32, 4, 2, 1, 8000),
        "EnCodec": (256, 128, 10, 5, 1, 600), "inverse STFT": (22, 1, 20, 5, 1, 6000),
        "vocoder's STFT": (1026, 1, 1024, 256, 1, 100), "StyleTTS": (512, 512, 3, 2, 512, 100),
    },
)  # fmt: skip
def transposed_convolution_1d(inputs, outputs, size, stride, groups, length):
    padding = (size - stride) // 2
    layer = nn.ConvTranspose1d(inputs, outputs, size, stride, padding, groups=groups)
    return layer, [(1, inputs, length)]


_IMAGES = {"UNet": (320, 32), "VAE": (128, 96), "UNet middle": (1280, 8), "style": (32, 128)}


@family(_IMAGES, 3, channels=(32, 96, 160), side=_SIDES)
def group_norm(channels, side):
    return nn.Sequential(nn.GroupNorm(32, channels), nn.SiLU()), [(1, channels, side, side)]


def _between_convolutions(channels, side, *layers):
    first, last = (nn.Conv2d(*pair, 3, 1, 1) for pair in ((16, channels), (channels, 16)))
    return nn.Sequential(first, *layers, last), [(1, 16, side, side)]


@family(_IMAGES, 3, channels=(32, 96, 160), side=_SIDES)
def group_norm_between_convolutions(channels, side):
    return _between_convolutions(channels, side, nn.GroupNorm(32, channels), nn.SiLU())


@family(_IMAGES, 2, channels=_CHANNELS, side=_SIDES)
def instance_norm_between_convolutions(channels, side):
    return _between_convolutions(channels, side, nn.InstanceNorm2d(channels, affine=True))


@family({"segmentation": (21, 128), "ADE20K": (150, 64)}, 2, channels=_CHANNELS, side=_SIDES)
def softmax_between_convolutions(channels, side):
    return _between_convolutions(channels, side, nn.Softmax(1))


_MODES = ("nearest", "bilinear", "bicubic")


@family(
    {
        "UNet": ("nearest", 320, 32), "VAE": ("bilinear", 128, 96),
        "UNet middle": ("bicubic", 1280, 8), "FPN": ("nearest", 256, 25),
        "U-Net": ("bilinear", 64, 64),
    },
    4, mode=_MODES, channels=_CHANNELS, side=_SIDES,
)  # fmt: skip
def upsample(mode, channels, side):
    return nn.Upsample(scale_factor=2, mode=mode), [(1, channels, side, side)]


@family(
    {"UNet": ("nearest", 128, 32), "U-Net": ("bilinear", 64, 48)},
    3, mode=_MODES[:2], channels=_CHANNELS, side=_SIDES,
)  # fmt: skip
def upsample_between_convolutions(mode, channels, side):
    return _between_convolutions(channels, side, nn.Upsample(scale_factor=2, mode=mode))


@family(
    {"UNet": (2, 128, 32), "DenseNet": (6, 32, 28), "YOLO": (4, 32, 40)},
    3, pieces=(2, 3, 5), channels=_CHANNELS, side=_SIDES,
)  # fmt: skip
def concatenated_convolutions(pieces, channels, side):
    def run(x, last, *layers):
        return last(torch.cat([layer(x).relu() for layer in layers], 1))

    layers = [nn.Conv2d(16, channels, 3, 1, 1) for _ in range(pieces)]
    return Chain(run, nn.Conv2d(pieces * channels, 32, 1), *layers), [(1, 16, side, side)]


@family(
    {
        "cache": (2, 2, 12, 512, 64), "skip": (2, 1, 320, 32, 32), "heads": (3, 3, 3, 6400, 85),
        "boxes": (4, 3, 1, 8400, 1), "DenseNet": (12, 1, 32, 28, 28),
    },
    4, pieces=(2, 3, 9), dim=(1, 2, 3), a=_CHANNELS, b=_SIDES, c=_SIDES,
)  # fmt: skip
def concatenate(pieces, dim, *shape):
    return Chain(lambda *xs: torch.cat(xs, dim)), [(1, *shape)] * pieces


@family(
    {"ResNet": (3, 2, 64, 112), "VGG": (2, 2, 128, 112), "YOLO": (5, 1, 128, 20)},
    3, size=(2, 3), stride=(1, 2), channels=_CHANNELS, side=_SIDES,
)  # fmt: skip
def max_pool(size, stride, channels, side):
    return nn.MaxPool2d(size, stride, (size - 1) // 2), [(1, channels, side, side)]


@family(
    {"DenseNet": (2, 2, 128, 56), "Inception": (3, 1, 192, 35), "ResNet": (7, 7, 2048, 7)},
    3, size=(2, 3), stride=(1, 2), channels=_CHANNELS, side=_SIDES,
)  # fmt: skip
def average_pool(size, stride, channels, side):
    return nn.AvgPool2d(size, stride, int(size == 3)), [(1, channels, side, side)]


@family(
    {"EfficientNet 2": (96, 56), "EfficientNet 6": (672, 14)},
    2, channels=_CHANNELS, side=_SIDES,
)  # fmt: skip
def squeeze_and_excite(channels, side):
    def run(x, first, down, up):
        x = f.silu(first(x))
        return x * up(f.silu(down(x.mean((2, 3), keepdim=True)))).sigmoid()

    first = nn.Conv2d(channels, channels, 3, 1, 1, groups=channels)
    layers = first, nn.Conv2d(channels, 16, 1), nn.Conv2d(16, channels, 1)
    return Chain(run, *layers), [(1, channels, side, side)]


@family(
    {
        "BERT": (128, 768, 3072), "BERT down": (128, 3072, 768), "ViT": (197, 768, 768),
        "one token": (1, 960, 2560), "four tokens": (4, 2048, 2048), "Swin": (3136, 96, 288),
        "classifier": (1, 2048, 1000), "tagger": (512, 768, 9), "LoRA": (256, 1024, 8),
        "LoRA up": (256, 8, 1024), "router": (128, 1024, 32), "boxes": (100, 256, 4),
    },
    12, rows=_ROWS, depth=_WIDTHS, columns=(5, *_WIDTHS),
)  # fmt: skip
def linear(rows, depth, columns):
    return nn.Linear(depth, columns), [(rows, depth)]


@family(
    {
        "scores": (12, 128, 64, 128), "similarity": (1, 64, 384, 4096), "points": (1024, 3, 3, 3),
        "masks": (1, 100, 256, 4096),
    },
    5, batch=(1, 5, 33), rows=_ROWS, depth=_SIDES, columns=_WIDTHS,
)  # fmt: skip
def batched_product(batch, rows, depth, columns):
    return Chain(torch.matmul), [(batch, rows, depth), (batch, depth, columns)]


@family(
    {
        "one token": (1, 16, 512, 512), "eight tokens": (8, 16, 512, 256),
        "prompt": (64, 8, 256, 256),
    },
)  # fmt: skip
def gathered_experts(tokens, experts, depth, columns):
    def run(x, weights):
        return x @ weights[x[:, 0, :experts].argmax(-1)]

    return Chain(run, nn.Parameter(torch.randn(experts, depth, columns))), [(tokens, 1, depth)]


@family(
    {
        "BERT": (1, 12, 128, 128, 64), "ViT": (1, 12, 197, 197, 64), "DINOv2": (1, 6, 257, 257, 64),
        "Whisper": (1, 6, 1500, 1500, 64), "UNet": (1, 8, 1024, 1024, 40),
        "UNet's text": (1, 8, 1024, 77, 40), "VAE": (1, 1, 1024, 1024, 512),
        "decoding": (1, 12, 1, 512, 64), "DETR": (1, 8, 100, 850, 32), "CLIP": (1, 8, 77, 77, 64),
    },
    7, batch=(1, 3), heads=(1, 5), queries=_ROWS, keys=_ROWS[2:], depth=(24, 64, 80),
)  # fmt: skip
def attention(batch, heads, queries, keys, depth):
    shapes = [(batch, heads, length, depth) for length in (queries, keys, keys)]
    return Chain(lambda q, k, v: f.scaled_dot_product_attention(q, k, v)), shapes


@family(
    {
        "Swin 1": (64, 3, 49, 32), "Swin 3": (4, 12, 49, 32), "Swin V2": (16, 6, 64, 32),
        "SAM": (25, 12, 196, 64), "T5": (1, 8, 128, 64), "MobileViT": (4, 4, 16, 60),
    },
    3, windows=(9, 30), heads=(2, 5), length=(9, 25, 36), depth=(16, 40),
)  # fmt: skip
def attention_with_bias(windows, heads, length, depth):
    def run(q, k, v, bias):
        return (q @ k.transpose(2, 3) * depth**-0.5 + bias).softmax(-1) @ v

    bias = nn.Parameter(torch.randn(heads, length, length))
    return Chain(run, bias), [(windows, heads, length, depth)] * 3


_MATRICES = {
    "BERT": (128, 768),
    "Swin": (3136, 96),
    "vocabulary": (8, 50257),
    "scores": (1536, 128),
}


def _on_rows(name, function, awkward=2):
    def make(rows, width):
        return Chain(function), [(rows, width)]

    make.__name__ = name
    family(_MATRICES, awkward, rows=_ROWS[2:], width=_WIDTHS)(make)


_on_rows("softmax", lambda x: x.softmax(-1))
_on_rows("log_softmax", lambda x: x.log_softmax(-1), 1)
_on_rows("layer_norm", lambda x: f.layer_norm(x, [int(x.shape[-1])]), 1)
_on_rows("rms_norm", lambda x: x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6), 1)
_on_rows("gelu", f.gelu, 1)
_on_rows("mish", f.mish, 1)
_on_rows("sum_of_columns", lambda x: x.sum(0), 1)
_on_rows("argmax", lambda x: x.argmax(-1), 1)
_on_rows("cumsum", lambda x: x.cumsum(-1), 1)
_on_rows("transpose", lambda x: x.t().contiguous(), 1)
_on_rows("sort", lambda x: x.sort(-1)[0])


@family(
    {
        "sampling": (1, 50257, 50), "beams": (4, 32000, 8), "router": (512, 64, 8),
        "detector": (1, 672000, 300), "search": (16, 100000, 10), "classifier": (32, 1000, 5),
    },
    3, rows=_ROWS, width=_WIDTHS, k=(1, 3, 30),
)  # fmt: skip
def top_k(rows, width, k):
    return Chain(lambda x: x.topk(k)[0]), [(rows, width)]


@family({"ESPCN": (3, 3, 128), "EDSR": (2, 64, 48)}, 2, scale=(2, 4), channels=(3, 17), side=_SIDES)
def pixel_shuffle(scale, channels, side):
    return nn.PixelShuffle(scale), [(1, channels * scale**2, side, side)]


@family(
    {"style": (4, 3, 256), "CycleGAN": (1, 256, 64)},
    2, edge=(1, 3), channels=_CHANNELS, side=_SIDES,
)  # fmt: skip
def reflection_padding(edge, channels, side):
    return nn.ReflectionPad2d(edge), [(1, channels, side, side)]


@family({"Swin 1": (56, 96), "Swin 3": (14, 384)})
def shifted_windows(side, channels):
    def run(x):
        x = x.roll((-3, -3), (1, 2)).view(side // 7, 7, side // 7, 7, channels)
        return x.transpose(1, 2).reshape(-1, 49, channels)

    return Chain(run), [(1, side, side, channels)]


@family(
    {"Llama": (15, 256, 64), "one token": (32, 1, 128)},
    1, heads=(3,), length=_ROWS, depth=(40, 80),
)  # fmt: skip
def rotary_embedding(heads, length, depth):
    def run(x, cos, sin):
        return x * cos + torch.cat([-x[..., depth // 2 :], x[..., : depth // 2]], -1) * sin

    return Chain(run), [(1, heads, length, depth), (length, depth), (length, depth)]


@family(
    {
        "ResNet 1": (64, 64, 3, 1, 56), "ResNet 3": (256, 256, 3, 1, 14),
        "ResNet bottleneck": (1024, 256, 1, 1, 14), "MobileNet": (144, 144, 3, 144, 56),
    },
    3, inputs=_CHANNELS, outputs=_CHANNELS, size=(1, 3), groups=(1,), side=_SIDES,
)  # fmt: skip
def quantized_convolution(inputs, outputs, size, groups, side):
    """In ONNX's QDQ form. The scales are powers of two, so that the sums are exact."""

    def run(x, weight):
        x = torch.fake_quantize_per_tensor_affine(x, 2**-4, 128, 0, 255)
        weight = torch.fake_quantize_per_tensor_affine(weight, 2**-6, 0, -128, 127)
        y = f.conv2d(x, weight, padding=size // 2, groups=groups)
        return torch.fake_quantize_per_tensor_affine(y, 2**-4, 128, 0, 255)

    weight = nn.Parameter(torch.randn(outputs, inputs // groups, size, size) / 8)
    return Chain(run, weight), [(1, inputs, side, side)]
