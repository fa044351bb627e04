"""MiniLM at 1×128 in float32 on all cores, with dynamic batch and length, beside ONNX Runtime."""

import statistics
import time

import numpy as np

from benchmarks import timing
from examples.hub import download

ROUNDS = 7
IDS = np.random.default_rng(0).integers(1000, 30000, (1, 128))
MASK = np.ones_like(IDS)
_run = None  # in each process, the call to time


def start_tinytrt():
    global _run
    import tinytrt as tp
    from examples import minilm

    encoder = minilm.load_encoder()
    start = time.perf_counter()
    fast = tp.compile(encoder, args=minilm.token_inputs(), device="cpu")
    _run = lambda: fast(IDS, MASK).numpy()  # noqa: E731
    return _run(), time.perf_counter() - start


def start_onnxruntime():
    global _run
    import onnxruntime

    path = download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = timing.THREADS
    start = time.perf_counter()
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    feed = {"input_ids": IDS, "attention_mask": MASK, "token_type_ids": np.zeros_like(IDS)}
    _run = lambda: session.run(None, feed)[0]  # noqa: E731
    return _run(), time.perf_counter() - start


def measure():
    times = timing.samples(_run)
    time.sleep(0.2)  # until its threads stop spinning
    return times


def main():
    with timing.fresh_process() as ours, timing.fresh_process() as theirs:
        (wanted, their_start), (got, our_start) = theirs(start_onnxruntime), ours(start_tinytrt)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-4)
        our_times, their_times = [], []
        for _ in range(ROUNDS):  # in turns, so that both meet the same noise
            our_times += ours(measure)
            their_times += theirs(measure)
    print(f"{timing.machine()}; greatest difference {np.abs(got - wanted).max():.1e}")
    print(f"tinytrt       {timing.spread(our_times)}, cold compile {our_start:.2f} s")
    print(f"ONNX Runtime  {timing.spread(their_times)}, load {their_start:.2f} s")
    print(f"time ratio    {statistics.median(our_times) / statistics.median(their_times):.2f}")


if __name__ == "__main__":
    main()
