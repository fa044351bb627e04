"""Converts the onnx package's messages to plain data."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from tinytrt.formats.onnx.files import Files
from tinytrt.formats.onnx.graph import (
    ELEMENT_TYPES,
    Graph,
    Input,
    Model,
    ModelError,
    Node,
    Reference,
    in_order,
)
from tinytrt.ir import dtypes
from tinytrt.ir.types import TensorType
from tinytrt.runtime.pages import freeze

if TYPE_CHECKING:
    import onnx

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")


class Reader:
    """Continues past unsupported types, so that one error can report them all."""

    def __init__(self, files: Files | None = None) -> None:
        import onnx

        self.onnx, self.files = onnx, files or Files()
        self.lacking: dict[str, list[str]] = {}  # for each such type, where it occurs

    def model(self, proto: onnx.ModelProto) -> Model:
        opset = _default_opset(proto, self.onnx.defs.onnx_opset_version())
        functions = {
            _qualified(each.domain, each.name, each.overload): self.function(each, opset)
            for each in proto.functions
        }
        inputs = {each.name: self._input(each) for each in proto.graph.input}
        return Model(self._graph(proto.graph, opset), inputs, functions)

    def function(self, proto: onnx.FunctionProto, opset: int) -> Graph:
        opset = _default_opset(proto, opset)
        nodes = in_order([self._node(each, opset) for each in proto.node])
        defaults = {each.name: self.attribute(each, opset) for each in proto.attribute_proto}
        return Graph(list(proto.input), nodes, list(proto.output), {}, opset, defaults)

    def _graph(self, proto: onnx.GraphProto, opset: int) -> Graph:
        inputs, outputs = ([each.name for each in group] for group in (proto.input, proto.output))
        arrays = {each.name: self._array(each) for each in proto.initializer}
        arrays |= {each.values.name: self._dense(each) for each in proto.sparse_initializer}
        nodes = in_order([self._node(each, opset) for each in proto.node])
        vectors = (x.name for x in proto.input if len(x.type.tensor_type.shape.dim) == 1)
        return Graph(inputs, nodes, outputs, arrays, opset, {}, frozenset(vectors))

    def _node(self, proto: onnx.NodeProto, opset: int) -> Node:
        op = _qualified(proto.domain, proto.op_type, proto.overload)
        attributes = {each.name: self.attribute(each, opset) for each in proto.attribute}
        node = Node(op, proto.name, list(proto.input), list(proto.output), attributes)
        for name in _TYPE_ATTRIBUTES if op == proto.op_type else ():
            if isinstance(code := attributes.get(name), int) and code:
                self._dtype(code, str(node))
        return node

    def attribute(self, proto: onnx.AttributeProto, opset: int) -> Any:
        if proto.ref_attr_name:
            return Reference(proto.ref_attr_name)
        match value := self.onnx.helper.get_attribute_value(proto):
            case bytes():
                return value.decode(errors="replace")
            case [bytes(), *_]:
                return [each.decode(errors="replace") for each in value]
            case self.onnx.TensorProto():
                return self._array(value)
            case self.onnx.SparseTensorProto():
                return self._dense(value)
            case self.onnx.GraphProto():
                return self._graph(value, opset)
            case self.onnx.TypeProto():
                return None  # Only an empty Optional has one, and that needs no type.
        return value

    def _input(self, proto: onnx.ValueInfoProto) -> Input:
        optional = proto.type.HasField("optional_type")
        of = proto.type.optional_type.elem_type if optional else proto.type
        sequence = of.HasField("sequence_type")
        of = of.sequence_type.elem_type if sequence else of
        if (kind := of.WhichOneof("value")) != "tensor_type":
            self._lack((kind or "undefined").removesuffix("_type"), repr(proto.name))
            return Input(dtypes.float32, None, optional)
        shape = tuple(map(_dimension, of.tensor_type.shape.dim))
        dtype = self._dtype(of.tensor_type.elem_type, repr(proto.name)) or dtypes.float32
        return Input(dtype, shape if of.tensor_type.HasField("shape") else None, optional, sequence)

    def _lack(self, name: str, where: str) -> None:
        self.lacking.setdefault(f"the type {name}", []).append(where)

    def _dtype(self, code: int, where: str) -> dtypes.DType | None:
        if code not in ELEMENT_TYPES:
            names = {number: name for name, number in self.onnx.TensorProto.DataType.items()}
            self._lack(names.get(code, str(code)).lower(), where)
        return ELEMENT_TYPES.get(code)

    def _array(self, proto: onnx.TensorProto) -> np.ndarray:
        """The array is frozen, so that compiling does not copy it."""
        code = proto.INT4 if proto.data_type == proto.UINT4 else proto.data_type  # See uint4.py.
        if not (dtype := self._dtype(code, repr(proto.name))):
            return np.zeros(())
        try:
            if proto.data_location == proto.EXTERNAL:
                data = self.files.external_bytes(proto)
                if dtype.bits >= 8:
                    return np.frombuffer(data, dtype.numpy).reshape(tuple(proto.dims))
                fields: Any = {"name": proto.name, "dims": proto.dims, "data_type": proto.data_type}
                proto = self.onnx.TensorProto(**fields, raw_data=bytes(data))
            array = self.onnx.numpy_helper.to_array(proto)
        except ModelError:
            raise
        except (ValueError, TypeError) as error:
            raise ModelError(f"The tensor {proto.name!r} is damaged: {error}.") from None
        return freeze(array)

    def _dense(self, proto: onnx.SparseTensorProto) -> np.ndarray:
        values, indices = self._array(proto.values), self._array(proto.indices)
        try:
            array = np.zeros(tuple(proto.dims), values.dtype)
            flat = indices if indices.ndim == 1 else np.ravel_multi_index([*indices.T], array.shape)
            array.put(flat, values)
        except (ValueError, TypeError, IndexError, MemoryError) as error:
            raise ModelError(f"The tensor {proto.values.name!r} is damaged: {error}.") from None
        return freeze(array)


def _qualified(domain: str, name: str, overload: str) -> str:
    name = f"{name}:{overload}" if overload else name
    return name if domain in ("", "ai.onnx") else f"{domain}.{name}"


def _default_opset(proto: onnx.ModelProto | onnx.FunctionProto, otherwise: int) -> int:
    versions = (each.version for each in proto.opset_import if each.domain in ("", "ai.onnx"))
    return next(versions, otherwise)


def _dimension(proto: Any) -> int | str | None:
    """Converters write -1 or "?" for a size that they do not know."""
    if proto.HasField("dim_value"):
        return proto.dim_value if proto.dim_value >= 0 else None
    return proto.dim_param if proto.dim_param.strip("?-1") else None


def schema(op: str, opset: int) -> Any:
    """The op's definition in that opset, or None."""
    import onnx

    known = 0 < opset <= onnx.defs.onnx_opset_version() and onnx.defs.has(op, opset)
    return onnx.defs.get_schema(op, opset) if known else None


@functools.cache
def defining_schema(op: str, opset: int) -> Any:
    """The first definition from that opset on that has a function body, or None."""
    import onnx

    later = (schema(op, each) for each in range(opset, onnx.defs.onnx_opset_version() + 1))
    return next(
        (s for s in later if s and (s.has_function or s.has_context_dependent_function)), None
    )


def function_body(node: Node, opset: int, types: list[TensorType | None]) -> Graph:
    """The function body that ONNX defines for the node, given these input types."""
    reader, defined = Reader(), defining_schema(node.op, opset)
    helper, codes = reader.onnx.helper, {dtype: code for code, dtype in ELEMENT_TYPES.items()}
    if defined.has_context_dependent_function:
        call = helper.make_node(node.op, node.inputs, node.outputs, **node.attributes)
        inputs = [
            helper.make_tensor_type_proto(
                codes[of.dtype], [n if isinstance(n, int) else None for n in of.shape]
            )
            if of
            else helper.TypeProto()
            for of in types
        ]
        try:
            data = defined.get_context_dependent_function_with_opset_version(
                max(defined.context_dependent_function_opset_versions),
                call.SerializeToString(),
                [each.SerializeToString() for each in inputs],
            )
        except reader.onnx.shape_inference.InferenceError as error:
            raise ModelError(f"{node.op} does not take these inputs: {error}") from None
    else:
        data = defined.get_function_with_opset_version(max(defined.function_opset_versions))
    if not data:
        raise ModelError(f"ONNX does not define {node.op} for these inputs and attributes.")
    body = reader.function(reader.onnx.FunctionProto.FromString(data), opset)
    for name, attribute in defined.attributes.items():
        if attribute.default_value.type:
            body.defaults[name] = reader.attribute(attribute.default_value, opset)
    return body
