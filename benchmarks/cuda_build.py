"""How long ResNet-50 takes to lower and compile for an H100, with an empty cache. It needs no GPU.

python -m benchmarks.cuda_build
"""

import argparse
import os
import tempfile
import time

import numpy as np

import tinytrt as tp
from benchmarks.gpu_cases import resnet
from benchmarks.gpu_libraries import Tinytrt
from benchmarks.timing import machine
from tinytrt.backends.cuda.runtime import loader
from tinytrt.program.bufferized import Launch, LibraryCall

ARCHITECTURE = "sm_90"


class Unloaded(Tinytrt):
    """No pass reads a weight's values, so they are left unset."""

    def random(self, *shape, scale=1.0):
        return tp.Tensor(np.empty(shape, np.float16))

    def tokens(self, *shape, below):
        return tp.Tensor(np.zeros(shape, np.int32))

    def compile(self, function, *inputs):
        infos = [tp.InputInfo(x.shape, x.dtype) for x in inputs]
        return tp.lower(function, args=infos, target=f"cuda:{ARCHITECTURE}")


def build(lowered):
    """As `compile` does where the libraries start, which leaves out the kernels behind them."""
    main, *kernels = lowered._module.body.ops
    launches = [op for op in main.body.flattened() if isinstance(op, Launch)]
    own = {op.kernel for op in launches if not isinstance(op, LibraryCall)}
    loader.build([each for each in kernels if each.symbol in own], ARCHITECTURE)
    return len(own)


def timed(work, *arguments):
    wall, cpu = time.perf_counter(), time.process_time()
    return work(*arguments), np.array([time.perf_counter() - wall, time.process_time() - cpu])


def measure(batch):
    lowered, passes = timed(resnet, Unloaded("cpu"), batch, 224, 64, (3, 4, 6, 3))
    kernels, nvrtc = timed(build, lowered)
    print(f"batch {batch}: {len(lowered.kernels)} launches, {kernels} kernels compiled")
    for label, (wall, cpu) in {"lowering": passes, "NVRTC": nvrtc, "all": passes + nvrtc}.items():
        print(f"  {label:8} {wall:5.2f} s, {cpu:5.2f} s of CPU")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 32])
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        os.environ["TINYTRT_CACHE_DIR"] = folder
        # This loads NVRTC, which a process does once.
        build(Unloaded("cpu").compile(tp.tanh, tp.ones((1,))))
        for batch in parser.parse_args().batch:
            os.environ["TINYTRT_CACHE_DIR"] = f"{folder}/{batch}"
            measure(batch)
