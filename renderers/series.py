"""Names that differ only in their numbers, such as past.0.key and past.1.key."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..engine.ir.graph import Value

_NUMBER = re.compile(r"(\d+)")
_FEWEST = 3  # x1 and x2 are two inputs, not a series


def stem(name: str) -> str:
    """What the names of one series have in common."""
    return _NUMBER.sub("0", name)


def pattern(names: Sequence[str]) -> str:
    """The names of one series as one, with `*` for each number that varies."""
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


def series_name(values: Sequence[Value]) -> str:
    """'past.*.key × 30'"""
    return f"{pattern([value.name for value in values])} × {len(values):,}"
