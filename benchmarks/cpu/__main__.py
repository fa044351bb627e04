"""Times tinytrt on the CPU beside its peers, and prints Markdown. docs/benchmarks.md says how."""

import argparse
import json
from importlib import metadata
from pathlib import Path

from benchmarks import timing
from benchmarks.cpu import (
    backends,
    decoding,
    drawn,
    loops,
    narrow,
    operations,
    peers,
    published,
    report,
    scaling,
    selection,
)
from benchmarks.cpu.libraries import LIBRARIES
from benchmarks.cpu.work import ROWS
from benchmarks.published.catalog import MODELS

SECTIONS = {
    "peers": peers,
    "narrow": narrow,
    "decoding": decoding,
    "scaling": scaling,
    "loops": loops,
    "selection": selection,
    "operations": operations,
    "published": published,
    "backends": backends,
    "drawn": drawn,
}
# The others need more packages, or take a quarter of an hour each.
USUAL = ["peers", "narrow", "decoding", "scaling", "loops", "selection"]
PACKAGES = ("torch", "transformers", "onnxruntime", "openvino", "jax", "llvmlite")


def _span(text):
    return slice(*map(int, text.split(":")))


def parse(arguments):
    parser = argparse.ArgumentParser("python -m benchmarks.cpu", description=__doc__)
    parser.add_argument("--sections", nargs="+", choices=SECTIONS, default=USUAL)
    for name, choices in (("rows", ROWS), ("libraries", LIBRARIES)):
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=list(choices))
    parser.add_argument("--operations", default="", help="a pattern for their titles")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS), metavar="NAME")
    parser.add_argument(
        "--torch-models", nargs="+", choices=backends.MODELS, default=list(backends.MODELS)
    )
    parser.add_argument(
        "--drawn", type=_span, default="0:30", metavar="FROM:TO", help="which drawn models to run"
    )
    parser.add_argument("--seed", type=int, default=0, help="of their draw")
    parser.add_argument("--decoders", nargs="+", choices=decoding.ROWS, default=list(decoding.ROWS))
    parser.add_argument("--rounds", type=int, default=12, help="the turns that each library gets")
    parser.add_argument("--autotune", action="store_true", help="torch.compile's max_autotune")
    parser.add_argument("--out", type=Path, help="a folder for cpu.json and the plot, cpu.svg")
    options = parser.parse_args(arguments)
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    for name in [name for name in options.libraries if not LIBRARIES[name].installed]:
        report.progress(f"{LIBRARIES[name].title} is left out: it needs {LIBRARIES[name].modules}.")
        options.libraries.remove(name)
    return options


def main(arguments=None):
    options = parse(arguments)
    installed = {each.name.lower(): each.version for each in metadata.distributions()}
    versions = ", ".join(f"{name} {installed[name]}" for name in PACKAGES if name in installed)
    found = {"machine": timing.machine(), "versions": versions}
    print(f"{timing.machine()}; {versions}.")
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
    for name in options.sections:
        found[name] = SECTIONS[name].run(options)
        if options.out:
            (options.out / "cpu.json").write_text(json.dumps(found, indent=1))


if __name__ == "__main__":
    main()
