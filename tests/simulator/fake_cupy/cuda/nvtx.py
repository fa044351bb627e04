"""NVTX ranges, written down."""

import threading

from ... import simulation
from ...errors import Misuse

__all__ = ["RangePop", "RangePush"]


class _Open(threading.local):
    def __init__(self):
        self.labels = []


_open = _Open()


def RangePush(message, id_color=-1):
    _open.labels.append(message)
    simulation.current().ranges.append("/".join(_open.labels))


def RangePop():
    if not _open.labels:
        raise Misuse("no NVTX range is open")
    _open.labels.pop()
