import argparse
import contextlib
import faulthandler
import os
import tempfile

from tests import simulator
from tests.fuzz import control
from tests.fuzz.check import run_eagerly, run_seed
from tinytrt.runtime import buffers, gpu

parser = argparse.ArgumentParser(description="Checks random programs, in checked mode.")
parser.add_argument("--programs", type=int, default=20_000)
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--control", action="store_true", help="loops, branches and sizes from data")
parser.add_argument("--eager", action="store_true", help="without `compile`, as sizes change")
arguments = parser.parse_args()

faulthandler.enable()
buffers.CHECKED = True
with tempfile.TemporaryDirectory() as cache:
    os.environ.update(TINYTRT_CACHE_DIR=cache, TINYTRT_DEVICE="cpu")
    with contextlib.nullcontext() if gpu.has_driver() else simulator.installed():
        for seed in range(arguments.first, arguments.first + arguments.programs):
            print(f"\rseed {seed}", end="", flush=True)  # A crash leaves this showing.
            if arguments.control:
                for device in ["cpu", "gpu"] if seed % 10 == seed // 10 % 10 else ["cpu"]:
                    (control.run_eagerly if arguments.eager else control.run_seed)(seed, device)
            elif arguments.eager:
                run_eagerly(seed, "gpu" if seed % 20 == 0 else "cpu")
            else:
                run_seed(seed, with_gpu=seed % 10 == 0)
print(f"\r{arguments.programs} programs, no mismatch")
