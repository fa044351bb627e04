"""Embeds sentences with the published all-MiniLM-L6-v2 on CUDA, and compares with ONNX Runtime.

    python -m tests.models.minilm_on_cuda

It uses a GPU if there is a driver, and otherwise the simulator.
"""

import contextlib
import os
import sys
import tempfile
import time
import warnings

import numpy as np

import tinytrt as tp
from examples import hub, minilm
from tests import simulator
from tests.formats.onnx.judge import expected
from tinytrt.runtime import gpu

TOLERANCE = 1e-4  # of any element of a token's vector, and of a sentence's
# The first call launches kernels one by one. The second builds a graph, and the third replays it
# on other sentences. The last has another shape.
BATCHES = [
    ["The cat sleeps.", "Rain again."],
    ["A kitten plays.", "Stocks fell."],
    ["Shares dropped today.", "It pours."],
    ["Compilers fuse kernels."],
]


def inputs(sentences):
    ids, mask = minilm.tokenize(sentences)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def pooled(tokens, mask):
    total = (tokens.astype(np.float64) * mask[:, :, None]).sum(1)
    return total / np.linalg.norm(total, axis=1, keepdims=True)


def compile_onnx(path):
    """The file gives a vector for each token."""
    model = tp.from_onnx(path)
    infos = model.input_infos(batch_size=(1, 1, 256), sequence_length=(1, 128, 512))
    fast = tp.compile(model, args=infos, device="gpu")
    return fast, lambda given: fast(**given).numpy(), lambda tokens, mask: tokens


def compile_example(_):
    """The example reads the safetensors checkpoint, and gives a vector for each sentence."""
    args = [minilm.load_encoder(), *minilm.token_inputs()]
    fast = tp.compile(minilm.embed, args=args, device="gpu")
    return fast, lambda given: fast(given["input_ids"], given["attention_mask"]).numpy(), pooled


def check(name, build, path, simulation):
    start = time.perf_counter()
    fast, call, finish = build(path)
    print(f"{name}: {len(fast.lowered.kernels)} launches, {time.perf_counter() - start:.1f} s")
    replays, errors = simulation and simulation.calls["graph launch"], []
    for sentences in BATCHES:
        given = inputs(sentences)
        wanted = finish(expected(path, given)[0], given["attention_mask"])
        errors.append(np.abs(call(given) - wanted).max())
        print(f"  error {errors[-1]:.1e} on {given['input_ids'].shape} tokens: {sentences}")
    if simulation:
        print(f"  {(replays := simulation.calls['graph launch'] - replays)} calls replayed a graph")
    return all(error <= TOLERANCE for error in errors) and (replays or not simulation)


def main():
    warnings.filterwarnings("error", category=UserWarning, module="tinytrt")  # as for a fallback
    path = hub.download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    with contextlib.nullcontext() if gpu.has_driver() else simulator.installed() as simulation:
        print("On the simulator" if simulation else "On a real GPU")
        builds = {"The ONNX file": compile_onnx, "examples/minilm.py": compile_example}
        passed = [check(name, build, path, simulation) for name, build in builds.items()]
    return None if all(passed) else f"An error is over {TOLERANCE}, or no graph was replayed."


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:  # The simulator runs only what it saw compiled.
        os.environ["TINYTRT_CACHE_DIR"] = cache
        sys.exit(main())
