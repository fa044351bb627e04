"""Kernels and models in float32, in every library."""

import collections
import contextlib
import functools
import statistics
import tempfile

from benchmarks import timing
from benchmarks.cpu import contest, limits, report
from benchmarks.cpu.contest import Process
from benchmarks.cpu.libraries import LIBRARIES, OURS, ways
from benchmarks.cpu.work import ROWS

# These take seconds to start, so one process serves every row. Its caches start empty.
_SLOW_TO_START = ("pytorch", "inductor", "xla")
_COMPILING = {"load": "Load", "compile": "Cold", "warm": "Warm", "recycled": "Warm, used pages"}
_MEMORY = {"memory": "Peak memory", "anonymous": "Anonymous memory"}


def run(options):
    with contextlib.ExitStack() as stack:
        lasting = {}

        def process_for(key, modules=()):
            if key not in lasting:
                lasting[key] = stack.enter_context(Process(modules))
            return lasting[key]

        found = {name: _measure(ROWS[name], options, process_for) for name in options.rows}
    return {"rows": found, "geometric mean": _show(found, options)}


def _measure(row, options, process_for):
    report.progress(row.title)
    with contextlib.ExitStack() as stack:
        entries, warm = {}, collections.defaultdict(dict)
        for name in options.libraries:
            modules = LIBRARIES[name].modules
            for way, load in ways(name, row, options.autotune).items():
                if not row.is_model or name in _SLOW_TO_START:
                    process = process_for((name, way), modules)
                else:
                    cache = {
                        "TINYTRT_CACHE_DIR": stack.enter_context(tempfile.TemporaryDirectory())
                    }
                    process = stack.enter_context(Process(modules, **cache))
                entries[name, way] = contest.enter(process, load)
                if row.is_model and name in OURS:
                    for key, recycled in (("warm", 0), ("recycled", 2 * row.nbytes)):
                        with Process(modules, **cache) as another:
                            warm[name][key] = contest.enter(another, load, recycled).compile
        wanted = next((e for (name, _), e in entries.items() if name not in OURS), None)
        for (name, way), entry in entries.items() if wanted else ():
            contest.check(f"{row.title} in {name} ({way})", entry.result, wanted.result)
        peak = limits.arithmetic(process_for("arithmetic"))
        read = limits.bandwidth(process_for("bandwidth"), max(row.nbytes, 1 << 20))
        contest.race([*entries.values(), peak.entry, read.entry], options.rounds)
    found = {}
    for (name, way), entry in sorted(entries.items(), key=lambda item: item[1].median):
        found.setdefault(name, entry.figures() | warm[name] | {"way": way, "ways": {}})
        found[name]["ways"][way] = entry.figures()
    return {"flops": peak.rate, "bandwidth": read.rate, "libraries": found}


def _best_peer(name, times):
    """Call overhead is compared only with compilers: eager PyTorch enters no compiled program."""
    left_out = (*OURS, "pytorch") if name == "call" else OURS
    return min((times[each]["median"] for each in times if each not in left_out), default=None)


def _share(row, measured, seconds):
    """The share of peak arithmetic or of bandwidth, whichever is greater."""
    of_peak, of_read = row.flops / measured["flops"], row.nbytes / measured["bandwidth"]
    if of_peak > of_read:
        return f"{of_peak / seconds:.0%} of {measured['flops'] / 1e9:.0f} GFLOP/s"
    return f"{of_read / seconds:.0%} of {measured['bandwidth'] / 1e9:.0f} GB/s"


def _show(found, options):
    peers = [name for name in options.libraries if name not in OURS]
    titles = [LIBRARIES[name].title for name in peers]
    times, compiles, ratios, speeds = [], [], [], {}
    memory = {key: [] for key in _MEMORY}
    for name, measured in found.items():
        row, by = ROWS[name], measured["libraries"]
        best = _best_peer(name, by)
        for each in (each for each in options.libraries if each in by and best):
            speeds.setdefault(LIBRARIES[each].title, {})[row.title] = best / by[each]["median"]

        def cells(show, by=by):
            return [show(by[peer]) if peer in by else "" for peer in peers]

        for each in [each for each in OURS if each in by] or [None]:
            title = row.title + (", from ONNX" if each == "imported" else "")
            if each is None:
                times.append([title, "", *cells(report.milliseconds), "", ""])
                continue
            ours, median = by[each], by[each]["median"]
            ratios += [best / median] if best else []
            speed = f"{best / median:.2f}" if best else ""
            share = "" if name == "call" else _share(row, measured, median)
            times.append(
                [title, report.milliseconds(ours), *cells(report.milliseconds), speed, share]
            )
            own = [f"{ours[key]:.2f}" if key in ours else "" for key in _COMPILING]
            compiles.append([title, *own, *cells(lambda peer: f"{peer['compile']:.2f}")])
            for key, lines in memory.items():
                lines.append([title, _memory(key, ours), *cells(functools.partial(_memory, key))])
    report.table("Time, in ms", ["Work", "tinytrt", *titles, "Speed", "Share of the limit"], times)
    mean = statistics.geometric_mean(ratios) if ratios else None
    if mean:
        print(f"\nSpeed over the best peer: geometric mean {mean:.2f}, least {min(ratios):.2f}.")
    report.table("Compiling, in s", ["Work", *_COMPILING.values(), *titles], compiles)
    for key, lines in memory.items():
        report.table(f"{_MEMORY[key]}, in MB", ["Work", "tinytrt", *titles], lines)
    if speeds and options.out:
        report.plot(speeds, timing.machine(), options.out / "cpu.svg")
    return mean


def _memory(key, figures):
    """For the library's quickest model file, and in brackets for its leanest."""
    quickest = report.megabytes(figures[key])
    leanest = report.megabytes(min(way[key] for way in figures["ways"].values()))
    return quickest if leanest == quickest else f"{quickest} ({leanest})"
