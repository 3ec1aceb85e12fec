"""Slices of slices, and slices side by side."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from ..editing.editor import Change, Editor
from ..ir.dims import MaybeDim
from ..ir.graph import Node, Value
from ..rewriting.base import Miss, graph_pass
from ..rewriting.rewrite import Made, Rewrite, node_pass
from ..shapes.layout import ENDLESS, is_disputed, slice_range
from ..support.errors import quote
from .kit import producer_if, require_one_use

_LARGEST = 2**63 - 1


class _Cut(NamedTuple):
    start: int
    end: int
    step: int


@node_pass(
    "Slice",
    example="""(float[10] x) => (float[2] y)
        <int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] three = {3},
         int64[1] ten = {10}> {
        odd = Slice(x, one, ten, zero, two)
        y = Slice(odd, one, three)
    }""",
)
def merge_consecutive_slices(b: Rewrite, node: Node) -> Made:
    """A Slice of a Slice is one Slice: x[1:10:2][1:3] is x[3:6:2]."""
    inner = producer_if(b, node.inputs[0], "Slice")
    if inner is None:
        return None
    require_one_use(b, inner)
    x = inner.inputs[0]
    cuts = cuts_of(b, inner)
    for axis, cut in cuts_of(b, node).items():
        size = None if x.dims is None else x.dims[axis]
        cuts[axis] = _composed(cuts[axis], cut, size) if axis in cuts else cut
    starts, ends, steps = ([cut[field] for cut in cuts.values()] for field in range(3))
    more = {"steps": steps} if set(steps) != {1} else {}
    b.because(f"{node.label} cuts what {inner.label} has cut.")
    return b.Slice(x, starts=starts, ends=ends, axes=list(cuts), **more)


def cuts_of(b: Rewrite, node: Node) -> dict[int, _Cut]:
    starts, ends, axes, steps = (b.attribute(node, n) for n in ("starts", "ends", "axes", "steps"))
    b.require(starts, "it cuts no axis")
    axes, rank = axes or range(len(starts)), node.inputs[0].rank
    b.require(rank or min(axes) >= 0, "it counts axes from the end, and the rank is not known")
    cuts = map(_Cut, starts, ends, steps or [1] * len(starts))
    return {axis % rank if rank else axis: cut for axis, cut in zip(axes, cuts, strict=True)}


def _composed(first: _Cut, second: _Cut, size: MaybeDim) -> _Cut:
    if any(is_disputed(cut.end, cut.step) for cut in (first, second)):
        raise Miss("runtimes disagree on a backward Slice with a huge end")
    if isinstance(size, int):
        outer = slice_range(size, *first)
        taken = [outer[i] for i in _first_and_last(slice_range(len(outer), *second))]
        if not taken:
            return _Cut(0, 0, 1)
        step = first.step * second.step if taken[0] != taken[-1] else 1
        end = taken[-1] + (1 if step > 0 else -1)
        return _Cut(taken[0], end if end >= 0 else -size - 1, step)
    if min(*first, *second) < 0:
        raise Miss("both cut an axis of unknown size, and one counts from its end")
    start, end = (first.start + bound * first.step for bound in second[:2])
    return _Cut(min(start, _LARGEST), min(end, first.end), min(first.step * second.step, ENDLESS))


def _first_and_last(indices: range) -> list[int]:
    return [indices[0], indices[-1]] if indices else []


@graph_pass(
    example="""(float[N,4] x) => (float[N,2] y)
        <int64[1] zero = {0}, int64[1] two = {2}, int64[1] four = {4}, int64[1] last = {-1}> {
        left = Slice(x, zero, two, last)
        right = Slice(x, two, four, last)
        y = Mul(left, right)
    }""",
)
def merge_parallel_slices(editor: Editor) -> Iterator[Change]:
    """Slices that between them take each entry of an axis once are one Split."""
    for (_, axis), group in _parallel_slices(editor).items():
        ordered = sorted(group, key=lambda pair: pair[0].start)
        nodes = [now for _, found in ordered if (now := editor.current(found))]
        spans = [span for span, _ in ordered]
        if len(nodes) == len(spans) > 1 and _cover(spans, nodes[0].inputs[0], axis):
            b, x = Rewrite(editor, min(nodes, key=editor.place)), nodes[0].inputs[0]
            parts: Any = b.Split(x, split=list(map(len, spans)), axis=axis, outputs=len(spans))
            replaced = {node.output: part for node, part in zip(nodes, parts, strict=True)}
            yield b.change(f"{len(nodes)} Slices cut {quote(x.name)} into parts.", replaced)


def _parallel_slices(editor: Editor) -> dict[tuple[int, int], list[tuple[range, Node]]]:
    """The Slices that take one run of one axis, by the id of their input and by that axis."""
    groups: dict[tuple[int, int], list[tuple[range, Node]]] = {}
    for node in editor.nodes("Slice"):
        x = node.inputs[0]
        if node.problem or x.dims is None or x.type.data is not None or x.is_constant:
            continue
        with suppress(Miss):
            (axis, cut), *others = cuts_of(Rewrite(editor, node), node).items()
            size = x.dims[axis]
            if not others and cut.step == 1 and isinstance(size, int):
                groups.setdefault((x.id, axis), []).append((slice_range(size, *cut), node))
    return groups


def _cover(spans: list[range], x: Value, axis: int) -> bool:
    starts, stops = [span.start for span in spans], [span.stop for span in spans]
    return all(spans) and x.dims is not None and [*starts, x.dims[axis]] == [0, *stops]
