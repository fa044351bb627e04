"""Writes api.md from the docstrings: `make reference`."""

import inspect
import re
from pathlib import Path

import tinytrt as tp

PAGE = Path(__file__).with_name("api.md")
SECTIONS = {
    "Compiling": "compiling executable comparing inputs lowered profile custom",
    "Tensors, types and devices": "tensor dtypes devices errors types",
    "Creation": "creation",
    "Pointwise": "pointwise elementary",
    "Reductions and sorting": "reductions statistics",
    "Shapes": "shapes arranging",
    "Indexing": "indexed",
    "Control flow": "control",
    "Random numbers": "random",
    "Sizes that depend on data": "selection",
    "Products": "products",
    "Images": "images sampling",
    "Signals": "signals",
    "Quantization": "quantization",
    "On the host": "host",
    "Modules": "base layers norms",
    "Other formats, and the IR": "module program export ir",
    "Other": "",
}


def documented():
    """The public names, less those that another name's docstring covers."""
    members = {name: getattr(tp, name) for name in tp.__all__}
    covered = ("__version__", "TripyException")
    return {
        name: member
        for name, member in members.items()
        if name not in covered and not (isinstance(member, tp.dtype) and hasattr(member, "name"))
    }


def signature(member):
    if inspect.ismodule(member) or isinstance(member, property | tp.dtype) or member is tp.dtype:
        return ""
    own = member.__init__ if inspect.isclass(member) and issubclass(member, tp.Module) else member
    if own is object.__init__ or member in (tp.Executable, tp.Lowered, tp.Profile, tp.TinyTRTError):
        return ""
    parameters = [p for p in inspect.signature(own).parameters.values() if p.name != "self"]
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def entry(name, member, level):
    text = re.sub(r"(?ms)^>>> .*?(?=\n\n|\Z)", r"```pycon\n\g<0>\n```", inspect.getdoc(member))
    yield f"{'#' * level} `{name}{signature(member)}`\n\n{text}\n"
    for key, value in (
        vars(member).items() if inspect.isclass(member) and member is not tp.dtype else ()
    ):
        value = getattr(value, "__func__", value)
        is_method = inspect.isfunction(value) or isinstance(value, property)
        if not key.startswith("_") and is_method and value.__doc__:
            yield from entry(f"{name}.{key}", value, level + 1)
    for key in member.__all__ if member is tp.random else ():
        yield from entry(f"{name}.{key}", getattr(member, key), level + 1)


def page():
    sections = {title: [] for title in SECTIONS}
    for name, member in documented().items():
        home = (member.__name__ if inspect.ismodule(member) else member.__module__).split(".")[-1]
        title = next((title for title, homes in SECTIONS.items() if home in homes.split()), "Other")
        sections[title] += entry(name, member, 3)
    parts = ["# API reference\n\nGenerated from the docstrings. Examples assume"]
    parts[0] += " `import tinytrt as tp` and `import numpy as np`.\n"
    for title, entries in sections.items():
        parts += [f"## {title}\n", *entries] if entries else []
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page())
