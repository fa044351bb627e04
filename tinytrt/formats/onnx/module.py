"""An ONNX model as a Module."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tinytrt.formats.onnx import known, protos, uint4
from tinytrt.formats.onnx.axes import Axes
from tinytrt.formats.onnx.check import check
from tinytrt.formats.onnx.files import Files
from tinytrt.formats.onnx.graph import Graph, Input, Model, ModelError
from tinytrt.formats.onnx.ops.random import is_random
from tinytrt.formats.onnx.ops.sequences import as_list
from tinytrt.formats.onnx.run import Scope, run
from tinytrt.formats.onnx.values import Listed, Value
from tinytrt.frontend import data, rules, trees
from tinytrt.frontend.inputs import InputInfo, NamedDimension
from tinytrt.frontend.modules.base import Module
from tinytrt.frontend.signature import identifier
from tinytrt.frontend.tensor import DimensionSize, Tensor, operand, wrap
from tinytrt.ir import dtypes
from tinytrt.ir.core import postorder
from tinytrt.ir.dtypes import DType
from tinytrt.ir.errors import ArgumentError, DTypeError, entry_point
from tinytrt.ir.sizes import Size
from tinytrt.lowering.checks import Needs, respelled
from tinytrt.lowering.evaluation import SMALL
from tinytrt.ops.base import Argument
from tinytrt.ops.views import Reshape


@entry_point
def from_onnx(path_or_model: Any, *, key: Any = None) -> OnnxModule:
    """A Module that computes an ONNX model, given as a path, as bytes or as a `ModelProto`.

    It takes the graph's inputs by position or by name, and returns a Tensor, or a tuple of several.
    A model with random ops takes a last, optional input `key`, whose default may be given here.
    The `ONNXProgram` that `torch.onnx.export` returns will do as a model too.

    >>> import onnx.parser
    >>> model = tp.from_onnx(onnx.parser.parse_model('''
    ...     <ir_version: 10, opset_import: ["" : 21]>
    ...     shift (float[n] x) => (float[n] y) <float one = {1}> { y = Add(x, one) }
    ... '''))
    >>> fast = tp.compile(model, args=model.input_infos(n=(1, 2, 8)))
    >>> fast(x=tp.Tensor([1.0, 2.0])).tolist()
    [2.0, 3.0]
    """
    with contextlib.closing(Files()) as files:
        proto, reader = files.model(path_or_model), protos.Reader(files)
        model = reader.model(proto)
    graphs = (model.graph, *model.functions.values())
    reader.lacking.setdefault("the type uint4", []).extend(
        x for g in graphs for x in uint4.to_int4(g)
    )
    check(model, reader.lacking)
    return OnnxModule(model, key)


class OnnxModule(Module):
    """Its parameters are the initializers that are weights, under their names in the file."""

    _key = ""  # for a pickle from before there were keys

    def __init__(self, model: Model, key: Any = None) -> None:
        graph, self._model = model.graph, model
        self._key = _add_key(model, key)
        deciding = _deciding_shapes(graph) | {self._key}
        self._weights = {
            name: Tensor(array)
            for name, array in graph.initializers.items()
            if _is_weight(array) and (name not in deciding or array.size > SMALL)
        }
        self._constants = {
            name: known.constant(array)
            for name, array in graph.initializers.items()
            if name not in self._weights
        }
        read = {*graph.outputs, *(name for node in graph.walk() for name in node.inputs)}
        self._required = read - {name for name, each in model.inputs.items() if each.optional}
        self._required -= graph.initializers.keys()
        # An input with an initializer has a default, so it goes last.
        self._names = _identifiers(sorted(model.inputs, key=graph.initializers.__contains__))
        graph.initializers = {}
        self._defaulted = self._weights.keys() | self._constants.keys()
        plain = [
            inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=None)
            for name in self._names
        ]
        others = inspect.Parameter("_".join([*self._names, "named"]), inspect.Parameter.VAR_KEYWORD)
        self.__signature__ = inspect.Signature([*plain, others])

    @functools.cached_property
    def _axes(self) -> Axes:
        return Axes({n: x for n, x in self._model.inputs.items() if n not in self._defaulted})

    def _members(self) -> Iterator[tuple[str, trees.Path, Any]]:
        return ((name, ("_weights", name), x) for name, x in self._weights.items())

    def _declared_inputs(self) -> list[InputInfo]:
        return self.input_infos() if self._required & self._model.inputs.keys() else []

    @entry_point
    def input_infos(self, /, **dimensions: int | Sequence[int]) -> list[InputInfo]:
        """The `args` for `compile`. A dynamic axis may be given a size, or `(min, opt, max)`.

        Any other is from 1 to 2**20, or from 0 if it or its input is named for a "past" or "cache".
        An axis that the file leaves unnamed is called as in `"x.shape[0]"`.

        >>> import onnx.parser
        >>> model = tp.from_onnx(onnx.parser.parse_model('''
        ...     <ir_version: 10, opset_import: ["" : 21]>
        ...     negate (float[batch, 3] x) => (float[batch, 3] y) { y = Neg(x) }
        ... '''))
        >>> model.input_infos(batch=(1, 4, 8))[0].dimension_names
        {0: 'batch'}
        """
        given = self._axes.named(dimensions)
        bounds = self._axes.default_bounds()
        if unknown := [name for name in given if name not in bounds]:
            raise ArgumentError(f"The model's dynamic axes are {list(bounds)}, but got {unknown}.")
        axes = {name: _dimension(name, each) for name, each in (bounds | given).items()}
        infos = []
        for name, shape in self._axes.shapes.items():
            if self._model.inputs[name].sequence:
                message = f"The model does not give the length of its input {name!r}."
                raise ModelError(message, hint="describe it with a list of tp.InputInfo")
            if shape is None:
                message = f"The model does not give the rank of its input {name!r}."
                raise ModelError(message, hint="describe the inputs with tp.InputInfo")
            sizes = [axes[n] if isinstance(n, str) else n for n in shape]
            infos.append(InputInfo(sizes, self._model.inputs[name].dtype))
        return infos

    @entry_point
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        model = self._model
        values: dict[str, Any] = dict.fromkeys(model.inputs) | self._constants | self._weights
        values |= _fitted(self._bind(args, kwargs), model.inputs, self._axes.placeholders)
        outputs = run(model.graph, Scope(values, model.functions, {}), values.get(self._key))
        results = list(map(_result, model.graph.outputs, outputs))
        return results[0] if len(results) == 1 else tuple(results)

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        names = list(self._names.values())
        takes = f"The model takes ({', '.join(names)})"
        if len(args) > len(names):
            raise ArgumentError(f"{takes}, but got {len(args)} arguments.")
        given = dict(zip(names, args, strict=False))
        for key, value in kwargs.items():
            name = self._names.get(key, key)
            if name not in names or name in given:
                raise ArgumentError(
                    f"{takes}, but got {key} {'twice' if name in given else 'too'}."
                )
            given[name] = value
        given = {name: value for name, value in given.items() if value is not None}
        if missing := [name for name in names if name in self._required and name not in given]:
            raise ArgumentError(f"{takes}, but got no {', '.join(missing)}.")
        return given


def _add_key(model: Model, key: Any) -> str:
    """Gives a model with random ops an input for their key. Gives its name, or else ""."""
    nodes = [node for graph in (model.graph, *model.functions.values()) for node in graph.walk()]
    if not any(map(is_random, nodes)):
        return ""
    name, graph = "key", model.graph
    while name in (*graph.inputs, *graph.initializers, *(x for n in nodes for x in n.outputs)):
        name += "_"
    model.inputs[name] = Input(dtypes.uint32, (2,), optional=False)
    given = np.zeros(2, np.uint32) if key is None else key
    graph.initializers[name] = _fitted({name: given}, model.inputs)[name].numpy().copy()
    return name


def _result(name: str, value: Value) -> Any:
    if value is None:
        raise ModelError(f"The output {name!r} is an empty Optional, and not a Tensor.")
    if isinstance(value, Tensor):
        return wrap(Reshape(value._op, value._op.shape))  # Outputs must not share memory.
    return [_result(name, x) for x in as_list(name, value)]


def _is_weight(array: np.ndarray) -> bool:
    """Other initializers are scales, sizes, indices and masks, whose values translations read."""
    return array.size > 1 and array.dtype not in (np.int32, np.int64, np.bool_)


def _deciding_shapes(graph: Graph) -> set[str]:
    """The values that decide the shape of a result, for the ops in which floats can."""
    nodes = list(graph.walk())
    sources = {out: n.inputs for n in nodes if n.op not in ("Shape", "Size") for out in n.outputs}
    first = {"Resize": 1, "Upsample": 1, "Range": 0}
    roots = [name for n in nodes if n.op in first for name in n.inputs[first[n.op] :] if name]
    return set(postorder(roots, lambda name: sources.get(name, ())))


def _identifiers(names: Sequence[str]) -> dict[str, str]:
    """Maps a Python identifier to each name, such as `input_1` to `input.1`."""
    found: dict[str, str] = {}
    for name in names:
        plain = identifier(name)
        while plain in found or (plain != name and plain in names):
            plain += "_"
        found[plain] = name
    return found


def _dimension(name: str, bounds: Any) -> NamedDimension:
    triple = rules.one_or_more(bounds)
    what = f"The (min, opt, max) of {name}"
    return NamedDimension(name, *rules.as_list(triple * 3 if len(triple) == 1 else triple, what, 3))


def _fitted(
    given: Mapping[str, Any], declared: Mapping[str, Input], placeholders: Container[str] = ()
) -> dict[str, Any]:
    """Checks the inputs against the file. Axes with the same name get the same size."""
    lists = {name: rules.as_list(given[name], name) for name in given if declared[name].sequence}
    leaves = [*given.values(), *(x for each in lists.values() for x in each)]
    compiling = any(isinstance(getattr(x, "_op", None), Argument) for x in leaves)

    def fit(name: str, value: Any, named: dict[str, Size]) -> Tensor:
        dtype, shape, *_ = declared[name]
        x = _tensor(value, dtype, compiling)
        needs = Needs(f"The input {name!r}", x._op)
        if x.dtype is not dtype:
            hint = f"cast it, as in tp.cast(x, tp.{dtype})"
            raise DTypeError(f"{needs.name} must be {dtype}, but is {x.dtype}.", hint=hint)
        if shape is not None and len(shape) != x.rank:
            raise needs.fail(f"must have {len(shape)} dimensions, but has {x.rank}")
        spelled = list(x._op.shape)
        for dim, (size, wanted) in enumerate(zip(x._op.shape, shape or (), strict=False)):
            if wanted is not None and wanted not in placeholders:
                spelled[dim] = named.setdefault(wanted, size) if isinstance(wanted, str) else wanted
                needs.equal(spelled[dim], size, f"needs the size {wanted} in dimension {dim}")
        op = needs.on(respelled(x._op, spelled))
        return x if op is x._op else wrap(op)

    named: dict[str, Size] = {}
    fitted = {name: fit(name, value, named) for name, value in given.items() if name not in lists}
    return fitted | {name: Listed(tuple(fit(name, x, {}) for x in lists[name])) for name in lists}


def _tensor(value: Any, dtype: DType, compiling: bool) -> Tensor:
    if isinstance(value, DimensionSize):
        return known.folded(wrap(value._op).cast(dtype), [])
    if isinstance(value, Tensor):
        return value
    x = wrap(operand(value)) if data.is_array(value) else Tensor(value, dtype)
    return known.constant(x.numpy()) if compiling else x  # A constant may decide shapes.
