"""The Ray example's job, in which one worker is killed. It changes Ray for its whole process."""

import contextlib
import json
import os
import signal
import sys
import time
from pathlib import Path

import pyarrow as pa
import ray

from examples import corpus, local_ray
from tinytrt.backends.cpu.runtime.pool import thread_count


class Mortal(corpus.Actor):
    """The first to finish a third batch dies with it. Each marks the rows that it embeds."""

    def __init__(self, executable, *others):
        super().__init__(executable, *others)
        self.folder, self.batches = executable.parent, 0

    def __call__(self, table):
        actor = ray.get_runtime_context().get_actor_id()
        (self.folder / f"{actor}.busy").touch()
        while len(list(self.folder.glob("*.busy"))) < 2:  # Neither may do the whole job alone.
            time.sleep(0.05)
        table = super().__call__(table)
        self.batches += 1
        if self.batches == 3:
            with contextlib.suppress(FileExistsError):
                with (self.folder / "killed.json").open("x") as file:
                    json.dump({"process": os.getpid(), "rows": table["id"].to_pylist()}, file)
                os.kill(os.getpid(), signal.SIGKILL)
        marks = {
            "process": os.getpid(),
            "actor": actor,
            "threads": thread_count(),
            "address": ray.util.get_node_ip_address(),
        }
        for name, mark in marks.items():
            table = table.append_column(name, pa.repeat(mark, len(table)))
        return table


if __name__ == "__main__":
    folder, scratch = Path(sys.argv[1]), sys.argv[2]
    local_ray.start(num_cpus=5, num_gpus=0, object_store_memory=200 << 20, _temp_dir=scratch)
    try:
        texts = ray.data.read_parquet(str(folder / "corpus"))
        model = folder / "model.ttrt", (folder / "tokenizer.json").read_text(), "text"
        job = corpus.embedded(texts, *model, workers=2, cpus=2, actor=Mortal)
        job.write_parquet(str(folder / "output"))
        logs = Path(scratch, "session_latest", "logs")
        assert (logs / "raylet.out").exists() and not (logs / "dashboard.log").exists()
    finally:
        ray.shutdown()
