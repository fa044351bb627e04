"""Modules: callables that hold named weights."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ParamSpec, Protocol, TypeVar

import numpy as np

from tinytrt.compiler.graph import Data, Unset, reachable
from tinytrt.frontend import data, rules, suggestions, trees
from tinytrt.frontend.modules import dequantized, paths
from tinytrt.frontend.tensor import DimensionSize, Tensor, wrap
from tinytrt.ir import sizes
from tinytrt.ir.errors import (
    ArgumentError,
    BoundsError,
    DTypeError,
    ShapeError,
    TinyTRTError,
    entry_point,
)
from tinytrt.ir.types import TensorType
from tinytrt.lowering.checks import Needs, describe
from tinytrt.ops.base import Argument, TensorOp, static
from tinytrt.ops.creation import Iota, SizeValue

P = ParamSpec("P")
R = TypeVar("R", covariant=True)

_SMALL = 1 << 16  # bytes. A constant fill up to this size counts as a weight.


def parameter(shape: Any, dtype: rules.DTypeLike) -> Tensor:
    """A parameter with no value yet."""
    checked = Needs("A parameter").sizes(rules.as_shape(shape))
    return wrap(Unset(TensorType(checked, rules.as_dtype(dtype))))


def fitting(name: str, value: Any, wanted: TensorType) -> Tensor:
    """`value` as a Tensor, if it has the parameter's shape and type."""
    if not data.is_array(value):
        raise ArgumentError(
            f"{name} must be a Tensor or an array, but got a {type(value).__name__}."
        )
    tensor = value if isinstance(value, Tensor) else Tensor(value)
    if wanted.shape == () and tensor._op.shape == (1,):
        tensor = tensor.reshape(())
    got, notes = tensor._op.type, [describe("got", tensor._op)]
    if got.shape != wanted.shape:
        hint = "weights are laid out as in PyTorch" if got.shape == wanted.shape[::-1] else None
        raise ShapeError(f"{name} must have the shape {wanted.shape}.", notes=notes, hint=hint)
    if got.dtype is not wanted.dtype:
        hint = f"cast it, as in tp.cast(x, tp.{wanted.dtype})"
        raise DTypeError(f"{name} must be {wanted.dtype}.", notes=notes, hint=hint)
    return tensor


class _Forwards(Protocol[P, R]):
    """Lets a type checker see that calling a Module is calling its `forward`."""

    def forward(self, *args: P.args, **kwargs: P.kwargs) -> R: ...

    def state_dict(self) -> dict[str, Tensor]: ...


class Module:
    """A function with weights: subclass it and write `forward`.

    Its Tensors are its parameters, and its Modules its children, also inside lists and dicts.

    >>> class Shift(tp.Module):
    ...     def __init__(self):
    ...         self.offsets = [tp.Tensor([1.0]), tp.Tensor([2.0])]
    ...     def forward(self, x):
    ...         return x + self.offsets[0] + self.offsets[1]
    >>> list(Shift().state_dict()), Shift()(tp.Tensor([4.0])).tolist()
    (['offsets.0', 'offsets.1'], [7.0])
    """

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What the Module computes."""
        raise TinyTRTError(f"{type(self).__name__} has no `forward` method.")

    @entry_point
    def __call__(self: _Forwards[P, R], *args: P.args, **kwargs: P.kwargs) -> R:
        if unset := [name for name, x in self.state_dict().items() if isinstance(x._op, Unset)]:
            raise TinyTRTError(
                f"{type(self).__name__} has parameters that are not set: {', '.join(unset)}.",
                hint="call load_state_dict, or initialize_dummy_parameters to try it out",
            )
        with paths.inside(self):
            return self.forward(*args, **kwargs)

    @property
    def _declared(self) -> dict[str, TensorType]:
        """The attributes that started unset, whose shape and type are therefore fixed."""
        return self.__dict__.setdefault("_declared_parameters", {})

    @entry_point
    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(value, Tensor) and isinstance(value._op, Unset):
            self._declared[name] = value._op.type
        elif name in self._declared and value is not None:
            value = self._fitting(name, value, self._declared[name])
        super().__setattr__(name, value)

    if not TYPE_CHECKING:  # A type checker would then accept any attribute.

        def __getattr__(self, name):
            if hasattr(type(self), name):  # A property has failed: its own error says more.
                return object.__getattribute__(self, name)
            raise suggestions.MissingName(type(self).__name__, name, dir(self), None)

    def _fitting(self, name: str, value: Any, wanted: TensorType) -> Tensor:
        """Checks a new value for one of this Module's parameters."""
        return fitting(name, value, wanted)

    def _members(self) -> Iterator[tuple[str, trees.Path, Any]]:
        """This Module's own Tensors and Modules: each one's dotted name, its path, and itself."""
        for name, value in self.__dict__.items():
            if name != "_declared_parameters":
                for path, leaf in trees.leaves(value, (name,)):
                    if isinstance(leaf, Tensor | Module) and not isinstance(leaf, DimensionSize):
                        yield ".".join(map(str, path)), path, leaf

    def _declared_inputs(self) -> list[Any]:
        """What `compile` takes for `args` if it gets none. Only an imported model can say."""
        return []

    def _assign(self, path: trees.Path, tensor: Tensor) -> None:
        def replaced(tree: Any, rest: trees.Path) -> Any:
            if not rest:
                return tensor
            holder = list(tree) if isinstance(tree, tuple) else tree
            holder[rest[0]] = replaced(tree[rest[0]], rest[1:])
            return getattr(tree, "_make", tuple)(holder) if isinstance(tree, tuple) else tree

        setattr(self, path[0], replaced(getattr(self, path[0]), path[1:]))

    def _slots(
        self, prefix: str = "", above: tuple[Module, ...] = ()
    ) -> Iterator[tuple[str, Module, trees.Path, Tensor | None]]:
        """Every place for a parameter, here and below. An optional one may be empty."""
        for name in self._declared:
            if getattr(self, name, None) is None:
                yield prefix + name, self, (name,), None
        for name, path, member in self._members():
            if isinstance(member, Tensor):
                yield prefix + name, self, path, member
            elif not any(
                member is each for each in (self, *above)
            ):  # A child may refer to its parent.
                yield from member._slots(f"{prefix}{name}.", (*above, self))

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The Modules directly inside this one."""
        return ((name, x) for name, _, x in self._members() if isinstance(x, Module))

    def named_parameters(self) -> Iterator[tuple[str, Tensor]]:
        """This Module's own parameters, without its children's."""
        return ((name, x) for name, _, x in self._members() if isinstance(x, Tensor))

    def state_dict(self) -> dict[str, Tensor]:
        """All parameters, its children's too, under dotted names."""
        return {name: tensor for name, _, _, tensor in self._slots() if tensor is not None}

    @entry_point
    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> tuple[set[str], set[str]]:
        """Sets parameters from Tensors or arrays, and gives the missing and the unexpected keys.

        With `strict`, either is an error. After an error, no parameter has changed.
        """
        if not isinstance(state_dict, Mapping):
            raise ArgumentError(f"A state dict is a dict, but got a {type(state_dict).__name__}.")
        slots = {name: slot for name, *slot in self._slots()}
        missing, unexpected = set(self.state_dict()) - set(state_dict), set(state_dict) - set(slots)
        if strict and (missing or unexpected):
            groups = (("missing", missing), ("unexpected", unexpected))
            notes = [
                f"{role}: {', '.join(sorted(map(str, keys)))}" for role, keys in groups if keys
            ]
            message = f"The state dict does not fit {type(self).__name__}."
            raise ArgumentError(message, notes=notes, hint="strict=False loads the keys that match")
        updates = []
        for name, owner, path, old in self._slots():
            if name in state_dict:
                wanted = owner._declared[path[0]] if old is None else old._op.type
                updates.append((owner, path, owner._fitting(name, state_dict[name], wanted)))
        for owner, path, tensor in updates:
            owner._assign(path, tensor)
        return missing, unexpected

    def initialize_dummy_parameters(self) -> None:
        """Fills each unset parameter with ones."""
        for _, owner, path, tensor in list(self._slots()):
            if tensor is not None and isinstance(tensor._op, Unset):
                owner._assign(path, Tensor(np.ones(static(tensor._op.shape), tensor.dtype.numpy)))

    def __repr__(self) -> str:
        return self._tree(())

    def _tree(self, above: tuple[Module, ...]) -> str:
        if any(self is each for each in above):
            return "..."
        lines = [f"{name}: {x._op.type.describe()}" for name, x in self.named_parameters()]
        lines += [f"{name}: {x._tree((*above, self))}" for name, x in self.named_children()]
        inside = "".join(textwrap.indent(f"\n{line},", "    ") for line in lines)
        return f"{type(self).__name__}({inside}\n)" if lines else f"{type(self).__name__}()"


def settled_weights(module: Module) -> dict[str, TensorOp]:
    """The parameters, evaluated so that they can be swapped. A computed mask stays lazy.

    So does a dequantized weight, whose parts are listed after it.
    """
    found = {}
    for name, owner, path, tensor in module._slots():
        if tensor is not None:
            kinds = set(map(type, reachable([tensor._op])))
            filled = Iota not in kinds and sizes.upper(tensor._op.type.nbytes) <= _SMALL
            is_weight = Data in kinds or filled or path[0] in owner._declared
            found[name] = tensor._op
            if is_weight and kinds.isdisjoint((Unset, Argument, SizeValue)):
                if parts := dequantized.parts(name, tensor._op):
                    found |= parts
                else:
                    tensor.eval()
    return found


class Sequential(Module):
    """Calls Modules or plain functions in turn. Takes them one by one, or as one dict.

    >>> model = tp.Sequential(tp.Linear(2, 3), tp.relu)
    >>> len(model), list(model.state_dict()), model[1] is tp.relu
    (2, ['0.weight', '0.bias'], True)
    """

    @entry_point
    def __init__(self, *modules: Callable[..., Any] | Mapping[str, Callable[..., Any]]) -> None:
        first = modules[0] if len(modules) == 1 else None
        steps: Any = first.items() if isinstance(first, Mapping) else enumerate(modules)
        self.modules: dict[str, Callable[..., Any]] = {str(key): step for key, step in steps}
        for key, step in self.modules.items():
            if not callable(step):
                raise ArgumentError(f"Step {key} of a Sequential is not callable: {step!r}.")

    def forward(self, input: Any) -> Any:
        for step in self:
            input = step(input)
        return input

    def _members(self) -> Iterator[tuple[str, trees.Path, Any]]:
        return ((name.removeprefix("modules."), *rest) for name, *rest in super()._members())  # type: ignore[misc]

    def __len__(self) -> int:
        return len(self.modules)

    def __iter__(self) -> Iterator[Callable[..., Any]]:
        return iter(self.modules.values())

    def __getattr__(self, name: str) -> Any:
        if name in self.__dict__.get("modules", ()):
            return self.modules[name]
        return super().__getattr__(name)  # type: ignore[misc]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self.__dict__.get("modules", ())]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__.get("modules", ()):
            self.modules[name] = value
        else:
            super().__setattr__(name, value)

    @entry_point
    def __setitem__(self, key: int | str, step: Callable[..., Any]) -> None:
        self.modules[self._name(key)] = step

    @entry_point
    def __getitem__(self, key: int | str | slice) -> Any:
        if isinstance(key, slice):
            return Sequential(dict(list(self.modules.items())[key]))
        return self.modules[self._name(key)]

    def _name(self, key: int | str) -> str:
        if isinstance(key, int) and -len(self) <= key < len(self):
            return list(self.modules)[key]
        if key not in self.modules:
            raise BoundsError(f"There is no step {key!r}; there are {', '.join(self.modules)}.")
        return str(key)
