"""Runs the tests on a GPU, then times tinytrt beside PyTorch and torch.compile.

    python -m benchmarks.gpu

It needs no network, ends within its budget, prints a table, and writes gpu-results.json.
"""

import argparse
import contextlib
import importlib.util
import json
import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import tinytrt as tp
from benchmarks import gpu_cases, timing
from benchmarks.gpu_libraries import LIBRARIES, Reference

ROOT = Path(__file__).parent.parent
TESTS = ["cuda", *(f"test_{n}.py" for n in ("ops", "pitfalls", "exchange", "state", "models"))]
TOLERANCE = 2e-2  # of the error's norm to the result's
LONGEST_CASE = 120  # seconds


def run_tests(device, paths, limit):
    command = [sys.executable, "-m", "pytest", "-q", "--device", device, *map(str, paths)]
    if importlib.util.find_spec("xdist"):
        command += ["-n", str(min(timing.THREADS, 8))]
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=ROOT, start_new_session=True, **output) as process:
        try:
            lines = process.communicate(timeout=limit)[0].splitlines()
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            lines = [*process.communicate()[0].splitlines(), f"stopped after {limit:.0f} s"]
    failures = [line for line in lines if line.startswith(("FAILED", "ERROR"))]
    return {"passed": process.returncode == 0, "summary": lines[-1], "failures": failures}


def measure(case, library, device, duration):
    """Checks the result first. A time is that of calls queued back to back, until all are done."""
    judge = Reference(device)
    wanted = judge.numpy(case.build(judge, *case.sizes)())
    lib = LIBRARIES[library](device)
    call = case.build(lib, *case.sizes)
    error = float(np.linalg.norm(lib.numpy(call()) - wanted) / np.linalg.norm(wanted))
    if not error <= TOLERANCE:
        return {"failure": f"the result is wrong by {error:.2g}"}

    def batch(count):
        start = time.perf_counter()
        for _ in range(count):
            call()
        queued = time.perf_counter()
        lib.wait()
        return (time.perf_counter() - start) / count, (queued - start) / count

    batch(5)  # Graphs are captured in the first few calls.
    count = int(np.clip(duration / 7 / batch(3)[0], 1, 1000))
    times = sorted(batch(count)[0] for _ in range(7))
    # A long batch fills the driver's queue, and then the host waits.
    host = statistics.median(batch(3)[1] for _ in range(7))
    return {"seconds": times[3], "range": [times[0], times[-1]], "host": host, "error": error}


def _serve(pipe):
    while True:
        request = pipe.recv()
        try:
            pipe.send(measure(*request))
        except Exception as error:
            pipe.send({"failure": f"{type(error).__name__}: {error}"[:500]})


class Worker:
    """A process that measures. It is replaced after a failure, since CUDA's errors can stick."""

    def __init__(self):
        self._process = None

    def measure(self, request, limit):
        if limit <= 0:
            return {"failure": "no time was left"}
        if self._process is None:
            context = multiprocessing.get_context("spawn")
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(theirs,))
            self._process.start()
            theirs.close()
        try:
            self._pipe.send(request)
            result = self._pipe.recv() if self._pipe.poll(limit) else {"failure": "it timed out"}
        except (EOFError, OSError):
            result = {"failure": "its process died"}
        if "failure" in result:
            self.close()
        return result

    def close(self):
        if self._process is not None:
            self._process.kill()
            self._process.join()
            self._process = None


def time_cases(cases, libraries, device, deadline, duration):
    """Library by library, so that what a short budget cuts off is torch.compile's compiling."""
    results = {case.name: {"bytes": case.nbytes, "flops": case.flops} for case in cases}
    with contextlib.closing(Worker()) as worker:
        for library in libraries:
            for case in cases:
                limit = min(LONGEST_CASE, deadline - time.monotonic())
                found = worker.measure((case, library, device, duration), limit)
                results[case.name][library] = found
                print(f"{case.name}, {library}: {_time(found)}", file=sys.stderr)
    return results


def _time(found):
    return f"{found['seconds'] * 1e6:,.1f} µs" if "seconds" in found else "failed"


def table(results, libraries):
    """In Markdown. A ratio above 1 says that tinytrt is faster."""
    copy = results.get("copy", {})
    copies = [copy[name]["seconds"] for name in libraries if "seconds" in copy.get(name, {})]
    rows, notes = [["Case", "Rate", "Host time", *libraries]], []
    for name, found in results.items():
        ours, row = found["tinytrt"].get("seconds"), [name, "", ""]
        if ours:
            row[2] = f"{found['tinytrt']['host'] * 1e6:,.1f} µs"
        if ours and found["flops"]:
            row[1] = f"{found['flops'] / ours / 1e12:.3g} TFLOP/s"
        elif ours and (rate := found["bytes"] / ours):
            share = f", {rate * min(copies) / copy['bytes']:.0%} of copy" if copies else ""
            row[1] = f"{rate / 1e9:,.0f} GB/s{share}"
        for library in libraries:
            theirs = found[library]
            compared = ours and library != "tinytrt" and "seconds" in theirs
            row.append(_time(theirs) + (f" ({theirs['seconds'] / ours:.2f}×)" if compared else ""))
            notes += [f"{name}, {library}: {theirs['failure']}"] if "failure" in theirs else []
        rows.append(row)
    rows.insert(1, ["---"] * len(rows[0]))
    return "\n".join([*(f"| {' | '.join(row)} |" for row in rows), "", *notes])


def hardware(device):
    if device == "cpu":
        return timing.machine()
    runtime = tp.device(device)._gpu.cuda.runtime
    return runtime.getDeviceProperties(0)["name"].decode()


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--output", type=Path, default="gpu-results.json")
    parser.add_argument("--budget", type=float, default=570, help="in seconds, for everything")
    parser.add_argument("--only", default="", help="time the cases whose names hold this")
    parser.add_argument("--tests", nargs="*", default=[ROOT / "tests" / name for name in TESTS])
    parser.add_argument("--peers", nargs="*", choices=[*LIBRARIES][1:], default=[*LIBRARIES][1:])
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu")
    parser.add_argument("--small", action="store_true", help="tiny sizes, to try the harness")
    options = parser.parse_args(arguments)
    deadline = time.monotonic() + options.budget
    if not importlib.util.find_spec("torch"):
        parser.error("PyTorch checks every result, and it is not installed")
    try:
        report = {"hardware": hardware(options.device), "tinytrt": tp.__version__, "tests": None}
    except tp.TinyTRTError as error:
        parser.error(str(error))
    if options.tests:
        report["tests"] = tests = run_tests(options.device, options.tests, options.budget / 4)
        print(*tests["failures"], f"Tests: {tests['summary']}", sep="\n", flush=True)
    cases = [case for case in gpu_cases.cases(options.small) if options.only in case.name]
    libraries, duration = ["tinytrt", *options.peers], 0.01 if options.small else 0.35
    report["cases"] = results = time_cases(cases, libraries, options.device, deadline, duration)
    options.output.write_text(json.dumps(report, indent=2) + "\n")
    print(f"{report['hardware']}\n\n{table(results, libraries)}")
    failed = any("failure" in found["tinytrt"] for found in results.values())
    return int(failed or bool(options.tests and not tests["passed"]))


if __name__ == "__main__":
    sys.exit(main())
