"""A model's files, from a folder or from the Hugging Face hub."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

import tinytrt as tp
from examples.hub import DownloadError, download


def frozen(array):
    """A Tensor that cannot change, and so is not copied when compiling."""
    view = array
    while isinstance(view, np.ndarray):
        view.flags.writeable, view = False, view.base
    return tp.Tensor(array)


class Checkpoint:
    def __init__(self, source):
        self.source = str(source)
        self.config = self.json("config.json")
        self.arrays = load_file(self.path("model.safetensors"))

    def path(self, filename):
        if not Path(self.source).is_dir():
            return download(self.source, filename)
        if not (path := Path(self.source, filename)).is_file():
            raise DownloadError(f"The folder {self.source} has no {filename}.")
        return str(path)

    def json(self, filename):
        return json.loads(Path(self.path(filename)).read_bytes())

    def take(self, name):
        """Each weight is handed out once, so that no copy outlives its conversion."""
        return self.arrays.pop(name).astype("float32", copy=False)

    def fill(self, module, prefix):
        """Loads one of tinytrt's layers, whose parameters are named as in PyTorch."""
        names = module.state_dict()
        module.load_state_dict({name: frozen(self.take(f"{prefix}.{name}")) for name in names})
        return module
