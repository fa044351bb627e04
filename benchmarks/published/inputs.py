"""Seeded inputs that look enough like a model's own for its results to vary."""

import numpy as np

_WORDS = ["the", "compiler", "fuses", "12", "kernels", "and", "reads", "each", "weight", "once"]
_WORDS += ["in", "0.5", "ms"]


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def ids(count, *shape):
    return np.random.default_rng(shape).integers(1, count, shape)


def text(batch, length):
    """The bytes of words and punctuation, in no language."""
    pieces = np.random.default_rng(batch).choice([*_WORDS, *"(){};=,\n"], batch * length)
    return np.frombuffer(" ".join(pieces).encode(), np.uint8, batch * length).reshape(batch, length)


def voice(batch, samples):
    """A vowel of a wavering pitch, over a little noise, at 16 kHz."""
    time = np.arange(batch * samples).reshape(batch, samples) / 16000
    phase = 2 * np.pi * (140 * time + 3 * np.sin(9 * time))
    harmonics = sum(np.sin(n * phase) / (1 + abs(n - 5)) for n in range(1, 20))
    return np.float32(0.1 * harmonics + 0.01 * normal(batch, samples))


def picture(height, width, seed=0):
    """Lines of words on grainy paper, as bytes of the shape [height, width, 3]."""
    from PIL import Image, ImageDraw, ImageFont

    random = np.random.default_rng(seed)
    image = Image.fromarray(random.integers(225, 256, (height, width, 3), np.uint8))
    size = height * 2 // 3 if height <= 64 else 18
    for top in range(height // 12, height - size, 2 * size):
        words = " ".join(random.permutation(_WORDS))
        ImageDraw.Draw(image).text((6, top), words, "black", ImageFont.load_default(size))
    return np.array(image)


def page(batch, height, width):
    """Such pictures with their channels first, from -1 to 1."""
    pictures = np.stack([picture(height, width, seed) for seed in range(batch)])
    return np.float32(pictures.transpose(0, 3, 1, 2) / 127.5 - 1).copy()


def sentences(batch, length):
    mask = np.ones((batch, length), np.int64)
    mask[1:, length // 2 :] = 0
    return [ids(30000, batch, length), mask, np.zeros_like(mask)]


def whisper_step(tokens, past, frames):
    """The merged decoder takes one branch for a prompt, and the other once it has a cache."""
    lengths = (past, past, *[frames * bool(past)] * 2)
    caches = [normal(1, 6, n + layer, 64)[:, :, :n] for layer in range(4) for n in lengths]
    return [ids(50000, 1, tokens), normal(1, frames, 384), *caches, np.array([past > 0])]


def llama_step(layers, tokens, past):
    caches = list(normal(2 * layers, 1, 3, past, 64) / 4)
    return [ids(49000, 1, tokens), np.ones((1, past + tokens), np.int64), *caches]
