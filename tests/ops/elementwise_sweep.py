"""Every elementwise function against float64, at all 16-bit floats and float32's extremes.

    python -m tests.ops.elementwise_sweep [--device cpu|simulated|gpu] [WORD ...]

The functions come from the frontend's modules, and from the tables of the two importers.
"""

import argparse
import contextlib
import functools
import inspect
import operator
import os
import sys
from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np
import onnx
from scipy import special

import tinytrt as tp
from tests import simulator
from tinytrt.formats.onnx.check import NEWEST_OPSET
from tinytrt.formats.onnx.graph import ELEMENT_TYPES
from tinytrt.formats.onnx.ops import BY_BODY, NATIVE
from tinytrt.formats.stablehlo.program import RULES
from tinytrt.frontend.functions import elementary, pointwise

# The greatest error, in ulps of the result's type. A correctly rounded result has 0.5.
BOUNDS = {tp.float16: 0.501, tp.bfloat16: 0.501, tp.float32: 4}


def maximum(x, y):
    return np.where((x == 0) & (y == 0), x + y, np.maximum(x, y))


def minimum(x, y):
    return -maximum(-x, -y)


def silu(x):
    return x * special.expit(x)


def gelu(x):
    return x * special.ndtr(x)


def elu(x, alpha=1):
    return np.where(x < 0, alpha * np.expm1(x), x)


def zeta(s, q):
    """SciPy's series is right for q > 0. The poles are as in XLA."""
    fraction, sign = q - np.floor(q), (-1.0) ** s
    near, far = special.zeta(s, np.abs(np.ceil(q) - q)), special.zeta(s, 1 + np.abs(q))
    mirrored = special.zeta(s, fraction) + sign * near - sign * far
    mirrored = np.where(q == np.floor(q), np.where(s % 2 == 0, np.inf, np.nan), mirrored)
    value = np.where(q <= 0, mirrored, special.zeta(s, np.abs(q)))
    return np.where(s == 1, np.inf, np.where(s < 1, np.nan, value))


def polygamma(n, x):
    return (-1) ** (n + 1) * special.gamma(n + 1) * zeta(n + 1, x)


def mean(x, y):
    """The sum is taken in float32."""
    return np.where(np.isinf(np.float32(x + y)), np.float32(x + y), (x + y) / 2)


def quiet(*arrays):
    return [np.where(np.isnan(x), np.array(np.nan, x.dtype), x) for x in arrays]


# Each meaning in float64, under every name that it has. Names are compared in lower case.
_REFERENCES = {
    "abs": np.abs, "neg negate": np.negative, "sign": lambda x: np.where(x == 0, x, np.sign(x)),
    "floor": np.floor, "ceil": np.ceil, "round round_nearest_even": np.rint,
    "round_nearest_afz": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "exp exponential": np.exp, "expm1 exponential_minus_one": np.expm1,
    "log": np.log, "log2": np.log2, "log10": np.log10, "log1p log_plus_one": np.log1p,
    "sqrt": np.sqrt, "rsqrt": lambda x: 1 / np.sqrt(x), "cbrt": np.cbrt,
    "square": np.square, "reciprocal": np.reciprocal,
    "sin sine": np.sin, "cos cosine": np.cos, "tan": np.tan,
    "asin": np.arcsin, "acos": np.arccos, "atan": np.arctan,
    "sinh": np.sinh, "cosh": np.cosh, "tanh": np.tanh,
    "asinh": np.arcsinh, "acosh": np.arccosh, "atanh": np.arctanh,
    "erf": special.erf, "erfc": special.erfc,
    "erf_inv": lambda x: np.copysign(special.erfinv(x), x),
    "bessel_i1e": lambda x: np.copysign(special.i1e(x), x),
    "lgamma": lambda x: np.where(np.isinf(x), np.inf, special.gammaln(x)),
    # As in XLA, every pole gives NaN.
    "digamma": lambda x: np.where(x == 0, np.nan, special.digamma(x)),
    "isnan": np.isnan, "isinf is_inf": np.isinf, "isfinite is_finite": np.isfinite,
    "is_pos_inf": np.isposinf, "is_neg_inf": np.isneginf,
    "relu": lambda x: maximum(x, 0.0), "sigmoid logistic": special.expit,
    "silu swish": silu, "gelu": gelu,
    "gelu_tanh": lambda x: x * special.expit(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3)),
    "softplus": lambda x: np.logaddexp(x, 0), "mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "softsign": lambda x: x / (1 + np.abs(x)),
    "elu celu": elu, "selu": lambda x: 1.0507010221481323 * elu(x, 1.6732631921768188),
    "leakyrelu": lambda x: np.where(x < 0, x * np.float32(0.01), x),
    "thresholdedrelu": lambda x: np.where(x > 1, x, 0),
    "shrink": lambda x: np.where(np.abs(x) > 0.5, x, 0),
    "hardsigmoid": lambda x: np.clip(x * np.float32(0.2) + 0.5, 0, 1),
    "hardswish": lambda x: x * np.clip((x + 3) / 6, 0, 1),
    "cube": lambda x: x**3,
}  # fmt: skip
_BINARY_REFERENCES = {
    "add sum": np.add, "sub subtract": np.subtract, "mul multiply": np.multiply,
    "div divide truediv": np.divide, "floordiv": np.floor_divide, "mod": np.mod,
    "remainder": np.fmod, "pow power": np.power, "mean": mean,
    "max maximum": maximum, "min minimum": minimum, "atan2": np.arctan2,
    "clip": maximum, "clamp": lambda x, y: minimum(maximum(x, y), y),
    "eq equal": np.equal, "ne": np.not_equal, "lt less compare": np.less, "gt greater": np.greater,
    "le lessorequal": np.less_equal, "ge greaterorequal": np.greater_equal,
    "prelu": lambda x, y: np.where(x < 0, x * y, x),
    "swiglu": lambda x, y: silu(x) * y, "geglu": lambda x, y: gelu(x) * y,
    "zeta": zeta, "polygamma": polygamma,
    "next_after": None,  # It depends on the type; see `exact`.
}  # fmt: skip
REFERENCES = {
    name: (arity, reference)
    for arity, table in enumerate([_REFERENCES, _BINARY_REFERENCES], 1)
    for names, reference in table.items()
    for name in names.split()
}

# What a function may be off by, absolutely, on top of its bound. docs/numerics.md lists these.
ALLOWANCES = {
    "gelu": lambda x: 2.0**-23 * np.abs(x),
    "gelu_tanh": lambda x: 2.0**-23 * np.abs(x),
    "hardsigmoid": lambda x: 2.0**-25,
    "silu": lambda x: 2.0**-142,
    "swish": lambda x: 2.0**-142,
    "mish": lambda x: 2.0**-142,
    "geglu": lambda x, y: 2.0**-23 * np.abs(x),
    "swiglu": lambda x, y: 2.0**-142,
}

# Where a function is not swept over all pairs, the operands that it gets in their place.
DOMAINS = {
    # ONNX rounds the activation before the product, so the factor is one that adds no rounding.
    "geglu": lambda x, y: (x, np.copysign(1, y)),
    "swiglu": lambda x, y: (x, np.copysign(1, y)),
    # C's pow may give NaN for a signalling NaN to the power 0, or for 1 to such a power.
    "pow": quiet,
    "power": quiet,
    "polygamma": lambda x, y: (1 + np.arange(x.size) % 20, y),
    "zeta": lambda x, y: (np.where(np.abs(x) <= 100, x, 2), y),
}

OPERATORS = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "neg"]
OPERATORS += ["eq", "ne", "lt", "le", "gt", "ge"]

# What the tables hold besides functions of floats. tests/ops/test_ops.py and the tests of each
# format cover the casts, the selections and the functions of bits.
NOT_SWEPT = {
    "cast", "castlike", "convert", "bitcast_convert", "reduce_precision", "where", "select",
    "masked_fill", "constant", "and", "or", "xor", "not", "popcnt", "count_leading_zeros",
    "shift_left", "shift_right_logical", "shift_right_arithmetic", "identity", "dropout",
    "optimization_barrier", "sharding_constraint", "optional", "optionalgetelement",
    "optionalhaselement", "shape", "size", "transpose", "trilu", "eyelike", "matmul", "gemm",
    "conv", "convtranspose", "attention", "causalconvwithstate", "range", "batchnormalization",
    "instancenormalization", "globalaveragepool", "globallppool", "globalmaxpool",
    "dynamicquantizelinear", "rotaryembedding", "nonzero",
    "det", "gridsample", "deformconv", "rnn", "gru", "lstm", "sequenceconstruct", "bernoulli",
    "multinomial", "randomnormallike", "randomuniformlike",
}  # fmt: skip


class Case(NamedTuple):
    source: str
    name: str
    build: Callable  # from an element type to the function on Tensors

    @property
    def meaning(self):
        return self.name.rpartition(".")[2].lower()

    def __str__(self):
        return f"{self.source} {self.name}"


def frontend_cases():
    members = vars(pointwise) | vars(elementary)
    found = {name: f for name, f in members.items() if getattr(tp, name, None) is f}
    found = {name: f for name, f in found.items() if inspect.isfunction(f)}
    found |= {name: getattr(operator, name) for name in OPERATORS}
    found |= {"gelu_tanh": lambda x: tp.gelu(x, "tanh"), "square": lambda x: x**2}
    found |= {"cube": lambda x: x**3}
    return [Case("tp", name, lambda dtype, f=f: f) for name, f in found.items()]


def stablehlo_function(name, dtype):
    arity, reference = REFERENCES[name.rpartition(".")[2]]
    of, names = f"tensor<?x{dtype.short}>", ["%x", "%y"][:arity]
    with np.errstate(all="ignore"):
        to = "tensor<?xi1>" if reference and reference(*np.ones((arity, 1))).dtype == bool else of
    used = [*names, "%y"] if name.endswith("clamp") else names
    direction = "{comparison_direction = #stablehlo<comparison_direction LT>}"
    return tp.from_stablehlo(f"""
        func.func @main({", ".join(f"{x}: {of}" for x in names)}) -> {to} {{
          %z = "{name}"({", ".join(used)}) {direction if name.endswith("compare") else ""}
            : ({", ".join([of] * len(used))}) -> {to}
          return %z : {to}
        }}""")


def stablehlo_cases():
    names = [name for name, rule in RULES.items() if rule.pointwise]
    return [Case("stablehlo", n, functools.partial(stablehlo_function, n)) for n in names]


def onnx_function(name, opset, dtype):
    helper, code = onnx.helper, {each: code for code, each in ELEMENT_TYPES.items()}[dtype]
    names = ["x", "y"][: REFERENCES[name.lower()][0]]
    inputs = [helper.make_tensor_value_info(x, code, ["n"]) for x in names]
    node, output = helper.make_node(name, names, ["z"]), helper.make_empty_tensor_value_info("z")
    graph = helper.make_graph([node], name, inputs, [output])
    return tp.from_onnx(helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)]))


def may_be_elementwise(schema):
    """It needs only floats and no attribute, and has no axis."""
    allowed = {each.type_param_str: each.allowed_type_strs for each in schema.type_constraints}
    needed = schema.inputs[: max(schema.min_input, 1)]
    return (
        bool(needed)
        and all("tensor(float)" in allowed.get(each.type_str, ()) for each in needed)
        and not any(each.required for each in schema.attributes.values())
        and not {"axis", "axes"} & {*schema.attributes, *(each.name for each in schema.inputs)}
    )


def onnx_cases():
    """An op that runs through its function body is taken at its oldest opset too."""
    cases, newest = [], min(NEWEST_OPSET, onnx.defs.onnx_opset_version())
    for name in sorted({*NATIVE, *BY_BODY}):
        opsets = [n for n in range(11, newest + 1) if onnx.defs.has(name, n)]
        if opsets and may_be_elementwise(onnx.defs.get_schema(name, newest)):
            for opset in sorted({opsets[0], newest}) if name in BY_BODY else [newest]:
                build = functools.partial(onnx_function, name, opset)
                cases.append(Case(f"onnx-{opset}", name, build))
    return cases


def all_cases():
    cases = frontend_cases() + stablehlo_cases() + onnx_cases()
    return [case for case in cases if case.meaning not in NOT_SWEPT]


def values_of(dtype):
    """Every value of a 16-bit type. For float32, the extremes and 65,536 others."""
    patterns = np.arange(1 << 16, dtype=np.uint16)
    if dtype.bits == 16:
        return patterns.view(dtype.numpy)
    rng = np.random.default_rng(0)
    spread = patterns.astype(np.uint32) << 16 | rng.integers(1 << 16, size=1 << 16, dtype=np.uint32)
    # Each power of two, and where exp, cosh and their kin overflow or underflow.
    limits = [np.inf, 88.72284, 89.41599, 87.33655, 103.97208, 44.36142, 10.0542, 2.5, 3]
    centers = np.float32([*2.0 ** np.arange(-149, 128), *limits]).view(np.int32)
    near = (
        np.maximum(centers[:, None] + np.arange(-8, 9, dtype=np.int32), 0).ravel().view(np.uint32)
    )
    return np.concatenate([spread, near, near | np.uint32(1 << 31)]).view(np.float32)


def operands_of(dtype, step=1):
    """Each value on either side: beside any other, and beside a modest one. Then the edge cases."""
    x, rng, info = values_of(dtype)[::step], np.random.default_rng(1), ml_dtypes.finfo(dtype.numpy)
    modest = np.round(rng.normal(0, 4, x.size) * 4) / 4
    edges = [0, 0.5, 1, 2, 3, 89, 100, info.smallest_subnormal, info.tiny, info.max, np.inf, np.nan]
    edges = np.array(edges, np.float64)
    grid = np.meshgrid(*[np.r_[edges, -edges]] * 2)
    sides = [x, x, modest, grid[0]], [rng.permutation(x), modest, x, grid[1]]
    return [np.concatenate([np.ravel(y).astype(dtype.numpy) for y in side]) for side in sides]


def exact(case, arrays):
    if case.meaning == "next_after":
        return np.where(np.equal(*arrays), arrays[1], np.nextafter(*arrays)).astype(np.float64)
    wide = [x.astype(np.float64) for x in arrays]
    return np.asarray(REFERENCES[case.meaning][1](*wide), np.float64)


def errors(got, wanted, dtype, allowance):
    """In ulps. An infinity counts as the next power of two, so that overflow is rounding too."""
    info = ml_dtypes.finfo(dtype.numpy)
    top = 2.0**info.maxexp
    got, wanted = np.clip(got.astype(np.float64), -top, top), np.clip(wanted, -top, top)
    ulp = np.ldexp(1.0, np.frexp(np.clip(np.abs(wanted), info.tiny, info.max))[1] - 1 - info.nmant)
    found = np.maximum(np.abs(got - wanted) - np.nan_to_num(allowance), 0) / ulp
    found[(wanted == 0) & (got == 0) & (np.signbit(got) != np.signbit(wanted))] = np.inf
    found[np.isnan(got) != np.isnan(wanted)] = np.inf
    return np.where(np.isnan(found), 0, found)


def sweep(cases, dtype, step=1):
    """Yields each case, its greatest error, and where that was."""
    with np.errstate(all="ignore"):
        pair = operands_of(dtype, step)
    single = np.unique(pair[0].view(f"u{dtype.itemsize}")).view(dtype.numpy)

    def operands(meaning):
        with np.errstate(all="ignore"):
            if meaning in DOMAINS:
                return [x.astype(dtype.numpy) for x in DOMAINS[meaning](*pair)]
        return pair if REFERENCES[meaning][0] == 2 else [single]

    # One program holds them all. Each has arguments of its own, so that they share no step.
    functions, inputs = (
        [case.build(dtype) for case in cases],
        [operands(case.meaning) for case in cases],
    )
    infos = [[tp.InputInfo(x.shape, dtype) for x in arrays] for arrays in inputs]
    every = tp.compile(
        lambda given: [f(*x) for f, x in zip(functions, given, strict=True)], args=[infos]
    )
    for case, arrays, result in zip(cases, inputs, every(inputs), strict=True):
        got, allow = result.numpy(), ALLOWANCES.get(case.meaning, lambda *_: 0)
        with np.errstate(all="ignore"):
            wanted = exact(case, arrays)
            found = errors(got, wanted, dtype, allow(*(x.astype(np.float64) for x in arrays)))
        at, over = found.argmax(), (found > BOUNDS[dtype]).sum()
        given = ", ".join(repr(float(x[at])) for x in arrays)
        yield case, found[at], f"at {given}: {float(got[at])!r}, not {wanted[at]}; {over} too far"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", metavar="WORD", help="only these functions")
    parser.add_argument("--device", action="append", choices=["cpu", "simulated", "gpu"])
    args, failures = parser.parse_args(), 0
    cases = [case for case in all_cases() if not args.words or case.meaning in args.words]
    for device in args.device or ["cpu", "simulated"]:
        os.environ["TINYTRT_DEVICE"] = "cpu" if device == "cpu" else "gpu"
        with simulator.installed() if device == "simulated" else contextlib.nullcontext():
            for dtype, bound in BOUNDS.items():
                rows = list(sweep(cases, dtype))
                for case, error, where in rows:
                    if error > bound:
                        failures += 1
                        print(f"  FAILED {case}: {error:.4g} ulp {where}")
                case, error, _ = max(rows, key=lambda row: row[1])
                print(
                    f"{device}, {dtype}: {len(rows)} functions, at most {error:.4f} ulp ({case})",
                    flush=True,
                )
    sys.exit(f"{failures} beyond their bounds" if failures else None)


if __name__ == "__main__":
    main()
