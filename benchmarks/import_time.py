"""What `import tinytrt` takes beyond NumPy's own import, each time in a new process."""

import os
import subprocess
import sys

from benchmarks.timing import machine, spread

RUNS = 21
PROGRAM = """
import time
marks = [time.perf_counter()]
import numpy
marks.append(time.perf_counter())
import tinytrt
marks.append(time.perf_counter())
assert (tinytrt.Tensor([1.0]) + 1).item() == 2
marks.append(time.perf_counter())
print(*numpy.diff(marks))
"""


def measure():
    settings = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "TINYTRT_DEVICE": "cpu"}
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM], env=settings)
    return [float(each) for each in printed.split()]


if __name__ == "__main__":
    measure()  # It leaves bytecode, as pip does, and fills the kernel cache.
    print(machine())
    labels = ("import numpy", "then import tinytrt", "then a first result, which loads LLVM")
    for label, *times in zip(labels, *(measure() for _ in range(RUNS)), strict=True):
        print(f"{label}: {spread(times)}")
