"""Errors for names that do not exist, which say what to write instead."""

from __future__ import annotations

from collections.abc import Iterable

from tinytrt.ir.errors import TinyTRTError, did_you_mean

# Names of NumPy and PyTorch that are spelled otherwise here, and that no similar name gives away.
MEMBERS = {
    "bool": "x.to(tp.bool)",
    "chunk": "x.split(chunks, dim)",
    "clone": "x.copy()",
    "cpu": 'x.to("cpu")',
    "cuda": 'x.to("gpu")',
    "detach": "x",
    "dim": "x.ndim",
    "double": "x.to(tp.float64)",
    "expand_as": "x.expand(y.shape)",
    "indices": "x.argmax(dim), x.argmin(dim) or x.argsort(dim)",
    "int": "x.to(tp.int32)",
    "long": "x.to(tp.int64)",
    "t": "x.T",
    "type": "x.to(dtype)",
    "type_as": "x.to(y.dtype)",
    "values": "the result itself: max, min and sort give only values",
    "view_as": "x.view(y.shape)",
}
FUNCTIONS = {
    "array": "tp.tensor(data)",
    "as_tensor": "tp.asarray(data)",
    "double": "tp.float64",
    "empty": "tp.zeros(shape)",
    "float": "tp.float32",
    "from_numpy": "tp.asarray(array)",
    "half": "tp.float16",
    "hstack": "tp.cat([x, y], -1)",
    "identity": "tp.eye(n)",
    "inf": "math.inf",
    "int": "tp.int32",
    "linalg": "tp.norm(x), the only one of its functions here",
    "long": "tp.int64",
    "nan": "math.nan",
    "newaxis": "None",
    "pi": "math.pi",
    "rand": "tp.random.uniform(tp.random.key(0), shape)",
    "randint": "tp.random.randint(tp.random.key(0), shape, low, high)",
    "randn": "tp.random.normal(tp.random.key(0), shape)",
    "vstack": "tp.cat([x, y]), or for vectors tp.stack([x, y])",
}
EITHER = {
    "add": "x + y",
    "amax": "x.max(dim)",
    "amin": "x.min(dim)",
    "arccos": "x.acos()",
    "arcsin": "x.asin()",
    "arctan": "x.atan()",
    "arctan2": "y.atan2(x)",
    "bmm": "x @ y",
    "broadcast_to": "x.expand(shape)",
    "count_nonzero": "(x != 0).sum()",
    "diag": "x.diagonal(), or for a vector tp.eye(len(v)) * v",
    "diff": "x[..., 1:] - x[..., :-1]",
    "div": "x / y",
    "divide": "x / y",
    "dot": "x @ y",
    "eq": "x == y",
    "expand_dims": "x.unsqueeze(dim)",
    "index_select": "x.gather(dim, index)",
    "logical_and": "x & y",
    "logical_not": "~x",
    "logical_or": "x | y",
    "mm": "x @ y",
    "moveaxis": "x.permute(order)",
    "mul": "x * y",
    "multiply": "x * y",
    "neg": "-x",
    "power": "x ** y",
    "ravel": "x.flatten()",
    "reciprocal": "1 / x",
    "repeat_interleave": "x.repeat(count, dim)",
    "sub": "x - y",
    "subtract": "x - y",
    "swapaxes": "x.transpose(dim0, dim1)",
    "take": "x.gather(dim, index)",
    "trace": "x.diagonal().sum()",
}


class MissingName(TinyTRTError, AttributeError):
    """An attribute that does not exist. `hasattr` drops these, so the text is made on demand."""

    def __init__(self, owner: str, name: str, known: Iterable[str], hint: str | None) -> None:
        # With `name` and no `obj`, Python's tracebacks add no suggestion of their own.
        AttributeError.__init__(self, owner, name, tuple(known), hint, name=name)

    def __str__(self) -> str:
        owner, name, known, hint = self.args
        hint = hint or did_you_mean(name, [each for each in known if not each.startswith("_")])
        return f"{owner} has no attribute {name!r}." + (f"\n  hint: {hint}" if hint else "")


def _instead(name: str, table: dict[str, str]) -> str | None:
    spelling = table.get(name) or EITHER.get(name)
    return spelling and f"write {spelling}"


def missing_member(tensor: object, name: str) -> AttributeError:
    if name.startswith("_"):  # Other libraries probe for these all the time.
        return MissingName("A Tensor", name, (), None)
    hint = _instead(name, MEMBERS)
    if name.endswith("_"):
        hint = _instead(name[:-1], MEMBERS) or "keep the result, as in x = x.relu()"
        hint = f"a Tensor cannot be changed in place; {hint}"
    return MissingName("A Tensor", name, dir(tensor), hint)


def missing_function(name: str, known: Iterable[str]) -> AttributeError:
    return MissingName("module 'tinytrt'", name, known, _instead(name, FUNCTIONS))
