"""`draw`, and the picture that it gives."""

from __future__ import annotations

import inspect
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from ..engine.builder.builder import Builder, journal_of
from ..engine.checks.diff import Diff, diff
from ..engine.checks.history import History
from ..engine.editing.step import Step
from ..engine.executor.trace import Trace
from ..engine.files.atomic import as_path, write_atomically
from ..engine.files.loading import Source, load
from ..engine.ir.graph import Graph, all_graphs, count_ops
from ..engine.precision.sensitivity import Sensitivity
from ..engine.profiling.profile import Profile
from ..engine.support.display import Drawn
from ..engine.support.errors import WorkbenchError, plural, quote, suggest
from . import options
from .colouring import Colouring, by_numbers, by_profile, colouring
from .comparison import Comparison
from .dot import to_dot
from .drawing import Drawing
from .graphviz_process import warm_up
from .outline import MODEST_GRAPH
from .painting import Paint
from .printing import to_print
from .report import report_html
from .scene import Scene, build_scene
from .sides import CAPTIONS, Sides, paint_sides
from .svg import to_svg
from .view import View

_MATCHES_REVEALED = 8  # more would open too many scopes, and light up the folded ones instead


class Picture(Drawn):
    """A drawn graph, or two side by side. It shows in a notebook cell.

    >>> b = wb.Builder()
    >>> picture = wb.draw(b.build(b.Relu(b.input("x", [2]))))
    >>> picture.svg.startswith("<svg"), picture.dot.startswith("digraph")
    (True, True)
    """

    def __init__(self, sides: Sides, subject: History | Diff | None = None) -> None:
        self.sides = sides
        self._subject = subject

    @cached_property
    def svg(self) -> str:
        """The picture as SVG, for a file or a web page. It follows a light or dark theme."""
        return to_svg(self._drawing)

    @property
    def dot(self) -> str:
        """The same cards and edges as Graphviz source."""
        return to_dot(self.sides)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write .svg, .png, .pdf or .dot; for a history or a diff, also an .html report.

        A failure changes no file.
        """
        write_atomically(path, self._bytes(as_path(path).suffix.lower()))

    def _bytes(self, extension: str) -> bytes:
        if extension == ".svg":
            return self.svg.encode()
        if extension in (".dot", ".gv"):
            return self.dot.encode()
        if extension in (".png", ".pdf"):
            return to_print(self._drawing, extension[1:])
        if extension == ".html" and self._subject is not None:
            return report_html(self._subject).encode()
        raise WorkbenchError(
            f"A picture is saved as .svg, .png, .pdf or .dot, not as {quote(extension)}. "
            "That of a history or a diff can also be saved as an .html report."
        )

    @cached_property
    def _drawing(self) -> Drawing:
        return paint_sides(self.sides)

    def __repr__(self) -> str:
        graphs = " and ".join(plural(count_ops(scene.graph), "op") for scene, _ in self.sides)
        return f"<Picture of {quote(self.sides[-1][0].graph.name)}: {graphs}>"


def draw(
    graph: Source | Builder | Step | History | Diff,
    *,
    direction: str = "down",
    open: str | Sequence[str] | bool | None = None,
    fold: str | Sequence[str] | bool | None = None,
    around: Any = None,
    radius: int = 2,
    inside: Any = None,
    highlight: Any = None,
    color_by: str | Mapping[Any, float] | Sensitivity | Profile | None = None,
    combine: str = "sum",
    trace: Trace | None = None,
    **unknown: object,
) -> Picture:
    """Draw a graph; or a step, history or diff, before and after.

    direction   "down" or "right"
    open, fold  scopes by name, as in "encoder/layer.0" or "encoder/layer.*"; `True` for all.
                A graph that is too large for a screen starts folded
    around      draw only the ops within `radius` edges of these nodes or values, or their names
    inside      draw the body of this node, or the function that it calls: "If_3/then_branch"
    highlight   nodes, values, or a text to search for in names, ops and shapes
    color_by    the name of an annotation or, with a `trace`, "time", "magnitude" or "nan";
                a mapping from nodes, or their names, to numbers; or what `sensitivity` or
                `profile` gave
    combine     what a folded card shows of such numbers: their "sum", or their "max"

    >>> b = wb.Builder()
    >>> x = b.input("x", [2])
    >>> with b.scope("block"):
    ...     y = b.Relu(b.Neg(x))
    >>> "2 ops" in wb.draw(b.build(y), fold="block", direction="right").svg
    True
    """
    if isinstance(color_by, Sensitivity):
        color_by, combine = color_by.gains(), "max"
    _check(direction, radius, color_by, combine, trace, unknown)
    warm_up()
    comparison, run = None, color_by if isinstance(color_by, Profile) else trace
    if isinstance(graph, Step | History | Diff):
        comparison = Comparison.of(graph)
        whole = [comparison.before, comparison.after]
    else:
        whole = [journal_of(graph).graph() if isinstance(graph, Builder) else _traced(graph, run)]
    graphs = [options.enter(one, inside) for one in whole]
    matches = options.find_matches(graphs, highlight)
    opened = options.scope_keys(graphs, None if isinstance(open, bool) else open, "open")
    # Whoever says what to fold in a modest graph means to see the rest.
    shows_the_rest = bool(fold) and all(count_ops(one) <= MODEST_GRAPH for one in graphs)
    view = View(
        direction,
        opened,
        options.scope_keys(graphs, "*" if fold is True else fold or None, "fold"),
        open_all=open is True or shows_the_rest,
        reveal=tuple(m.id for m in matches)
        if len(matches) <= _MATCHES_REVEALED and not fold
        else (),
        revealed=options.outside_runs(graphs, opened),
        around=tuple(node.id for node in options.find_nodes(graphs, around, "around")),
        radius=radius,
    )
    if comparison is None:
        scenes: Sequence[Scene] = [build_scene(graphs[0], view)]
    else:
        scenes = _entered(comparison, *graphs).scenes(view)
    captions = CAPTIONS if comparison else ("",)
    if isinstance(color_by, Profile):
        colours = by_profile(scenes, [color_by.before or color_by, color_by][-len(scenes) :])
    elif isinstance(color_by, Mapping):
        colours = by_numbers(scenes, options.numbers_by_id(whole + graphs, color_by), combine)
    else:
        colours = _colourings(scenes, color_by, trace)
    sides = [
        (scene, Paint(colour, set(filter(None, map(scene.card_of, matches))), caption))
        for scene, colour, caption in zip(scenes, colours, captions, strict=True)
    ]
    return Picture(sides, graph if isinstance(graph, History | Diff) else None)


def _check(
    direction: object,
    radius: object,
    color_by: object,
    combine: object,
    trace: object,
    unknown: dict[str, object],
) -> None:
    for name in unknown:
        known = list(inspect.signature(draw).parameters)[1:-1]
        hint = suggest(name, known) or f" It has {', '.join(known)}."
        raise WorkbenchError(f"draw has no option {quote(name)}.{hint}")
    if direction not in options.DIRECTIONS:
        raise WorkbenchError(f"direction is 'down' or 'right', not {quote(direction)}.")
    if not isinstance(radius, int) or radius < 0:
        raise WorkbenchError(f"radius is a number of edges, 0 or more, not {quote(radius)}.")
    if not isinstance(color_by, str | Mapping | Profile | None):
        raise WorkbenchError(
            "color_by is a name, such as 'time', or a mapping from nodes to numbers, "
            f"not {quote(color_by)}."
        )
    if combine not in ("sum", "max"):
        raise WorkbenchError(f"combine is 'sum' or 'max', not {quote(combine)}.")
    if not isinstance(trace, Trace | None):
        raise WorkbenchError(
            f"trace is what graph.trace(feeds) gives, not a {type(trace).__name__}."
        )


def _entered(comparison: Comparison, before: Graph, after: Graph) -> Comparison:
    """The same comparison, of two graphs inside its own."""
    if before in all_graphs(comparison.before):
        return replace(comparison, before=before, after=after)
    return Comparison.of(diff(before, after))  # a function's nodes are made anew for each call


def _traced(graph: Source, trace: Trace | Profile | None) -> Graph:
    """The graph to draw. A file that is loaded again has new nodes, which no trace has seen."""
    loaded = load(graph)
    if trace is None or loaded is graph:
        return loaded
    names = [[(node.op, node.name) for node in one.nodes] for one in (loaded, trace.graph)]
    return trace.graph if names[0] == names[1] else loaded


def _colourings(scenes: Sequence[Scene], by: str | None, trace: Trace | None) -> list[Colouring]:
    """Of two graphs, one may lack the annotation or not be the one that was traced."""
    by = by or ("time" if trace is not None else None)
    if by is None:
        return [Colouring()] * len(scenes)
    found, refusals = [], []
    for scene in scenes:
        try:
            found.append(colouring(scene, by, trace))
        except WorkbenchError as refusal:
            found.append(Colouring())
            refusals.append(refusal)
    if len(refusals) == len(scenes):
        raise refusals[0]
    return found
