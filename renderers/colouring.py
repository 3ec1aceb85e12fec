"""Colours for a scene's cards, by an annotation, by what a trace recorded, or by numbers."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from ..engine.executor.stats import Stats
from ..engine.executor.trace import Trace
from ..engine.ir.graph import Graph, all_nodes
from ..engine.profiling.profile import Profile
from ..engine.support.errors import WorkbenchError, plural, printable, quote, suggest
from ..engine.support.numbers import duration, number_text
from .cards import Card
from .markup import short_count
from .profile_view import TEXTS
from .scene import Scene

MEASURES = ("time", "magnitude", "nan")
_WIDE_RANGE = 1000

# All are dark enough for a card's white title.
_NONE = "#858b95"
_HEAT = ((0x5B, 0x7A, 0xA6), (0x86, 0x58, 0xA0), (0xC4, 0x3D, 0x62), (0xD9, 0x48, 0x0F))
_KINDS = ("#2f6db5", "#c2620f", "#2c8556", "#9350a8", "#b8405e", "#1b8294", "#80702a", "#5a58c4")
_MIXED = "#3d434d"
_FIRST_NAN, _NAN, _INFINITY, _FINITE = "#d0170f", "#a8545a", "#b36d09", "#5d8570"


@dataclass(frozen=True)
class Colouring:
    fills: Mapping[str, str] = field(default_factory=dict)  # by card id
    notes: dict[str, str] = field(default_factory=dict)  # what each colour stands for, in words
    legend: Sequence[tuple[str, str]] = ()  # labels with their colours


def annotation_names(graph: Graph) -> list[str]:
    return sorted({name for node in all_nodes(graph) for name in node.annotations})


def colouring(scene: Scene, by: str, trace: Trace | None = None) -> Colouring:
    """`by` is one of MEASURES, with a trace of the scene's graph, or the name of an annotation."""
    cards = _ops(scene)
    if by in MEASURES and trace is not None:
        traced = {node.id for node in all_nodes(trace.graph)}
        if cards and not any(node.id in traced for card in cards for node in card.nodes):
            raise WorkbenchError("The trace is of another graph: it has none of these nodes.")
        return {"time": _by_time, "magnitude": _by_magnitude, "nan": _by_nan}[by](cards, trace)
    names = annotation_names(scene.graph)
    if by in names:
        return _by_annotation(cards, by, scene.graph)
    if by in MEASURES:
        raise WorkbenchError(f"Colouring by {by} needs a trace: pass trace=graph.trace(feeds).")
    hint = suggest(by, [*names, *MEASURES]) or f" With a trace, try {', '.join(MEASURES)}."
    raise WorkbenchError(f"No node has the annotation {quote(by)} to colour by.{hint}")


def _ops(scene: Scene) -> list[Card]:
    return [card for card in scene.cards.values() if card.kind in ("node", "scope")]


def _by_annotation(cards: Sequence[Card], name: str, graph: Graph) -> Colouring:
    given = {n: str(found[name]) for n in all_nodes(graph) if name in (found := n.annotations)}
    values = sorted(set(given.values()), key=lambda text: (len(text), text))
    colours = {value: _KINDS[i % len(_KINDS)] for i, value in enumerate(values)}
    labels = {value: f"{printable(name, 20)} = {printable(value, 24)}" for value in values}
    fills, notes = {card.id: _NONE for card in cards}, {}
    for card in cards:
        found_here = {given[node] for node in card.nodes if node in given}
        if len(found_here) > 1:
            fills[card.id], notes[card.id] = _MIXED, f"{printable(name, 20)}: several"
        elif found_here:
            fills[card.id], notes[card.id] = colours[min(found_here)], labels[min(found_here)]
    legend = [(labels[value], colours[value]) for value in values[: len(_KINDS)]]
    others = ("several", _MIXED), ("none", _NONE)
    return Colouring(fills, notes, legend + [key for key in others if key[1] in fills.values()])


def _by_time(cards: Sequence[Card], trace: Trace) -> Colouring:
    seconds = {node.id: time for node, time in trace.seconds.items()}

    def total(card: Card) -> float | None:
        held = {n for node in card.nodes for body in node.bodies.values() for n in body.nodes}
        times = [seconds[n.id] for n in card.nodes if n.id in seconds and n not in held]
        return sum(times) if times else None  # a node's time includes its bodies'

    return _on_a_scale({card.id: total(card) for card in cards}, duration, math.sqrt)


def _recorded(cards: Sequence[Card], trace: Trace) -> dict[Card, list[Stats]]:
    """For each card, the statistics of all that its nodes gave."""
    by_node: dict[int, list[Stats]] = {}
    for event in trace.events:
        by_node.setdefault(event.node.id, []).extend(filter(None, event.stats))
    return {card: [s for node in card.nodes for s in by_node.get(node.id, ())] for card in cards}


def _by_magnitude(cards: Sequence[Card], trace: Trace) -> Colouring:
    numbers = {
        card.id: max((s.magnitude for s in stats if s.magnitude is not None), default=None)
        for card, stats in _recorded(cards, trace).items()
    }
    return _on_a_scale(numbers, lambda x: f"|x| ≤ {x:z.3g}", lambda x: math.log10(x + 1e-6))


def by_numbers(
    scenes: Sequence[Scene], numbers: Mapping[int, float], combine: str
) -> list[Colouring]:
    """`numbers` are by node id, and `combine` is "sum" or "max". All the scenes share one scale."""
    held = [
        {card.id: [numbers[n.id] for n in card.nodes if n.id in numbers] for card in _ops(scene)}
        for scene in scenes
    ]
    shown = [{card: _combined(some, combine) for card, some in each.items()} for each in held]
    finite = [x for each in shown for x in each.values() if x is not None and math.isfinite(x)]
    scale = _scale_for(finite)
    colourings = [_on_a_scale(each, _label, scale, "no number", finite) for each in shown]
    word = "sum" if combine == "sum" else "worst"
    for each, colours in zip(held, colourings, strict=True):
        colours.notes.update(
            (card, f"{word}: {colours.notes[card]}") for card, some in each.items() if len(some) > 1
        )
    return colourings


def by_profile(scenes: Sequence[Scene], profiles: Sequence[Profile]) -> list[Colouring]:
    """By the measure that the profiles are sorted by. Each scene has its own, on one scale."""
    measure, shown = profiles[0].order, []
    for scene, profile in zip(scenes, profiles, strict=True):
        numbers = {row.node.id: getattr(row, measure) for row in profile.nodes}
        held = {
            card.id: [numbers[n.id] for n in card.nodes if n.id in numbers] for card in _ops(scene)
        }
        combine = "max" if measure == "live_bytes" else "sum"
        shown.append({card: _combined(some, combine) for card, some in held.items()})
    others = [number for each in shown for number in each.values() if number is not None]
    return [_on_a_scale(each, TEXTS[measure], math.sqrt, others=others) for each in shown]


def _label(number: float) -> str:
    return short_count(number) if 1e4 <= number < 1e15 else number_text(number, digits=3)


def _combined(numbers: Sequence[float], combine: str) -> float | None:
    if any(map(math.isnan, numbers)):
        return math.nan
    return (sum if combine == "sum" else max)(numbers) if numbers else None


def _scale_for(numbers: Sequence[float]) -> Callable[[float], float]:
    """Logarithmic where they span many orders of magnitude, as errors and costs do."""
    least = min((number for number in numbers if number), default=0)
    if least > 0 and max(numbers) > _WIDE_RANGE * least:
        return lambda number: math.log(max(number, least / 10))
    return lambda number: number / 2  # so that no difference overflows


def _on_a_scale(
    numbers: Mapping[str, float | None],
    label: Callable[[float], str],
    scale: Callable[[float], float],
    missing: str = "not run",
    others: Sequence[float] = (),
) -> Colouring:
    """The scale also takes in the `others`."""
    known = {card: number for card, number in numbers.items() if number is not None}
    finite = {card: number for card, number in known.items() if math.isfinite(number)}
    fills, legend = dict.fromkeys(numbers, _NONE) | dict.fromkeys(known, _FIRST_NAN), []
    if finite:
        low, high = min([*finite.values(), *others]), max([*finite.values(), *others])
        span = scale(high) - scale(low) or 1
        fills.update((card, _heat((scale(x) - scale(low)) / span)) for card, x in finite.items())
        legend = [(label(low), _heat(0)), *[(label(high), _heat(1))] * (high > low)]
    legend += [("not finite", _FIRST_NAN)] * (len(finite) < len(known))
    legend += [(missing, _NONE)] * (len(known) < len(numbers))
    return Colouring(fills, {card: label(x) for card, x in known.items()}, legend)


def _heat(fraction: float) -> str:
    position = fraction * (len(_HEAT) - 1)
    index = min(int(position), len(_HEAT) - 2)
    pairs = zip(_HEAT[index], _HEAT[index + 1], strict=True)
    return "#" + "".join(f"{round(a + (b - a) * (position - index)):02x}" for a, b in pairs)


def _by_nan(cards: Sequence[Card], trace: Trace) -> Colouring:
    first = trace.first_nan.node if trace.first_nan else None
    ran = {event.node.id for event in trace.events}
    fills, notes = {}, {}
    for card, stats in _recorded(cards, trace).items():
        ids = {node.id for node in card.nodes}
        nans, infinities = sum(s.nans for s in stats), sum(s.infinities for s in stats)
        if first and first.id in ids:
            fills[card.id], notes[card.id] = _FIRST_NAN, "the first NaN"
        elif nans:
            fills[card.id], notes[card.id] = _NAN, plural(nans, "NaN")
        elif infinities:
            fills[card.id], notes[card.id] = _INFINITY, f"{infinities:,} infinite"
        else:
            fills[card.id] = _FINITE if ids & ran else _NONE
    labels = "first NaN", "NaN", "infinity", "finite", "not run"
    keys = zip(labels, (_FIRST_NAN, _NAN, _INFINITY, _FINITE, _NONE), strict=True)
    return Colouring(fills, notes, [key for key in keys if key[1] in fills.values()])
