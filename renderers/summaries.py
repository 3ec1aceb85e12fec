"""A graph's costs, and a history's steps by pass, in a few lines."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..engine.costs import Costs, costs
from ..engine.editing.step import Step
from ..engine.ir.graph import Graph
from ..engine.support.errors import plural, printable
from .markup import escape, short_count, table_html, table_text

_COLUMNS = ("pass", "steps", "ops", "first", "its reason")
_NUMBERS = (1, 2)


def costs_line(*graphs: Graph) -> str:
    """Of one graph, or from one to another: '175 → 122 ops · 23.5 M parameters · 8.19 G FLOPs'."""
    found = [costs(graph) for graph in graphs]
    ops = [one.ops.total() for one in found]
    parts = [f"{_change(f'{count:,}' for count in ops)} op{'s' * (ops[-1] != 1)}"]
    if any(one.parameters for one in found):
        parts.append(f"{_change(short_count(one.parameters) for one in found)} parameters")
    if any(one.flops for one in found):
        parts.append(f"{_change(short_count(one.flops) for one in found)} FLOPs{_caveat(found)}")
    return " · ".join(parts)


def _change(texts: Iterable[str]) -> str:
    return " → ".join(dict.fromkeys(texts))


def _caveat(found: Sequence[Costs]) -> str:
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
        first = f"step {numbers[0] + 1}", printable(steps[numbers[0]].reason, 100)
        rows.append([name, f"{len(numbers):,}", f"{growth:+,}" if growth else "0", *first])
    return rows


def _growth(step: Step) -> int:
    added, removed = (sum(n.op != "Constant" for n in side) for side in (step.added, step.removed))
    return added - removed
