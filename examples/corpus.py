"""Embeds a Parquet corpus with MiniLM on Ray Data, and writes it with a column of vectors added.

Run it as `python -m examples.corpus CORPUS OUTPUT`. The model is compiled and saved once. Each
actor loads that file for the device that Ray gave it, and Ray reruns what a dead actor had begun.
"""

import argparse
import os
import sys
from pathlib import Path

try:
    import pyarrow as pa
    import ray
    from tokenizers import Tokenizer
except ImportError as error:
    sys.exit(f"This example needs {error.name}. In the clone, run: pip install '.[examples,ray]'")

import numpy as np

import tinytrt as tp
from examples import local_ray, minilm
from examples.hub import DownloadError, download

BATCH = 64


class Embedder:
    """Adds the column `embedding` to a table. A missing text counts as an empty one."""

    def __init__(self, executable, tokenizer, column, device):
        self.embed, self.column = tp.Executable.load(executable, device), column
        tokenizer = Tokenizer.from_str(tokenizer)  # It cuts a long text to the model's length.
        tokenizer.no_padding()
        self.encode = tokenizer.encode

    def __call__(self, table):
        rows = [self.encode(text or "").ids for text in table[self.column].to_pylist()]
        lengths = np.array([len(row) for row in rows])
        mask = (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64)
        ids = np.zeros_like(mask)
        ids[mask == 1] = np.concatenate(rows)
        vectors = self.embed(ids, mask).numpy()
        column = pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
        return table.append_column("embedding", column)


class Actor(Embedder):
    def __init__(self, executable, tokenizer, column):
        granted = ray.get_runtime_context().get_assigned_resources()
        os.environ["TINYTRT_NUM_THREADS"] = str(max(1, int(granted.get("CPU", 1))))
        # Ray hides all other GPUs, so the first is this actor's own.
        super().__init__(executable, tokenizer, column, "gpu" if granted.get("GPU") else "cpu")


def embedded(texts, *model, workers, cpus=1, gpus=0, actor=Actor):
    """The dataset with its vectors. `model` is what each actor is constructed with."""
    # Ray sizes blocks in bytes, and text is small, so one actor would get the whole corpus.
    return texts.repartition(target_num_rows_per_block=2 * BATCH).map_batches(
        actor,
        fn_constructor_args=model,
        compute=ray.data.ActorPoolStrategy(size=workers),
        batch_size=BATCH,
        batch_format="pyarrow",
        num_cpus=cpus,
        num_gpus=gpus,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("corpus", type=Path, help="a Parquet file, or a folder of them")
    add("output", type=Path, help="a new folder, for Parquet files")
    add("--column", default="text", help="default: text")
    add("--executable", type=Path, default="minilm.ttrt", help="compiled if it is not there")
    add("--workers", type=int, default=2, help="default: 2")
    add("--cpus", type=int, default=1, help="for each worker; default: 1")
    add("--gpus", type=float, default=0, help="for each worker; default: 0")
    add("--address", help="of a Ray cluster whose nodes all see these paths; default: no cluster")
    options = parser.parse_args()
    if not options.corpus.exists():
        parser.error(f"there is no {options.corpus}")
    if options.output.exists():
        parser.error(f"{options.output} exists, and its rows would mix with the new ones")

    tokenizer = Path(download(minilm.REPOSITORY, "tokenizer.json")).read_text("utf-8")
    if not options.executable.exists():
        arguments = [minilm.load_encoder(), *minilm.token_inputs()]
        tp.compile(minilm.embed, args=arguments, device="cpu").save(options.executable)
    if options.address:
        ray.init(options.address, runtime_env={"py_modules": [str(Path(__file__).parent)]})
    else:  # Reading and writing need a CPU that no actor holds.
        local_ray.start(num_cpus=options.workers * options.cpus + 1)
    needed, present = options.workers * options.gpus, ray.cluster_resources().get("GPU", 0)
    if needed > present and not options.address:  # A cluster may yet grow.
        parser.error(f"the workers need {needed:g} GPUs, and Ray sees {present:g}")

    texts = ray.data.read_parquet(str(options.corpus.resolve()))
    if options.column not in texts.columns():
        parser.error(f"the corpus has no column {options.column!r}, only {texts.columns()}")
    model = options.executable.resolve(), tokenizer, options.column
    shares = {"workers": options.workers, "cpus": options.cpus, "gpus": options.gpus}
    embedded(texts, *model, **shares).write_parquet(str(options.output.resolve()))


if __name__ == "__main__":
    try:
        main()
    except (DownloadError, tp.TinyTRTError) as error:
        sys.exit(str(error))
