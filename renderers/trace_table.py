"""A trace as a table: one row for each value that a node gave."""

from __future__ import annotations

import html
from collections.abc import Iterator, Sequence

from ..engine.executor.stats import Stats
from ..engine.executor.trace import Event, Trace
from ..engine.support.errors import plural, printable
from ..engine.support.numbers import duration, number_text
from .markup import block, cells_html, table_text

_COLUMNS = ("step", "op", "value", "type", "min", "max", "mean", "NaN", "inf", "time")
_RIGHT_ALIGNED = [i for i, name in enumerate(_COLUMNS) if name not in ("op", "value", "type")]
_ROWS = 60

_Row = tuple[list[str], bool]  # the cells, and whether the value is finite


def trace_text(trace: Trace) -> str:
    table = table_text(_COLUMNS, (cells for cells, _ in _rows(trace)), _RIGHT_ALIGNED)
    return "\n".join([_summary(trace), *_warnings(trace), table])


def trace_html(trace: Trace) -> str:
    red = "color:var(--jp-error-color1,#c62828)"
    warnings = (f'<div style="{red}">{html.escape(text)}</div>' for text in _warnings(trace))
    rows = (
        f"<tr{'' if finite else f' style={red};font-weight:600'}>{_cells('td', cells)}</tr>"
        for cells, finite in _rows(trace)
    )
    return block(
        f"<div>{html.escape(_summary(trace))}</div>{''.join(warnings)}"
        '<table style="margin:6px 0;border-collapse:collapse;font-size:12px;'
        'font-variant-numeric:tabular-nums">'
        f"<thead><tr>{_cells('th', _COLUMNS)}</tr></thead>"
        f"<tbody>{''.join(rows)}</tbody></table>",
        "margin:0",
    )


def _cells(tag: str, cells: Sequence[str]) -> str:
    look = "padding:2px 10px;white-space:nowrap"
    return cells_html(tag, map(html.escape, cells), _RIGHT_ALIGNED, look)


def steps_and_time(trace: Trace) -> str:
    seconds = sum(trace.seconds.get(node, 0.0) for node in trace.graph.nodes)
    return f"{plural(len(trace.events), 'step')} in {duration(seconds)}"


def _summary(trace: Trace) -> str:
    state = "Stopped after" if trace.error else "Ran" if trace.done else "Paused after"
    shown = "" if len(trace.events) <= _ROWS else " Shown: the first, the slowest and the last."
    return f"{state} {steps_and_time(trace)}.{shown}"


def _warnings(trace: Trace) -> Iterator[str]:
    if trace.error:
        yield str(trace.error)
    nan, first = trace.first_nan, trace.first_nonfinite
    for what, event in (("infinity", None if first is nan else first), ("NaN", nan)):
        if event:
            yield f"The first {what} comes from {event.node.label}, at step {event.number}."


def _shown(trace: Trace) -> list[Event]:
    """Of a long trace: both ends, the slowest steps, and those that lead to the first NaN."""
    events = trace.events
    if len(events) <= _ROWS:
        return events
    slowest = sorted(events, key=lambda event: event.seconds)[-10:]
    chosen = [*events[:20], *slowest, *events[-10:]]
    for event in filter(None, (trace.first_nonfinite, trace.first_nan)):
        chosen += events[max(event.number - 4, 0) : event.number + 3]
    return [events[number] for number in sorted({event.number for event in chosen})]


def _rows(trace: Trace) -> Iterator[_Row]:
    for event in _shown(trace):
        step, op, time = (
            str(event.number),
            printable(event.node.op_type, 32),
            duration(event.seconds),
        )
        for value, stats in list(zip(event.node.outputs, event.stats, strict=True))[:8]:
            if stats:
                name = printable(value.name, 48) + "".join(f" #{i}" for i in event.iteration)
                yield [step, op, name, *_stats_cells(stats), time], stats.finite
                step = op = time = ""


def _stats_cells(stats: Stats) -> list[str]:
    numbers = (
        "" if x is None else str(x) if isinstance(x, int) else number_text(x, 4)
        for x in (stats.min, stats.max, stats.mean)
    )
    counts = (f"{count:,}" if count else "" for count in (stats.nans, stats.infinities))
    return [printable(stats.type, 48), *numbers, *counts]
