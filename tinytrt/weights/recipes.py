"""Folded and packed weights, each recorded as an op on other weights.

They are computed on demand, so intermediate steps take no lasting memory, and `update_weights`
can derive them again from new originals.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Mapping
from typing import Any

from tinytrt.ir.core import postorder
from tinytrt.ops.base import Argument, TensorOp
from tinytrt.ops.weights import Weight
from tinytrt.weights.store import lock

_derived: weakref.WeakValueDictionary[Any, Weight] = weakref.WeakValueDictionary()


def derive(op: TensorOp, inputs: Iterable[Weight]) -> Weight:
    inputs = tuple(inputs)
    key = (type(op), op.attrs, inputs)
    with lock:
        if (weight := _derived.get(key)) is None:
            detached = op.rebuilt(Argument(each.type) for each in inputs)
            weight = _derived[key] = Weight(op.type, detached, inputs)
        return weight


def rederive(weights: list[Weight], changes: Mapping[Weight, Weight]) -> list[Weight]:
    new = dict(changes)
    for weight in postorder(weights, lambda each: each.inputs):
        if weight.op is not None:
            new[weight] = derive(weight.op, (new.get(each, each) for each in weight.inputs))
    return [new.get(weight, weight) for weight in weights]
