"""Threefry-2x32 with 20 rounds, the hash behind JAX's random numbers.

It is one tensor op, so that passes see one op and not 120, and fusion never splits it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from tinytrt.ir.dtypes import DType, uint32, uint64
from tinytrt.ir.types import TensorType
from tinytrt.kernel.scalar import ScalarOp, apply
from tinytrt.ops import algebra as a
from tinytrt.ops.base import Pointwise, Samples, Site, TensorOp

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA
_ON_TENSORS = {"add": a.add, "xor": a.xor, "or": a.or_, "shl": a.shl, "shr": a.shr}
_ON_ARRAYS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "xor": np.bitwise_xor,
    "or": np.bitwise_or,
    "shl": np.left_shift,
    "shr": np.right_shift,
}

Word = TypeVar("Word")


class Threefry(Pointwise, name="tinytrt.threefry"):
    """Hashes a counter under a key. Both have two words, and so has the hash.

    A uint64 result holds both words of the hash, the first in its high half; a uint32, their xor.
    """

    words: tuple[TensorOp, ...]  # the key's, and then the counter's
    of: DType

    types = (uint32,)
    cost = 120

    def infer(self) -> TensorType:
        self.check(len(self.words) == 4 and self.of in (uint32, uint64), "hashes four words")
        shape = self.words[0].shape
        self.check(all(x.type == (shape, uint32) for x in self.words), "needs uint32 of one shape")
        return TensorType(shape, self.of)

    def element(self, at: Site) -> ScalarOp:
        return self._hash([at.read(x) for x in self.words], apply, lambda x: x.to(uint64))

    def expanded(self) -> TensorOp:
        """The same on plain tensor ops, for formats that lack this one."""
        return self._hash(
            self.words, lambda name, x, y: _ON_TENSORS[name](x, y), lambda x: a.convert(x, uint64)
        )

    def reference(self, *words: np.ndarray) -> np.ndarray:
        return self._hash(
            words, lambda name, x, y: _ON_ARRAYS[name](x, y), lambda x: x.astype(np.uint64)
        )

    def _hash(
        self,
        words: Sequence[Word],
        do: Callable[[str, Word, Word | int], Word],
        widen: Callable[[Word], Word],
    ) -> Word:
        """`do` applies a function by name, to scalars, tensors or arrays."""
        keys = [words[0], words[1], do("xor", do("xor", words[0], words[1]), _PARITY)]
        x, y = do("add", words[2], keys[0]), do("add", words[3], keys[1])
        for group in range(1, 6):
            for count in _ROTATIONS[(group - 1) % 2]:
                x = do("add", x, y)
                y = do("xor", x, do("or", do("shl", y, count), do("shr", y, 32 - count)))
            x = do("add", x, keys[group % 3])
            y = do("add", y, do("add", keys[(group + 1) % 3], group))
        if self.of is uint32:
            return do("xor", x, y)
        return do("or", do("shl", widen(x), 32), widen(y))

    @staticmethod
    def samples(new: Samples) -> Iterator[TensorOp]:
        words = tuple(new(3, new.n) for _ in range(4))
        yield from (Threefry(words, dtype) for dtype in (uint32, uint64))
