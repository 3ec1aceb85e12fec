"""Rewiring a wide node many times, at the cost of doing it once."""

from __future__ import annotations

from ..ir.graph import Node, Value

# With more inputs and outputs than this, a new record for each one that changes costs too much.
WIDE = 128


def is_wide(node: Node) -> bool:
    return is_too_many(len(node.reads) + len(node.outputs))


def is_too_many(ports: int) -> bool:
    return ports > WIDE


class Rewiring:
    """Exchanges of one value for another, made in turn, as one mapping."""

    def __init__(self) -> None:
        self._stood_for: dict[Value, list[Value]] = {}  # each value, and those whose places it has
        self._gone: set[Value] = set()

    def add(self, old: Value, new: Value) -> None:
        places = self._stood_for.pop(old, [])
        if old not in self._gone:
            places.append(old)
            self._gone.add(old)
        self._stood_for.setdefault(new, []).extend(places)

    def mapping(self) -> dict[Value, Value]:
        return {old: new for new, olds in self._stood_for.items() for old in olds}
