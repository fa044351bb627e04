"""Compiles a slice that does nothing, then ranks sentences against a query with MiniLM.

Run it with `make demo`, or as `python -m examples.demo [query [sentence ...]]`.
"""

import statistics
import sys
import time

import tinytrt as tp
from examples import minilm
from examples.hub import DownloadError

QUERY = "How do I make my neural network run faster?"
SENTENCES = [
    "Fusing kernels cuts the memory traffic of a deep learning model.",
    "Quantized weights speed up inference on a GPU.",
    "The marathon runner trained to get faster every week.",
    "Our home network keeps dropping the connection.",
    "Let the dough rest overnight before baking.",
]


def no_op_slice():
    def func(x):
        return x[:2]

    fast_func = tp.compile(func, args=[tp.InputInfo((2,), dtype=tp.float32)])
    print(f"x[:2] of [1.0, 2.0] is {fast_func(tp.Tensor([1.0, 2.0])).tolist()}.")
    print("The slice is simplified away, and a copy gives the result memory of its own:\n")
    print(fast_func.lowered.ir("bufferized"))


def rank(query, sentences):
    encoder = minilm.load_encoder()
    ids, mask = minilm.tokenize([query, *sentences])

    start = time.perf_counter()
    embed = tp.compile(minilm.embed, args=[encoder, *minilm.token_inputs()])
    compile_time = time.perf_counter() - start

    latencies = []
    for _ in range(20):
        start = time.perf_counter()
        vectors = embed(ids, mask).numpy()
        latencies.append(time.perf_counter() - start)

    print(f"device:  {embed.device}")
    print(f"compile: {compile_time:.2f} s, for any batch and length")
    print(f"latency: {1000 * statistics.median(latencies):.1f} ms for {ids.shape} tokens\n")
    print(query)
    for score, sentence in sorted(zip(vectors[1:] @ vectors[0], sentences, strict=True))[::-1]:
        print(f"  {score:6.3f}  {sentence}")


if __name__ == "__main__":
    no_op_slice()
    try:
        rank(sys.argv[1] if sys.argv[1:] else QUERY, sys.argv[2:] or SENTENCES)
    except DownloadError as error:
        sys.exit(str(error))
