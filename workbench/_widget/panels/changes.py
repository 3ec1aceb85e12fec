"""What a change did: to op counts, parameters and FLOPs, and to the weights."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from ...engine.checks.diff import Diff
from ...engine.costs import Costs, costs
from ...engine.editing.step import Step
from ...engine.executor.stats import summarise
from ...engine.ir.graph import Graph, Value
from ...engine.support.errors import WorkbenchError
from ...engine.support.numbers import number_text
from ...renderers.comparison import Comparison
from ...renderers.labels import type_label, value_name
from ...renderers.markup import escape, short_count
from ..state.background import Background
from .array_view import brief, heat_map
from .html import capped, div, heading, note, span

_OPS_SHOWN = 40
_WEIGHTS_SHOWN = 6


def changes_html(background: Background, subject: Graph | Comparison, diff: Diff | None) -> str:
    graphs = [subject] if isinstance(subject, Graph) else [subject.before, subject.after]
    outcomes = [background.get(("costs", graph), partial(costs, graph)) for graph in graphs]
    found = [outcome.value for outcome in outcomes if outcome.value]
    failed = next((outcome.error for outcome in outcomes if outcome.error), "")
    table = _costs_table(found) if len(found) == len(graphs) else note(failed or "Counting…")
    if diff is not None:
        table = heading(diff.summary()) + "".join(map(note, diff.notes[:20])) + table
    return table


def _costs_table(sides: Sequence[Costs]) -> str:
    def line(label: str, counts: Sequence[int], kind: str = "") -> str:
        texts = [f"{count:,}" if count < 100_000 else short_count(count) for count in counts]
        shown = " → ".join(texts if counts[0] != counts[-1] else texts[:1])
        exact = " → ".join(f"{count:,}" for count in counts)
        cells = f'<td>{escape(label, 40)}</td><td title="{exact}">{shown}</td>'
        return f'<tr class="{kind}">{cells}</tr>'

    first, last = sides[0].ops, sides[-1].ops
    ops = sorted({*first, *last}, key=lambda op: (first[op] == last[op], -last[op], op))
    lines = [
        line("Ops", [side.ops.total() for side in sides], "wb-strong"),
        line("Parameters", [side.parameters for side in sides], "wb-strong"),
        line("FLOPs", [side.flops for side in sides], "wb-strong"),
        *(line(op, [side.ops[op] for side in sides]) for op in ops[:_OPS_SHOWN]),
    ]
    caveats = {
        "FLOPs take each symbolic size as 1.": any(side.assumed for side in sides),
        "FLOPs leave out ops of unknown shape.": any(side.uncounted for side in sides),
    }
    notes = "".join(note(text) for text, applies in caveats.items() if applies)
    return f'<table class="wb-costs">{"".join(lines)}</table>{notes}'


def weights_html(background: Background, step: Step) -> Iterator[str]:
    old, new = (
        [v for n in side for v in n.inputs if v.is_constant] for side in (step.removed, step.added)
    )
    if step.patch is not None:
        old, new = [*old, *step.patch.weights_removed], [*new, *step.patch.weights_added]
    for title, own, other in (("Old weights", old, new), ("New weights", new, old)):
        kept = {value.tensor for value in other}
        if values := [value for value in dict.fromkeys(own) if value.tensor not in kept]:
            cards = [
                background.get(("weight", value), partial(_weight, value)).value or ""
                for value in values[:_WEIGHTS_SHOWN]
            ]
            yield heading(title) + capped(cards, len(values))


def _weight(value: Value) -> str:
    name = div(
        "wb-cut", span(value_name(value, 16)), " ", span(type_label(value.type, ""), "wb-muted")
    )
    try:
        assert value.tensor is not None
        array = value.tensor.array(keep=False)
    except WorkbenchError as error:
        return div("wb-weight-card", name, note(error))
    if array.size <= 4 or array.dtype.kind in "OUS":
        return div("wb-weight-card", name, div("wb-code", escape(brief(array))))
    # All of it at once, a row for each output channel: that is what a fusion scales.
    plane = array.reshape(len(array), -1) if array.ndim > 1 else array[None]
    stats = summarise(array)
    extent = " to ".join(number_text(end, 2) for end in (stats.min, stats.max) if end is not None)
    line = div("wb-line", name, span(extent, "wb-muted wb-whole"))
    return div("wb-weight-card", line, heat_map(plane, stats))
