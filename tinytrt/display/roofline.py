"""The roofline plot: kernels against the device's peak arithmetic rate and memory bandwidth."""

from __future__ import annotations

import functools
import io
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tinytrt.backends import select
from tinytrt.compiler import pipeline
from tinytrt.frontend.functions import reductions
from tinytrt.frontend.inputs import InputInfo
from tinytrt.frontend.tensor import Tensor
from tinytrt.frontend.tracing import trace
from tinytrt.ir.dtypes import float32
from tinytrt.program.call import Timings
from tinytrt.runtime import buffers
from tinytrt.runtime.devices import Device
from tinytrt.runtime.extras import require

_WIDTH, _MOST_ROWS = 512, 1 << 17  # 256 MiB
_LONG_ENOUGH = 0.015  # seconds: on a CPU, long enough to read more than its caches hold
_MOST_NAMED = 7  # Matplotlib's eighth colour is gray, which marks the unnamed kernels.
_TEXT_COLOUR = "#010101"  # A page replaces it with the colour of its text.


class Roofs(NamedTuple):
    gflops_per_second: float
    gigabytes_per_second: float


@functools.cache
def roofs(device: Device) -> Roofs:
    """Measures both peaks, with a large float32 product and a sum of many rows."""
    weight = Tensor(np.ones((_WIDTH, _WIDTH), np.float32))
    product = max(_rates(lambda x: x @ weight, device))
    # Only the largest matrix counts, since the smaller ones fit in a cache.
    *_, reading = _rates(lambda x: reductions.sum(x, 1), device)
    return Roofs(2 * _WIDTH * product / 1e9, float32.numpy.itemsize * reading / 1e9)


def _rates(function: Callable[[Tensor], Tensor], device: Device) -> Iterator[float]:
    """Elements per second, for a matrix that doubles until a call is long enough to time."""
    module = trace(function, [InputInfo(((1, 4096, _MOST_ROWS), _WIDTH), float32)], None).module
    target = select.target_for(device)
    program = select.load(pipeline.lower(module, target, optimize=True), target, device)
    rows = 8
    while True:
        sized = program.sized({module.main.sizes[0]: rows})
        x = buffers.from_array(np.ones((rows, _WIDTH), np.float32)).on(device)
        result, runs = (
            buffers.allocate(device, sized.result_bytes[0]),
            [Timings() for _ in range(3)],
        )
        for timings in runs:
            program.run(sized, [x], [result], (), None, timings)
        best = min(sum(timings.seconds.values()) for timings in runs)
        yield float(rows * _WIDTH / best)
        if best >= _LONG_ENOUGH or rows == _MOST_ROWS:
            return
        rows *= 2


def figure(kernels: Sequence[Any], device: Device) -> Any:
    """A Matplotlib figure of `KernelProfile`s, with the first few in the legend."""
    drawn = require("matplotlib.figure", "display", "Plotting").Figure((7.5, 3.6), layout="tight")
    axes, (arithmetic, memory) = drawn.subplots(), roofs(device)
    total = sum(each.seconds for each in kernels)
    placed = [each for each in kernels if each.flops and each.bytes and each.seconds]
    ridge = arithmetic / memory
    span = [ridge / 8, ridge * 4, *(each.flops / each.bytes for each in placed)]
    left, right = min(span) / 2, max(span) * 2
    axes.plot(
        [left, ridge],
        [left * memory, arithmetic],
        "--",
        color=_TEXT_COLOUR,
        linewidth=1,
        label=f"reading memory, {memory:,.1f} GB/s",
    )
    axes.plot(
        [ridge, right],
        [arithmetic] * 2,
        color=_TEXT_COLOUR,
        linewidth=1,
        label=f"float32 matmul, {arithmetic:,.1f} GFLOP/s",
    )
    for rank, each in enumerate(placed):
        named, share = rank < _MOST_NAMED, each.seconds / total
        colour, label = (f"C{rank}", f"{each.name}, {share:.1%}") if named else ("gray", None)
        point = (each.flops / each.bytes, each.gflops_per_second)
        axes.scatter(*point, 20 + 300 * share, colour, alpha=0.8, linewidths=0, label=label)
    axes.set(
        xscale="log", yscale="log", xlim=(left, right), xlabel="FLOP per byte", ylabel="GFLOP/s"
    )
    axes.set_ymargin(0.12)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")
    axes.grid(color="gray", alpha=0.2)
    axes.tick_params(which="both", color="gray", labelcolor=_TEXT_COLOUR)
    axes.spines[:].set_color("gray")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
    return drawn


def svg(kernels: Sequence[Any], device: Device) -> str:
    """The figure as inline SVG. Labels stay text, so that the page's style can colour them."""
    file = io.StringIO()
    settings = {"svg.fonttype": "none"}
    with require("matplotlib", "display", "Plotting").rc_context(settings):
        figure(kernels, device).savefig(file, format="svg", transparent=True)
    text = re.sub(r"(?s)<(metadata|style).*?</\1>|fill: (#010101|#000000);?", "", file.getvalue())
    return text[text.index("<svg") :].replace(_TEXT_COLOUR, "currentColor")
