"""Compiles a seeded sample of other libraries' architectures, and compares with eager PyTorch.

    make architectures ARGS="--count 90 --results FOLDER"

Each is compiled once, with a dynamic batch, and run at batches of 1 and 3. Another is drawn in its
place only if PyTorch cannot build it small and run it, or `torch.export` refuses it. A greater
count continues the same draw.
"""

import argparse
import collections
import functools
import gc
import importlib
import json
import logging
import multiprocessing
import random
import resource
import sys
import warnings
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch

import tinytrt as tp
from tests.formats.torch.architectures import libraries
from tests.formats.torch.architectures.verdicts import AGREES, BEYOND_PYTORCH, FAILS, Outcome, judge

SEED = 1
ROUND = 30  # models, which the strata share
SETTLED = {AGREES, *BEYOND_PYTORCH}
MOST_BYTES, MOST_SECONDS = 8 << 30, 300  # for one model


class Stratum(NamedTuple):
    share: int
    names: Any
    attempts: Any


def _of_transformers(share, kind):
    functions = libraries.transformers_classes, libraries.from_transformers
    return Stratum(share, *(functools.partial(each, kind) for each in functions))


STRATA = {
    "text": _of_transformers(9, "text"),
    "vision": _of_transformers(4, "vision"),
    "audio": _of_transformers(4, "audio"),
    "timm": Stratum(6, libraries.timm_names, libraries.from_timm),
    "torchvision": Stratum(3, libraries.torchvision_names, libraries.from_torchvision),
    "diffusers": Stratum(4, libraries.diffusers_names, libraries.from_diffusers),
}


def shuffled(stratum, seed):
    names = sorted(STRATA[stratum].names())
    return random.Random(f"{seed} {stratum}").sample(names, len(names))


def _limited(stratum, name):
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (MOST_SECONDS, MOST_SECONDS))
    return judge(STRATA[stratum].attempts(name))


@functools.cache
def _warm_up():
    """Loads what every model needs, so that no fork loads it again."""
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork.
    importlib.import_module("transformers.modeling_layers")
    importlib.import_module("transformers.modeling_utils")
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.GLU())
    tp.compile(model, args=[tp.InputInfo(((1, 2, 3), 2), tp.float32)])
    gc.freeze()


def isolated(stratum, name):
    _warm_up()
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        try:
            return process.submit(_limited, stratum, name).result()
        except BrokenProcessPool:
            return Outcome(FAILS, "its process crashed, or ran out of time")


def verdict_of(stratum, name, folder):
    path = folder and folder / f"{stratum}.{name}.json"
    outcome = Outcome(*json.loads(path.read_text())) if path and path.exists() else None
    if not outcome or outcome.verdict not in SETTLED:
        outcome = isolated(stratum, name)
    if path:
        folder.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(outcome))
    seconds = f"{outcome.seconds:.1f} s, " if outcome.seconds else ""
    detail = outcome.detail.splitlines()[0][:200]
    print(f"{stratum}/{name}: {outcome.verdict} ({seconds}{detail})", flush=True)
    return outcome.verdict


def draw(count, seed, folder):
    """Yields the round, the stratum and the verdict of each model."""
    names = {stratum: iter(shuffled(stratum, seed)) for stratum in STRATA}
    for turn in range(count // ROUND):
        for stratum, (share, *_) in STRATA.items():
            while share and (name := next(names[stratum], None)):
                verdict = verdict_of(stratum, name, folder)
                share -= verdict not in BEYOND_PYTORCH
                yield f"round {turn + 1}", stratum, verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--count", type=int, default=90, choices=range(ROUND, 301, ROUND))
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--only", nargs="+", help="run these instead, such as timm/resnet18")
    parser.add_argument("--results", type=Path, help="keeps outcomes, so that only failures rerun")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)

    if options.only:
        return not {verdict_of(*x.split("/"), options.results) for x in options.only} <= SETTLED
    drawn = list(draw(options.count, options.seed, options.results))
    for group in (*STRATA, *dict.fromkeys(turn for turn, *_ in drawn)):
        counts = collections.Counter(verdict for *groups, verdict in drawn if group in groups)
        print(f"{group}:", ", ".join(f"{verdict} {n}" for verdict, n in counts.most_common()))
    return not {verdict for *_, verdict in drawn} <= SETTLED


if __name__ == "__main__":
    sys.exit(main())
