"""A candidate is one way to do a fused kernel's work, in one launch or several."""

from __future__ import annotations

from typing import Any, NamedTuple, TypeVar

from tinytrt.ir.core import Block, Op
from tinytrt.kernel.memory import Pointer, Store
from tinytrt.program.fused import Fused

Root = TypeVar("Root", bound=Op)


class Candidate(NamedTuple):
    """The roots run in order, and use the pointers of the kernel that they replace.

    The last one writes its result. Each of the others stores a temporary through a new pointer,
    from which later ones load.
    """

    label: str  # unique among the kernel's candidates
    roots: tuple[Op, ...]
    keeps_nan: bool = True  # If this is not promised, the tuner must see that it does.


class Choice(NamedTuple):
    candidate: Candidate
    reason: str


def replacement(op: Fused, candidate: Candidate, choice: str = "") -> Fused:
    """The candidate's last kernel. The others are among its inputs."""
    *read, result = op.body.args
    given = dict(zip([result, *read] if op.in_place else read, op.inputs, strict=True))

    def kernel(root: Op, written: Pointer, in_place: bool, refusal: str) -> Fused:
        used = set(pointers(root)) - {written}
        loaded = [pointer for pointer in given if pointer in used]
        twin_of = (each.rebuilt(()) if each in read else Pointer(each.of) for each in loaded)
        body = Block([*twin_of, written.rebuilt(())])
        twins: dict[Op, Op] = dict(zip((*loaded, written), body.args, strict=True))
        body.append(_cloned(root, twins))
        inputs = [given[each] for each in ([written] * in_place + loaded)]
        return Fused(tuple(inputs), body, in_place, refusal, choice)

    for root in candidate.roots[:-1]:
        temporary: Any = next(each.buffer for each in root.walk() if isinstance(each, Store))
        given[temporary] = kernel(root, temporary, False, "a later kernel finishes its work")
    return kernel(candidate.roots[-1], result, op.in_place, op.refusal)


def pointers(root: Op) -> list[Pointer]:
    used = (operand for op in root.walk() for operand in op.operands)
    return list(dict.fromkeys(each for each in used if isinstance(each, Pointer)))


def changed(root: Root, **attributes: Any) -> Root:
    twin = _cloned(root, {})
    attrs = dict(zip(twin.attr_names, twin.attrs, strict=True)) | attributes
    return twin.rebuilt(twin.operands, tuple(attrs.values()))


def _cloned(root: Root, twins: dict[Op, Op]) -> Root:
    attrs = root.map_regions(lambda region: region.clone(twins))
    return root.rebuilt([twins.get(each, each) for each in root.operands], attrs)
