"""Checks a quantized model from each rounding to the next, where no error can be magnified."""

import onnx

import tinytrt as tp
from benchmarks.published import judge
from tinytrt.ir.dtypes import FROM_NUMPY

_ROUNDINGS = ("QuantizeLinear", "DynamicQuantizeLinear", "DynamicQuantizeLSTM")


def error_between(path, feeds, device):
    """Each rounding gives ONNX Runtime's results, and what it reads is compared. None if none."""
    model = onnx.load(path)
    graph = model.graph
    roundings = [node for node in graph.node if node.op_type in _ROUNDINGS]
    if not roundings:
        return None
    outputs = [each.name for each in graph.output]
    made = [name for node in roundings for name in node.output if name]
    rounded = dict(zip(made, _results(model, made, feeds), strict=True))
    for node in roundings:
        graph.node.remove(node)
    for name, x in rounded.items():
        of = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        graph.input.append(onnx.helper.make_tensor_value_info(name, of, x.shape))
    feeds = feeds | rounded
    compared = dict.fromkeys([*outputs, *(node.input[0] for node in roundings)])
    wanted = _results(model, compared, feeds)
    infos = [tp.InputInfo(x.shape, FROM_NUMPY[x.dtype]) for x in feeds.values()]
    fast = tp.compile(tp.from_onnx(model), args=infos, device=device)
    return judge.error(judge.arrays(fast(*feeds.values())), wanted)


def _results(model, names, feeds):
    """Makes these the model's outputs, and has ONNX Runtime compute them node by node."""
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return judge.session(model.SerializeToString(), optimized=False).run(None, feeds)
