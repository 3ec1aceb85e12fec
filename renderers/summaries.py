"""A graph's costs, and a history's steps by pass, in a few lines."""

from __future__ import annotations

from collections.abc import Sequence

from ..engine.costs import Costs, costs
from ..engine.editing.step import Step
from ..engine.ir.graph import Graph
from ..engine.support.errors import plural, printable
from .markup import escape, short_count, table_html, table_text

_COLUMNS = ("pass", "steps", "ops", "first", "its reason")
_NUMBERS = (1, 2)


def costs_line(graph: Graph) -> str:
    """'175 ops · 23.5 M parameters · 8.21 G FLOPs'."""
    found = costs(graph)
    parts = [plural(found.ops.total(), "op")]
    parts += [f"{short_count(found.parameters)} parameters"] * bool(found.parameters)
    parts += [f"{short_count(found.flops)} FLOPs{_caveat(found)}"] * bool(found.flops)
    return " · ".join(parts)


def costs_change(before: Graph, after: Graph) -> str:
    """'175 → 122 ops · 23.5 M parameters · 8.21 G → 8.19 G FLOPs'."""
    old, new = costs(before), costs(after)

    def change(first: str, second: str) -> str:
        return first if first == second else f"{first} → {second}"

    parts = [change(f"{old.ops.total():,}", f"{new.ops.total():,}") + " op"]
    parts[0] += "s" * (new.ops.total() != 1)
    if old.parameters or new.parameters:
        parts.append(f"{change(*map(short_count, (old.parameters, new.parameters)))} parameters")
    if old.flops or new.flops:
        parts.append(
            f"{change(*map(short_count, (old.flops, new.flops)))} FLOPs{_caveat(old, new)}"
        )
    return " · ".join(parts)


def _caveat(*found: Costs) -> str:
    uncounted = max(one.uncounted for one in found)
    notes = ["open sizes taken as 1"] * any(one.assumed for one in found)
    notes += [f"{plural(uncounted, 'op')} not counted"] * bool(uncounted)
    return f" ({'; '.join(notes)})" if notes else ""


def passes_html(steps: Sequence[Step]) -> str:
    return table_html(_COLUMNS, [list(map(escape, row)) for row in _by_pass(steps)], _NUMBERS)


def passes_text(steps: Sequence[Step]) -> str:
    return table_text(_COLUMNS, _by_pass(steps), _NUMBERS)


def _by_pass(steps: Sequence[Step]) -> list[list[str]]:
    numbered: dict[str, list[int]] = {}
    for number, step in enumerate(steps):
        numbered.setdefault(step.name, []).append(number)
    rows = []
    for name, numbers in numbered.items():
        growth = sum(_growth(steps[number]) for number in numbers)
        first = f"steps[{numbers[0]}]", printable(steps[numbers[0]].reason, 100)
        rows.append([name, f"{len(numbers):,}", f"{growth:+,}" if growth else "0", *first])
    return rows


def _growth(step: Step) -> int:
    added, removed = (sum(n.op != "Constant" for n in side) for side in (step.added, step.removed))
    return added - removed
