"""A model's files, from a folder or from the Hugging Face hub."""

import json
import mmap
import shutil
import tempfile
from pathlib import Path

import ml_dtypes
import numpy as np

import tinytrt as tp
from examples.hub import DownloadError, download
from tinytrt.runtime import lfs

TYPES = {"BF16": ml_dtypes.bfloat16, "BOOL": "?", "U8": "u1", "I8": "i1"}
TYPES |= {f"{kind}{8 * n}": f"{kind.lower()}{n}" for kind in "FIU" for n in (2, 4, 8)}


def frozen(array):
    """A Tensor that cannot change, and so is not copied when compiling."""
    if array.ndim == 2 and array.flags.f_contiguous and not array.flags.c_contiguous:
        return frozen(array.T).transpose(0, 1)  # A Tensor would copy it as it is.
    view = array
    while isinstance(view, np.ndarray):
        view.flags.writeable, view = False, view.base
    return tp.Tensor(array)


def load(path):
    """A mapping of the file's data, and the arrays in it, which take memory only while in use.

    It maps a copy, which is aligned, and which no later change to the file can reach.
    """
    with open(path, "rb") as file, tempfile.TemporaryFile() as copy:
        entries = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        shutil.copyfileobj(file, copy)
        copy.flush()
        mapping = mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ)
    entries.pop("__metadata__", None)
    data = np.frombuffer(mapping, np.uint8)
    return mapping, {
        name: data[slice(*each["data_offsets"])].view(TYPES[each["dtype"]]).reshape(each["shape"])
        for name, each in entries.items()
    }


class Checkpoint:
    def __init__(self, source):
        self.source = str(source)
        self.config = self.json("config.json")
        self.mapping, self.arrays = load(self.path("model.safetensors"))

    def path(self, filename):
        if not Path(self.source).is_dir():
            return download(self.source, filename)
        if not (path := Path(self.source, filename)).is_file():
            raise DownloadError(f"The folder {self.source} has no {filename}.")
        lfs.refuse_pointer(path)
        return str(path)

    def json(self, filename):
        return json.loads(Path(self.path(filename)).read_bytes())

    def take(self, name):
        """Each weight is handed out once, so that no copy outlives its conversion."""
        self.mapping.madvise(mmap.MADV_DONTNEED)
        return self.arrays.pop(name).astype("float32", copy=False)

    def fill(self, module, prefix):
        """Loads one of tinytrt's layers, whose parameters are named as in PyTorch."""
        names = module.state_dict()
        module.load_state_dict({name: frozen(self.take(f"{prefix}.{name}")) for name in names})
        return module
