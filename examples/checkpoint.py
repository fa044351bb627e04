"""A model's files, from a folder or from the Hugging Face hub."""

import contextlib
import json
import os
from pathlib import Path

import ml_dtypes
import numpy as np
from tokenizers import Tokenizer

import tinytrt as tp
from examples.hub import DownloadError, download
from tinytrt.runtime import lfs, pages

TYPES = {"BF16": ml_dtypes.bfloat16, "BOOL": "?", "U8": "u1", "I8": "i1"}
TYPES |= {f"{kind}{8 * n}": f"{kind.lower()}{n}" for kind in "FIU" for n in (2, 4, 8)}


def frozen(array):
    """A Tensor that cannot change, and so is not copied when compiling."""
    if array.ndim == 2 and array.flags.f_contiguous and not array.flags.c_contiguous:
        return frozen(array.T).transpose(0, 1)  # A Tensor copies an array that is not row-major.
    view = array
    while isinstance(view, np.ndarray):
        view.flags.writeable, view = False, view.base
    return tp.Tensor(array)


def load(path):
    """The file's arrays, mapped from a copy that is aligned and that nothing else can change."""
    with open(path, "rb") as file, contextlib.closing(pages.Snapshot()) as snapshot:
        entries = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        nbytes = os.path.getsize(path) - file.tell()
        data = np.frombuffer(snapshot.add(file, file.tell(), nbytes) or file.read(), np.uint8)
    entries.pop("__metadata__", None)
    return {
        name: data[slice(*each["data_offsets"])].view(TYPES[each["dtype"]]).reshape(each["shape"])
        for name, each in entries.items()
    }


class Checkpoint:
    def __init__(self, source):
        self.source = str(source)
        self.config = self.json("config.json")
        self.arrays = load(self.path("model.safetensors"))

    def path(self, filename):
        if not Path(self.source).is_dir():
            return download(self.source, filename)
        if not (path := Path(self.source, filename)).is_file():
            raise DownloadError(f"The folder {self.source} has no {filename}.")
        lfs.refuse_pointer(path)
        return str(path)

    def json(self, filename):
        return json.loads(Path(self.path(filename)).read_bytes())

    def tokenizer(self):
        return Tokenizer.from_file(self.path("tokenizer.json"))

    def __contains__(self, name):
        return name in self.arrays

    def take(self, name):
        """Removes a weight and returns it as float32, so that the checkpoint keeps no reference."""
        return self.arrays.pop(name).astype("float32", copy=False)

    def fill(self, module, prefix):
        """Loads one of tinytrt's layers, whose parameters are named as in PyTorch."""
        names = module.state_dict()
        module.load_state_dict({name: frozen(self.take(f"{prefix}.{name}")) for name in names})
        return module
