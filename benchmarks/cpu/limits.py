"""What the machine can do at best: loops of nothing but multiply-adds, or loads, on all threads."""

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from benchmarks import timing
from benchmarks.cpu import contest

STEPS = 6_000_000
CHAINS = 12  # enough independent sums to hide the latency of two units
PATTERNS = [(streams, ahead) for streams in (1, 2, 4, 8) for ahead in (0, 2048)]
READ = 512 << 20  # bytes in a call, at least


def machine():
    from tinytrt.backends.cpu.target import host

    return host().machine


def _loop(sums, step):
    """LLVM IR for a thread that takes `count` steps, `passes` times; `step` updates each sum."""
    vector = f"<{machine().lanes} x float>"
    each = range(sums)
    lines = [
        'define ptr @loop(ptr %job) "min-legal-vector-width"="512" {',
        "entry:",
        "%fields = load { ptr, i64, i64 }, ptr %job",
        *(f"%{name} = extractvalue {{ ptr, i64, i64 }} %fields, {at}"
          for at, name in enumerate(("data", "count", "passes"))),
        *(f"%x{n} = load volatile {vector}, ptr %data, align 4" for n in each),
        "%total = mul i64 %count, %passes",
        "br label %body",
        "body:",
        "%done = phi i64 [0, %entry], [%done.next, %body]",
        "%i = phi i64 [0, %entry], [%i.next, %body]",
        *(f"%sum{n} = phi {vector} [%x{n}, %entry], [%next{n}, %body]" for n in each),
        *(step(n, vector) for n in each),
        "%after = add i64 %i, 1",
        "%wraps = icmp eq i64 %after, %count",
        "%i.next = select i1 %wraps, i64 0, i64 %after",
        "%done.next = add i64 %done, 1",
        "%more = icmp ult i64 %done.next, %total",
        "br i1 %more, label %body, label %end",
        "end:",
        *(f"store volatile {vector} %next{n}, ptr %data, align 4" for n in each),
        "ret ptr null }",
    ]  # fmt: skip
    return "\n".join(lines)


def _on_all_threads(source, parts, count, passes):
    from tinytrt.backends.cpu.codegen.jit import Library

    def pinned(cpu, job):
        os.sched_setaffinity(0, [cpu])  # Threads that wake together may be put on one core.
        loop(job)

    library, pool = Library(source, machine()), ThreadPoolExecutor(len(parts))
    loop = ctypes.CFUNCTYPE(None, ctypes.c_char_p)(library.address("loop"))
    library.keep_forever()
    cpus = sorted(os.sched_getaffinity(0))
    jobs = [np.array([part.ctypes.data, count, passes]).tobytes() for part in parts]
    return lambda parts=parts: len(list(pool.map(pinned, cpus, jobs)))


def _multiply_adds():
    def step(n, vector):
        operands = f"{vector} %x0, {vector} %x0, {vector} %sum{n}"
        return f"%next{n} = call {vector} @llvm.fmuladd({operands})"

    parts = np.zeros((timing.THREADS, 64), np.float32)
    return lambda: _on_all_threads(_loop(CHAINS, step), parts, STEPS, 1)


def _reads(nbytes):
    """In the quickest of several patterns: streams side by side, with and without prefetching."""
    raw, width = np.ones(nbytes // 4 + 16, np.float32), 4 * machine().lanes
    share = nbytes // timing.THREADS // 512 * 128
    data = raw[-raw.ctypes.data % 64 // 4 :][: share * timing.THREADS].reshape(-1, share)

    def reader(streams, ahead):
        def step(n, vector):
            prefetch = f"call void @llvm.prefetch(ptr %ahead{n}, i32 0, i32 2, i32 1)"
            return f"""%index{n} = add i64 %i, {n * count}
                %at{n} = getelementptr {vector}, ptr %data, i64 %index{n}
                %ahead{n} = getelementptr i8, ptr %at{n}, i64 {ahead}
                {prefetch if ahead else ""}
                %next{n} = load volatile {vector}, ptr %at{n}"""

        count = 4 * share // width // streams
        return _on_all_threads(_loop(streams, step), data, count, _passes(nbytes))

    readers = [reader(*pattern) for pattern in PATTERNS]
    return lambda: min(readers, key=lambda call: min(timing.seconds(call) for _ in range(2)))


def _passes(nbytes):
    return -(-READ // nbytes)


class Limit:
    """A loop to time beside the libraries, and the rate that it reaches."""

    def __init__(self, process, load, amount):
        self.entry, self._amount = contest.enter(process, load), amount

    @property
    def rate(self):
        return self._amount / self.entry.median


def arithmetic(process):
    """In flops a second."""
    return Limit(process, _multiply_adds, 2 * machine().lanes * CHAINS * STEPS * timing.THREADS)


def bandwidth(process, nbytes):
    """In bytes a second, for that much data: it may fit in a cache."""
    return Limit(process, partial(_reads, nbytes), nbytes * _passes(nbytes))
