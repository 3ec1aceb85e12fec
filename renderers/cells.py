"""What each object shows as in a notebook cell.

A picture is there twice: as an <img> in HTML, which a reopened notebook shows even when it is not
trusted, and as an image for viewers that strip HTML.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import singledispatch

from ..engine.builder.builder import Builder, journal_of
from ..engine.checks.diff import Diff
from ..engine.checks.history import History
from ..engine.checks.verdict import Verdict
from ..engine.editing.step import Step
from ..engine.executor.trace import Trace
from ..engine.ir.graph import Graph
from ..engine.passes.catalogue import Catalogue
from ..engine.precision.mixed import PrecisionHistory
from ..engine.precision.sensitivity import Sensitivity
from ..engine.profiling.profile import Profile
from ..engine.support.display import Bundle
from ..engine.support.errors import printable
from .catalogue_table import catalogue_html, catalogue_text
from .comparison import Comparison
from .graphviz_process import LayoutError
from .markup import AMBER, GREY, block, details, escape, image, span
from .oplist import listing_html, listing_text, oplist_html, oplist_text
from .picture import Picture, draw
from .precision_view import kept_html, kept_text, layers_html, layers_text
from .profile_view import profile_html, profile_text
from .sides import compared_sides
from .summaries import costs_line, passes_html, passes_text
from .trace_table import trace_html, trace_text
from .verdict_view import verdict_html

_TALLEST = 900  # pixels; a taller picture scrolls
_LEAST_SCALE = 0.65  # a wide picture shrinks this far, and then scrolls


@singledispatch
def bundle(shown: object) -> Bundle:
    """The object's forms by MIME type."""
    return {"text/plain": repr(shown)}


def picture_bundle(svg: str, alt: str) -> Bundle:
    return {"text/html": _framed(svg, alt), "image/svg+xml": svg, "text/plain": alt}


@bundle.register
def _picture(picture: Picture) -> Bundle:
    graph = picture.sides[-1][0].graph
    return _with_picture(picture, repr(picture), instead=lambda: listing_html(graph))


@bundle.register
def _graph(graph: Graph) -> Bundle:
    text = f"{graph!r}\n{listing_text(graph)}".rstrip()
    below = block(span(costs_line(graph), f"color:{GREY}")) if graph.nodes else ""
    return _with_picture(draw(graph), text, below=below, instead=lambda: listing_html(graph))


@bundle.register
def _builder(builder: Builder) -> Bundle:
    return _graph(journal_of(builder).graph())


@bundle.register
def _step(step: Step) -> Bundle:
    comparison = Comparison.of(step)
    above = block(f"<b>{escape(step.name)}</b>: {escape(step.reason)}")
    text = f"{printable(step.name)}: {printable(step.reason, 2000)}\n{oplist_text(comparison)}"
    return _before_and_after(comparison, text, above)


@bundle.register
def _diff(diff: Diff) -> Bundle:
    comparison, summary = Comparison.of(diff), f"{diff.summary().capitalize()}."
    above, notes = block(f"<b>{escape(summary)}</b>"), diff.notes[:20]
    below = "".join(block(escape(note)) for note in notes)
    if not any(comparison.marks):
        return _html_and_text([above, below], [summary, *notes])
    text = "\n".join([summary, oplist_text(comparison), *notes])
    return _before_and_after(comparison, text, above, below)


@bundle.register
def _history(history: History) -> Bundle:
    comparison, change = Comparison.of(history), costs_line(history.original, history.graph)
    html = [verdict_html(history.verdict), block(escape(change))]
    text = [str(history.verdict), change, ""]
    if isinstance(history, PrecisionHistory):
        html.append(kept_html(history.kept))
        text += [kept_text(history.kept), ""]
    html.append(oplist_html(comparison))
    text.append(oplist_text(comparison))
    if history.steps:
        html.append(details("Steps by pass", passes_html(history.steps)))
        text += ["", passes_text(history.steps)]
    return _html_and_text(html, text)


@bundle.register
def _verdict(verdict: Verdict) -> Bundle:
    return _html_and_text([verdict_html(verdict)], [str(verdict)])


@bundle.register
def _sensitivity(ranking: Sensitivity) -> Bundle:
    html, text = layers_html(ranking), layers_text(ranking)
    if not ranking:
        return _html_and_text([html], [text])
    return _with_picture(draw(ranking.original, color_by=ranking), text, above=html)


@bundle.register
def _profile(profile: Profile) -> Bundle:
    picture = draw(profile.graph, color_by=profile)
    return _with_picture(picture, profile_text(profile), above=profile_html(profile))


@bundle.register
def _trace(trace: Trace) -> Bundle:
    return _html_and_text([trace_html(trace)], [trace_text(trace)])


@bundle.register
def _catalogue(catalogue: Catalogue) -> Bundle:
    return _html_and_text([catalogue_html(catalogue)], [catalogue_text(catalogue)])


def _html_and_text(html: Sequence[str], text: Sequence[str]) -> Bundle:
    return {"text/html": block("".join(html), "margin:0"), "text/plain": "\n".join(text)}


def _before_and_after(comparison: Comparison, text: str, above: str, below: str = "") -> Bundle:
    picture = Picture(compared_sides(comparison))
    return _with_picture(picture, text, above, oplist_html(comparison) + below)


def _with_picture(
    picture: Picture, text: str, above: str = "", below: str = "", instead: Callable[[], str] = str
) -> Bundle:
    """Where there is no layout, a line says why, and `instead` stands for the picture."""
    try:
        svg = picture.svg
    except LayoutError as error:
        why = block(span(error, f"color:{AMBER}"))
        return _html_and_text([above, why, instead(), below], [text, str(error)])
    framed = _framed(svg, repr(picture))
    return {**_html_and_text([above, framed, below], [text]), "image/svg+xml": svg}


def _framed(svg: str, alt: str) -> str:
    width = re.search(r'width="(\d+)', svg)
    least = int(width[1]) * _LEAST_SCALE if width else 0
    picture = image(svg, alt, f"max-width:100%;min-width:{least:.0f}px;margin:0")
    return block(picture, f"max-height:{_TALLEST}px;overflow:auto")
