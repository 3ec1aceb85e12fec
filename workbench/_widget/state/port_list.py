"""A graph's inputs or outputs as the lines of a list, with each series folded into one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...engine.ir.graph import Value
from ...renderers.series import in_series

FEW = 8  # so many are read at a glance, and are never grouped
PAGE = 40  # lines that come out at once
_WHOLE = -1  # the key of the list itself. That of a series is the id of its first member.


class Port(NamedTuple):
    value: Value
    is_member: bool = False


class Series(NamedTuple):
    key: int
    values: Sequence[Value]
    is_open: bool


class More(NamedTuple):
    key: int
    hidden: int


Line = Port | Series | More


class PortList:
    """It remembers what the user has opened."""

    def __init__(self) -> None:
        self._pages = {_WHOLE: 1}  # how many are out, by key

    def toggle(self, key: int) -> None:
        if not self._pages.pop(key, 0):
            self._pages[key] = 1

    def show_more(self, key: int) -> None:
        self._pages[key] = self._pages.get(key, 0) + 1

    def lines(self, values: Sequence[Value]) -> Iterator[Line]:
        groups = in_series(values) if len(values) > FEW else [[value] for value in values]
        for group in groups[: self._shown(_WHOLE)]:
            yield from self._series(group) if len(group) > 1 else [Port(group[0])]
        yield from self._more(_WHOLE, len(groups))

    def _series(self, values: Sequence[Value]) -> Iterator[Line]:
        key = values[0].id
        yield Series(key, values, key in self._pages)
        yield from (Port(value, is_member=True) for value in values[: self._shown(key)])
        yield from self._more(key, len(values))

    def _shown(self, key: int) -> int:
        return PAGE * self._pages.get(key, 0)

    def _more(self, key: int, total: int) -> list[More]:
        shown = self._shown(key)
        return [More(key, total - shown)] if 0 < shown < total else []
