"""Names that differ only in their numbers, such as past.0.key and past.1.key."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from ..engine.ir.graph import Value

_NUMBER = re.compile(r"(\d+)")
_FEWEST = 3  # x1 and x2 are two inputs, not a series


def stem(name: str) -> str:
    """What the names of one series have in common."""
    return _NUMBER.sub("0", name)


def is_numbered(name: str) -> bool:
    return bool(_NUMBER.search(name))


def pattern(names: Sequence[str]) -> str:
    """The names of one series as one, with `*` for each number that varies."""
    if len(set(map(stem, names))) > 1:
        return f"*.{_ending(names[0])}"
    columns = zip(*map(_NUMBER.split, names), strict=True)
    return "".join(column[0] if len(set(column)) == 1 else "*" for column in columns)


def in_series(values: Sequence[Value]) -> list[list[Value]]:
    """Those of one series, dtype and rank together, where the first stood. Any other is alone."""
    found: dict[object, list[Value]] = {}
    for value in values:
        found.setdefault((stem(value.name), value.type.element, value.rank), []).append(value)
    series = {v: some for some in found.values() if len(some) >= _FEWEST for v in some}
    grouped = (series.get(value, [value]) for value in values)
    return list({some[0]: some for some in grouped}.values())


def by_ending(series: Sequence[list[Value]]) -> list[list[Value]]:
    """The same, with those together whose names end alike, as gradients' do in ".grad"."""
    counts = Counter(_ending(some[0].name) for some in series)
    found: dict[object, list[Value]] = {}
    for some in series:
        ending = _ending(some[0].name)
        is_shared = ending.isalpha() and counts[ending] >= _FEWEST
        found.setdefault(ending if is_shared else some[0], []).extend(some)
    return list(found.values())


def _ending(name: str) -> str:
    return name.rpartition(".")[2] * ("." in name)


def series_name(values: Sequence[Value]) -> str:
    """'past.*.key × 30'"""
    return f"{pattern([value.name for value in values])} × {len(values):,}"
