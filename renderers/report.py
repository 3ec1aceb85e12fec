"""A history or a diff as one HTML file, which needs no kernel and no network."""

from __future__ import annotations

import base64
import hashlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import resources
from typing import NamedTuple

from ..engine.checks.diff import Diff
from ..engine.checks.history import History
from ..engine.editing.step import Step
from ..engine.ir.graph import Node, all_nodes
from ..engine.support.errors import plural
from ..engine.support.progress import report
from .comparison import Comparison
from .graphviz_process import LayoutError
from .markup import escape
from .oplist import SIGNS, oplist_html
from .sides import compared_sides, paint_sides
from .summaries import costs_line, passes_html
from .svg import to_svg
from .verdict_view import errors_html, verdict_html
from .view import View

# A page costs time in proportion to the graph. Past this many pages times nodes, each run of steps
# by one pass shares a page.
_PAGE_NODES = 100_000
_PAGES = 250
_ROWS = 2000
_REASONS = 200


class _Page(NamedTuple):
    number: str  # of its steps; in a diff, the sign of its change
    title: str
    content: str
    guilty: bool = False


def report_html(subject: History | Diff) -> str:
    if isinstance(subject, History):
        before, after, pages = subject.original, subject.graph, _history_pages(subject)
        headline = verdict_html(replace(subject.verdict, plotted=False))
    else:
        before, after, pages = subject.before, subject.after, _diff_pages(subject)
        notes = "".join(f"<p>{escape(note)}</p>" for note in subject.notes[:_REASONS])
        headline = f"<p><b>{escape(subject.summary().capitalize())}.</b></p>{notes}"
    title = escape(after.name or "graph", 120)
    header = f"<h1>{title}</h1>{headline}<p class=muted>{escape(costs_line(before, after))}</p>"
    return _document(title, header, list(pages))


def _history_pages(history: History) -> Iterator[_Page]:
    verdict = history.verdict
    passes = passes_html(history.steps) if history.steps else ""
    yield _Page("", "All changes", _shown(Comparison.of(history), passes))
    runs = _runs(history)
    for index, run in enumerate(runs):
        report("Drawing the report", index / len(runs))
        (first, step), last, steps = run[0], run[-1][0], [step for _, step in run]
        if len(run) == 1:
            below = errors_html(verdict) if step is verdict.step else ""
            content = f"<p>{escape(step.reason)}</p>{_shown(Comparison.of(step))}{below}"
            yield _Page(str(first), step.name, content, step is verdict.step)
        else:
            part = Comparison.across(steps, step.before, steps[-1].after)
            names = ", ".join(dict.fromkeys(step.name for step in steps))
            yield _Page(f"{first}–{last}", names, _shown(part, _reasons(run)))


def _runs(history: History) -> list[list[tuple[int, Step]]]:
    """The numbered steps of each page. The guilty one always has a page to itself."""
    numbered, guilty = list(enumerate(history.steps)), history.verdict.step
    size = sum(1 for _ in all_nodes(history.original))
    if len(numbered) <= _PAGES and len(numbered) * size <= _PAGE_NODES:
        return [[pair] for pair in numbered]
    by_pass = itertools.groupby(numbered, lambda pair: (pair[1].name, pair[1] is guilty))
    runs = [list(run) for _, run in by_pass]
    if len(runs) <= _PAGES:
        return runs
    span = len(numbered) // _PAGES + 1
    evenly = itertools.groupby(numbered, lambda pair: (pair[0] // span, pair[1] is guilty))
    return [list(run) for _, run in evenly]


def _reasons(run: Sequence[tuple[int, Step]]) -> str:
    items = [f'<li value="{n}">{escape(step.reason, 300)}</li>' for n, step in run[:_REASONS]]
    return (
        f"<details><summary>{plural(len(run), 'step')}</summary><ol>{''.join(items)}</ol></details>"
    )


def _diff_pages(diff: Diff) -> Iterator[_Page]:
    """The whole diff, and then a close look at each change."""
    comparison = Comparison.of(diff)
    yield _Page("", "All changes", _shown(comparison))
    kinds = {"removed": diff.removed, "added": diff.added, "changed": diff.changed}
    changes = [(node, kind) for kind, nodes in kinds.items() for node in nodes]
    size = max(len(diff.before.nodes), len(diff.after.nodes))
    most = min(_PAGES, _PAGE_NODES // (size + 1))
    for number, (node, kind) in enumerate(changes[:most] if len(changes) > 1 else (), 1):
        report("Drawing the report", number / len(changes))
        picture = _picture(comparison, View(around=_neighbours(diff, node), radius=1))
        what = diff.changes[node].text if kind == "changed" else kind
        yield _Page(SIGNS[kind], node.label, f"<p>{escape(what)}</p>{picture}")


def _neighbours(diff: Diff, node: Node) -> tuple[int, ...]:
    """The node, and a paired node near it, so that the other graph has a place to show too."""
    if node in diff.changed:
        return (node.id,)
    graph, paired = diff.after, set(diff.pairs)
    if node in diff.removed:
        graph, paired = diff.before, set(diff.pairs.values())
    reached = set(node.outputs)
    for other in all_nodes(graph):
        if not reached.isdisjoint(other.inputs):
            if other in paired:
                return node.id, other.id
            reached.update(filter(None, other.outputs))
    return (node.id,)


def _shown(comparison: Comparison, above: str = "") -> str:
    return f"{above}{_picture(comparison)}{oplist_html(comparison, _ROWS)}"


def _picture(comparison: Comparison, view: View | None = None) -> str:
    try:
        svg = to_svg(paint_sides(compared_sides(comparison, view)))
    except LayoutError as error:
        return f"<p class=muted>{escape(error)}</p>"
    return f'<figure title="Click to zoom">{svg}</figure>'


def _document(title: str, header: str, pages: Sequence[_Page]) -> str:
    folder = resources.files(__package__)
    style, script = ((folder / f"report.{kind}").read_text("utf-8") for kind in ("css", "js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    # Whatever a model's names hold, the page can run only its own script and can fetch nothing.
    policy = (
        f"default-src 'none';img-src data:;style-src 'unsafe-inline';script-src 'sha256-{digest}'"
    )
    links, sections = [], []
    for index, page in enumerate(pages):
        label = f"<span>{page.number}</span> " * bool(page.number) + escape(page.title, 200)
        links.append(f'<a href="#page-{index}"{" class=guilty" * page.guilty}>{label}</a>')
        opening = f'<section id="page-{index}"{" hidden" * bool(index)}>'
        sections.append(f"{opening}<h2>{label}</h2>{page.content}</section>")
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width,initial-scale=1">
<title>{title} · Graph Workbench</title><style>{style}</style>
<noscript><style>main > section[hidden] {{ display: block !important }}</style></noscript></head>
<body><header>{header}</header>
<nav aria-label="Steps"><div id="stepper" hidden>
<button id="previous" aria-label="Previous" title="Previous (←)">◀</button>
<input id="position" type="range" min="0" max="{len(pages) - 1}" value="0" aria-label="Step">
<button id="next" aria-label="Next" title="Next (→)">▶</button></div>
<div id="pages">{"".join(links)}</div></nav>
<main>{"".join(sections)}</main><script>{script}</script></body></html>
"""
