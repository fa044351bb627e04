"""Wrote the files beside it, when run with tinytrt 0.1.0. They stay as they are, for good."""

import pickle
from pathlib import Path

import numpy as np
import onnx.parser

import tinytrt as tp

HERE = Path(__file__).parent
ROWS = tp.NamedDimension("rows", 1, 3, 9)
SHIFT = """
<ir_version: 10, opset_import: ["" : 21]>
shift (float[n, 4] x) => (float[n, 4] y) <float[4] by = {1, 2, 3, 4}, int64[2] to = {-1, 4}> {
    sum = Add(x, by)
    y = Reshape(sum, to)
}
"""


class Narrow(tp.Module):
    def __init__(self, random):
        self.layer = tp.Linear(4, 4, dtype=tp.bfloat16)
        self.layer.weight = tp.Tensor(random.normal(size=(4, 4)), tp.bfloat16).eval()
        self.layer.bias = tp.Tensor(random.normal(size=4), tp.bfloat16).eval()
        self.codes = tp.Tensor(random.integers(-8, 8, (4, 4)), tp.int4).eval()

    def forward(self, x, cache):
        y = self.layer(x.cast(tp.bfloat16)).cast(tp.float32)
        y = y @ tp.dequantize(self.codes, 0.5, tp.float32)
        return {"tail": y[1:], "cache": tp.update_slice(cache, y, (0, 0))}


def main():
    random, cases = np.random.default_rng(0), {}
    x, info = random.normal(size=(3, 4)).astype(np.float32), tp.InputInfo((ROWS, 4), tp.float32)
    for level in (0, 3):
        args = [info, tp.InputInfo((9, 4), tp.float32, donate=True)]
        inputs = {"x": x, "cache": np.zeros((9, 4), np.float32)}
        cases[f"narrow_{level}"] = tp.compile(Narrow(random), level, args=args), inputs
    for name in ("bert", "resnet"):
        model = tp.from_onnx(HERE.parents[1] / "models" / name / "new.onnx")
        graph = onnx.load(HERE.parents[1] / "models" / name / "new.onnx").graph
        axes = {d.dim_param for each in graph.input for d in each.type.tensor_type.shape.dim}
        exe = tp.compile(model, args=model.input_infos(**dict.fromkeys(axes - {""}, (1, 2, 32))))
        inputs = {
            label: random.integers(0, 2, each.shape_bounds.opt).astype(each.dtype.numpy)
            for label, each in exe.input_infos.items()
        }
        cases[name] = exe, inputs
    for name, (exe, inputs) in cases.items():
        exe.save(HERE / f"{name}.ttrt")
        results = exe(**{label: array.copy() for label, array in inputs.items()})
        results = results if isinstance(results, dict) else {"": results}
        wanted = {f"result {label}": value.numpy() for label, value in results.items()}
        np.savez(HERE / f"{name}.npz", **inputs, **wanted)

    layer = tp.Sequential(tp.Linear(4, 2), tp.relu)
    unset = pickle.dumps(layer)
    layer.initialize_dummy_parameters()
    things = {
        "executable": tp.compile(layer, args=[info]),
        "module": layer,
        "onnx module": tp.from_onnx(onnx.parser.parse_model(SHIFT)),
        "tensor": tp.Tensor([1.5, 2.5], tp.bfloat16),
        "info": info,
        "functions": (tp.compile, tp.compare, tp.from_stablehlo, tp.to_stablehlo, tp.resize),
    }
    things["profile"] = things["executable"].profile(x)
    pickles = {name: pickle.dumps(thing) for name, thing in things.items()}
    (HERE / "pickles.pickle").write_bytes(pickle.dumps(pickles | {"unset module": unset}))


if __name__ == "__main__":
    main()
