"""A history or a diff as one HTML file, which needs no kernel and no network."""

from __future__ import annotations

import base64
import hashlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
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


def report_html(subject: History | Diff, remarks: Sequence[str] = ()) -> str:
    """`remarks` are sentences that a reader needs before the rest."""
    if isinstance(subject, History):
        before, after, pages = subject.original, subject.graph, _history_pages(subject)
        title = escape(after.name or "graph", 120)
        headline = verdict_html(replace(subject.verdict, plotted=False))
    else:
        before, after, pages = subject.before, subject.after, _diff_pages(subject)
        names = zip(subject.files, (before.name, after.name), strict=True)
        title = " → ".join(escape(file or name or "graph", 120) for file, name in names)
        headline = f"<p><b>{escape(subject.summary().capitalize())}.</b></p>"
        headline += _paragraphs(_some(subject.notes, "note"))
    costs = f"<p class=muted>{escape(costs_line(before, after))}</p>"
    return _document(title, f"<h1>{title}</h1>{_paragraphs(remarks)}{headline}{costs}", list(pages))


def _paragraphs(texts: Iterable[str]) -> str:
    return "".join(f"<p>{escape(text)}</p>" for text in texts)


def _some(texts: Sequence[str], noun: str, most: int = _REASONS) -> list[str]:
    """The first of them, and a count of the rest."""
    rest = len(texts) - most
    return [*texts[:most], *[f"… and {plural(rest, f'more {noun}')}"] * (rest > 0)]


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
    numbered, guilty = list(enumerate(history.steps, 1)), history.verdict.step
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
    reasons = _some([step.reason for _, step in run], "step")
    items = "".join(f"<li>{escape(reason, 300)}</li>" for reason in reasons)
    summary = f"<summary>{plural(len(run), 'step')}</summary>"
    return f'<details>{summary}<ol start="{run[0][0]}">{items}</ol></details>'


def _diff_pages(diff: Diff) -> Iterator[_Page]:
    """The whole diff, a close look at as many changes as there is time for, and the rest listed."""
    comparison = Comparison.of(diff)
    yield _Page("", "All changes", _shown(comparison))
    # An edited op is the likeliest cause of a difference, and there are fewest of them.
    kinds = {"changed": diff.changed, "added": diff.added, "removed": diff.removed}
    size = max(len(diff.before.nodes), len(diff.after.nodes))
    room = min(_PAGES, _PAGE_NODES // (size + 1))
    counts = _shares([len(nodes) for nodes in kinds.values()], room)
    drawn = [
        (n, kind) for kind, count in zip(kinds, counts, strict=True) for n in kinds[kind][:count]
    ]
    for number, (node, kind) in enumerate(drawn if sum(map(len, kinds.values())) > 1 else (), 1):
        report("Drawing the report", number / len(drawn))
        picture = _picture(comparison, View(around=(node.id,), radius=1))
        what = diff.changes[node].text if kind == "changed" else kind
        yield _Page(SIGNS[kind], node.label, f"<p>{escape(what)}</p>{picture}")
    for (kind, nodes), count in zip(kinds.items(), counts, strict=True):
        if rest := [_change_text(diff, node) for node in nodes[count:]]:
            title = f"{len(rest):,} more {kind}, not drawn"
            yield _Page(SIGNS[kind], title, _paragraphs(_some(rest, "op", _ROWS)))


def _shares(wanted: Sequence[int], room: int) -> list[int]:
    """How much of the room each gets. None is crowded out, and what one leaves the others take."""
    shares = [0] * len(wanted)
    for served, index in enumerate(sorted(range(len(wanted)), key=wanted.__getitem__)):
        shares[index] = min(wanted[index], (room - sum(shares)) // (len(wanted) - served))
    return shares


def _change_text(diff: Diff, node: Node) -> str:
    return f"{node.label}: {diff.changes[node].text}" if node in diff.changes else node.label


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
