"""Writes api.md from the docstrings, and the stubs from the signatures: `make reference`."""

import ast
import inspect
import re
import sys
import textwrap
from pathlib import Path

import tinytrt as tp
from tinytrt.frontend import spellings
from tinytrt.frontend.functions import synonyms
from tinytrt.frontend.methods import Methods

PAGE = Path(__file__).with_name("api.md")
PACKAGE = PAGE.parent.parent / "tinytrt"
NOTICE = "# Written by `make reference`."
SECTIONS = {
    "Compiling": "compiling jit executable comparing inputs lowered profile custom",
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
    covered = ("__version__", "TripyException", *synonyms.__all__)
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
    if vars(Methods).get(getattr(member, "__name__", "")) is member and not public_name(member):
        del parameters[0]
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def public_name(member):
    """The name under which `tinytrt` has this very function, if it does."""
    name = getattr(member, "__name__", "")
    return name if name in tp.__all__ and getattr(tp, name) is member else None


def members_of(kind):
    """Of a Tensor's methods, those that are functions have their entries elsewhere."""
    added = vars(Methods) if kind is tp.Tensor else {}
    return vars(kind) | {name: each for name, each in added.items() if not public_name(each)}


def other_spellings():
    """One table, since each takes a line to describe."""
    yield "## Other spellings\n\n| Name | Meaning |\n|---|---|"
    for name in synonyms.__all__:
        member = getattr(tp, name)
        if not inspect.isfunction(member):
            meaning = member.__doc__ if member is tp.linalg else f"`{member}`"
        elif public_name(member) != name:
            meaning = f"`{member.__name__}`"
        else:
            name, meaning = name + signature(member), member.__doc__
        yield f"| `{name}` | {meaning} |"
    for name in ("double", "float", "half", "long"):
        yield f"| `{name}` | `{getattr(tp, name)}` |"


def entry(name, member, level):
    text = re.sub(r"(?ms)^>>> .*?(?=\n\n|\Z)", r"```pycon\n\g<0>\n```", inspect.getdoc(member))
    yield f"{'#' * level} `{name}{signature(member)}`\n\n{text}\n"
    for key, value in (
        members_of(member).items() if inspect.isclass(member) and member is not tp.dtype else ()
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
    parts.append("[Methods and other spellings](migrating.md#spellings) apply throughout.\n")
    for title, entries in sections.items():
        parts += [f"## {title}\n", *entries] if entries else []
    return "\n".join([*parts, *other_spellings(), ""])


def imports_for(function):
    """What a stub must import for the names in a function's annotations."""
    module = sys.modules[function.__module__]
    used = set(re.findall(r"\w+", " ".join(function.__annotations__.values()))) & set(vars(module))
    homes = dict.fromkeys(used, module.__name__)
    for node in ast.parse(inspect.getsource(module)).body:
        if isinstance(node, ast.ImportFrom):
            homes |= {each.name: node.module for each in node.names if each.name in used}
    return {f"from {home} import {name}" for name, home in homes.items()}


def declarations(name, function, is_method=False):
    """A function with its other keywords, and a second form if a shape may be unpacked."""
    keywords, unpacked = spellings.spellings_of(function)
    whole, texts, optional = inspect.signature(function), [], False
    for each in whole.parameters.values():
        if each.kind is each.KEYWORD_ONLY and not any(text[0] == "*" for text in texts):
            texts.append("*")
        optional |= each.default is not each.empty or each.name in keywords.values()
        if each.kind is each.VAR_POSITIONAL:
            texts.append(f"*{each.name}: {each.annotation}")
        else:
            texts.append(f"{each.name}: {each.annotation}{' = ...' * optional}")
    forms = [["self", *texts[1:]] if is_method else texts]
    if unpacked is not None:
        rest = [text for text in texts[unpacked + 1 :] if text != "*"]
        forms.append([*forms[0][:unpacked], f"*{list(whole.parameters)[unpacked]}: IntLike", *rest])
    for form in forms:
        line = f"({', '.join(form)}) -> {whole.return_annotation}:"
        yield from ["@overload"] * (len(forms) > 1)
        # Names such as `Tensor.float` hide the built-in types.
        yield f"def {name}" + re.sub(r"\b(bool|float|int)\b", r"builtins.\1", line)
        yield f'    """{function.__doc__.splitlines()[0]}"""'


def stub(imports, lines):
    imports |= {"from typing import overload", "from tinytrt.frontend.tensor import IntLike"}
    # A name that is exported, as in `import Tensor as Tensor`, needs no second import.
    needed = [line for line in imports if f"{line} as {line.split()[-1]}" not in imports]
    return "\n".join([NOTICE, "import builtins", *sorted(needed), "", *lines, ""])


def is_spelled(member):
    is_ours = inspect.isfunction(member) and ".frontend.functions." in member.__module__
    return is_ours and (
        member.__name__ in synonyms.__all__ or spellings.spellings_of(member) != ({}, None)
    )


def package_stub():
    imports, definitions, other_names = set(), [], []
    for name in sorted(tp.__all__):
        member = getattr(tp, name)
        if name == "__version__":
            imports.add("from tinytrt.version import __version__ as __version__")
        elif inspect.ismodule(member):
            imports.add(f"from tinytrt import {name} as {name}")
        elif name in synonyms.__all__ and not inspect.isfunction(member):
            imports.add(f"from {synonyms.__name__} import {name} as {name}")
        elif inspect.isfunction(member) and public_name(member) != name:
            other_names.append(f"{name} = {member.__name__}")
        elif is_spelled(member):
            definitions += declarations(name, member)
            imports |= imports_for(member)
        else:
            imports.add(f"from {member.__module__} import {member.__qualname__} as {name}")
    exported = textwrap.fill(f"__all__ = {sorted(tp.__all__)}", 100, subsequent_indent="    ")
    return stub(imports, [*definitions, "", *other_names, exported])


def methods_stub():
    imports, lines = set(), []
    for name, member in sorted(vars(Methods).items()):
        if not name.startswith("_"):
            function = getattr(member, "fget", member)
            lines += ["@property"] * isinstance(member, property)
            lines += declarations(name, function, is_method=True)
            imports |= imports_for(function)
    return stub(imports, ["class Methods:", *(f"    {line}" for line in lines)])


def generated():
    """The text that each generated file should have."""
    stubs = {"__init__.pyi": package_stub(), "frontend/methods.pyi": methods_stub()}
    return {PAGE: page()} | {PACKAGE / name: text for name, text in stubs.items()}


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
