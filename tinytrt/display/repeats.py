"""Finds the repeated layers of a model, as runs of a sequence that repeat back to back."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterable, Iterator
from typing import NamedTuple

_MOST_PERIODS = 64  # tried at each position


class Repeat(NamedTuple):
    start: int
    period: int
    times: int

    @property
    def first(self) -> range:
        return range(self.start, self.start + self.period)

    @property
    def rest(self) -> range:
        return range(self.start + self.period, self.start + self.period * self.times)


def find(keys: Iterable[Hashable], worth: int) -> list[Repeat]:
    """The longest repeat at each position, left to right, if `rest` has `worth` keys or more."""
    letters: dict[Hashable, str] = {}  # As a string, the sequence is searched at native speed.
    text = "".join(letters.setdefault(key, chr(len(letters) % 0x110000)) for key in keys)
    found, start = [], 0
    while start < len(text):
        tried = itertools.islice(_repeats_at(text, start), _MOST_PERIODS)
        best = max(tried, key=lambda each: len(each.rest), default=Repeat(start, 1, 1))
        if len(best.rest) >= worth:
            found.append(best)
            start = best.rest.stop
        else:
            start += 1
    return found


def _repeats_at(text: str, start: int) -> Iterator[Repeat]:
    again = start
    while (again := text.find(text[start], again + 1)) >= 0:
        unit, times = text[start:again], 1
        while text.startswith(unit, start + times * len(unit)):
            times += 1
        yield Repeat(start, len(unit), times)
