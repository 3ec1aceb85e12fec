"""Op lists before and after, aligned: as rows, as HTML and as text."""

from __future__ import annotations

import bisect
import itertools
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..engine.ir.graph import Graph, Node
from ..engine.support.errors import listed, plural, printable
from .cards import body_names
from .comparison import Comparison
from .markup import AMBER, GREEN, GREY, RED, RULE, block, escape, span, table_text
from .outline import outline_of

_CONTEXT = 2  # unchanged rows kept on each side of a change
_UNFOLDED = 16  # a list this short is shown whole
_ROWS_SHOWN = 40
SIGNS = {"removed": "−", "added": "+", "changed": "~"}
_COLOURS = {"removed": RED, "added": GREEN, "changed": AMBER}
_TINTS = {"removed": "220,76,72", "added": "47,148,87", "changed": "214,158,46"}


class OpRow(NamedTuple):
    status: str  # "same", "removed", "added", "changed", or "body" for the heading of one
    before: Node | None  # for a body, the node that holds it
    after: Node | None
    depth: int = 0  # of bodies around it
    note: str = ""  # what changed, or the body's name


class Fold(NamedTuple):
    """Unchanged rows that are shown as one."""

    rows: list[OpRow]

    def __str__(self) -> str:
        return plural(sum(row.status != "body" for row in self.rows), "unchanged op")


ListLine = tuple[OpRow, OpRow] | Fold  # the rows at the left and at the right


def describe(node: Node) -> tuple[str, str, str]:
    """The op, name and output types that a row shows: printable, but not escaped."""
    made = [value for value in node.outputs if value]
    name = node.name or (made[0].name if made else "")
    name = "" if name == node.op_type else name if len(name) <= 44 else f"…{name[-43:]}"
    types = listed((str(value.type) for value in made), 2)
    return printable(node.op_type, 32), printable(name), printable(types, 48)


def op_rows(comparison: Comparison) -> list[OpRow]:
    """Every op of both graphs once, each graph's in its own order unless a node has moved."""
    return list(_rows(comparison, comparison.before, comparison.after, 0))


def _rows(
    how: Comparison, before: Graph | None, after: Graph | None, depth: int
) -> Iterator[OpRow]:
    old, new = (outline_of(graph).ops if graph else [] for graph in (before, after))
    for left, right in _aligned(old, new, how.partners):
        status = "same" if left and right else "removed" if left else "added"
        note = how.changes.get(left, "") if left and right else ""
        yield OpRow("changed" if note else status, left, right, depth, note)
        if (left and left.bodies) or (right and right.bodies):
            yield from _body_rows(how, left, right, depth + 1)


def _body_rows(
    how: Comparison, left: Node | None, right: Node | None, depth: int
) -> Iterator[OpRow]:
    for name in dict.fromkeys(n for node in (left, right) if node for n in body_names(node)):
        was, now = (node.bodies.get(name) if node else None for node in (left, right))
        yield OpRow("body", left if was else None, right if now else None, depth, name)
        yield from _rows(how, was, now, depth)


def _aligned(
    old: Sequence[Node], new: Sequence[Node], partners: dict[Node, Node]
) -> Iterator[tuple[Node | None, Node | None]]:
    """A node that only moved is listed with its partner, where it stood before.

    An added node follows the removed one whose output it took over.
    """
    place = {node: index for index, node in enumerate(new)}
    paired = {node: partners[node] for node in old if partners.get(node) in place}
    taken = set(paired.values())
    makers = {v.name: node for node in new if node not in taken for v in node.outputs if v}
    heirs = {n: makers[v.name] for n in old if makers for v in n.outputs if v.name in makers}
    anchors = {node: place[other] for node in old if (other := paired.get(node) or heirs.get(node))}
    in_order = _longest_rising(anchors)
    done = 0
    for node in old:
        if node not in paired:
            yield node, None
        if node in in_order:
            yield from ((None, n) for n in new[done : anchors[node] + 1] if n not in taken)
            done = anchors[node] + 1
        if node in paired:
            yield node, paired[node]
    yield from ((None, node) for node in new[done:] if node not in taken)


def _longest_rising(places: Mapping[Node, int]) -> set[Node]:
    """The most nodes whose places strictly rise."""
    ends: list[Node] = []  # for each length, the run's last node with the least place
    previous: dict[Node, Node | None] = {}
    for node, place in places.items():
        length = bisect.bisect_left(ends, place, key=places.__getitem__)
        previous[node] = ends[length - 1] if length else None
        ends[length : length + 1] = [node]
    run, last = set(), ends[-1] if ends else None
    while last is not None:
        run.add(last)
        last = previous[last]
    return run


def fold_rows(rows: Sequence[OpRow]) -> list[OpRow | Fold]:
    """Fold the unchanged runs of a long list, but for a little context and the enclosing nodes."""
    if len(rows) <= _UNFOLDED:
        return list(rows)
    kept: set[int] = set()
    holders: dict[tuple[int, bool], int] = {}  # the latest node and body heading at each depth
    for index, row in enumerate(rows):
        holders[row.depth, row.status == "body"] = index
        if row.status in SIGNS:
            kept.update(range(index - _CONTEXT, index + _CONTEXT + 1))
            for depth in range(row.depth):
                kept.update((holders[depth, False], holders[depth + 1, True]))
    folded: list[OpRow | Fold] = []
    for is_kept, run in itertools.groupby(enumerate(rows), lambda pair: pair[0] in kept):
        some = [row for _, row in run]
        folded += some if is_kept or len(some) < 3 else [Fold(some)]
    return folded


def op_lines(subject: Graph | Comparison) -> list[ListLine]:
    """Two graphs' ops side by side, with unchanged runs folded; or all the ops of one graph."""
    if isinstance(subject, Graph):
        return [(row, row) for row in op_rows(Comparison(subject, subject))]
    return _side_by_side(fold_rows(op_rows(subject)))


def oplist_html(comparison: Comparison, limit: int = _ROWS_SHOWN) -> str:
    """At most `limit` rows, and a line that counts the rest."""
    rows, rest = _shown(comparison, limit)
    rule = f"text-align:left;width:50%;padding:2px 6px;border-bottom:1px solid {RULE}"
    head = "".join(f'<th style="{rule}">{text}</th>' for text in _headings(comparison))
    return _table(f"<thead><tr>{head}</tr></thead>", [*map(_line_html, rows), *map(_wide, rest)])


def oplist_text(comparison: Comparison, limit: int = 5 * _ROWS_SHOWN) -> str:
    rows, rest = _shown(comparison, limit)
    cells = [
        [f"  ⋯ {line}", ""]
        if isinstance(line, Fold)
        else [_cell_text(line[0]), _cell_text(line[1], is_after=True)]
        for line in rows
    ]
    return "\n".join([table_text(_headings(comparison), cells), *rest])


def listing_html(graph: Graph) -> str:
    """The op list of one graph."""
    rows, rest = _listing(graph)
    return _table("", [*map(_cell_html, rows), *map(_wide, rest)])


def listing_text(graph: Graph) -> str:
    rows, rest = _listing(graph)
    return "\n".join([*(_cell_text(row) for row in rows), *rest])


def _listing(graph: Graph) -> tuple[list[OpRow], list[str]]:
    rows = list(itertools.islice(_rows(Comparison(graph, graph), graph, graph, 0), _ROWS_SHOWN))
    left = outline_of(graph).size - sum(row.status != "body" for row in rows)
    return rows, [f"… and {plural(left, 'more op')}"] * (left > 0)


def _shown(comparison: Comparison, limit: int) -> tuple[list[ListLine], list[str]]:
    """The first lines, and a sentence on the changes past them."""
    lines = op_lines(comparison)
    later = (line for line in lines[limit:] if not isinstance(line, Fold))
    rest = Counter(row.status for line in later for row in set(line))
    counts = [f"{rest[status]:,} {status}" for status in SIGNS if rest[status]]
    if not counts:
        return lines, []
    return lines[:limit], [f"… and further on: {', '.join(counts)}"]


def _side_by_side(rows: Sequence[OpRow | Fold]) -> list[ListLine]:
    """The row for each side of each line. What was added goes beside what it replaced."""
    lines: list[ListLine] = []
    free: deque[tuple[int, OpRow]] = deque()  # the latest removed rows with nothing beside them
    previous = None
    for row in rows:
        kind = (row.status, row.depth) if isinstance(row, OpRow) else None
        if isinstance(row, OpRow) and free and kind == ("added", free[0][1].depth):
            index, removed = free.popleft()
            lines[index] = removed, row
        else:
            if kind != previous:
                free.clear()
            if isinstance(row, OpRow) and row.status == "removed":
                free.append((len(lines), row))
            lines.append(row if isinstance(row, Fold) else (row, row))
        previous = kind
    return lines


def _headings(comparison: Comparison) -> list[str]:
    graphs = {"before": comparison.before, "after": comparison.after}
    return [f"{when}: {plural(outline_of(graph).size, 'op')}" for when, graph in graphs.items()]


def _cell_text(row: OpRow, is_after: bool = False) -> str:
    node = row.after if is_after else row.before
    if node is None:
        return ""
    indent = "    " * row.depth
    if row.status == "body":
        return f"{indent}{printable(row.note, 32)}:"
    note = f"  ({printable(row.note)})" if row.note and is_after else ""
    sign = SIGNS.get(row.status, " ").replace("−", "-")
    return f"{sign} {indent}{'  '.join(filter(None, describe(node)))}{note}"


def _table(head: str, lines: Sequence[str]) -> str:
    look = "margin:0;border-collapse:collapse;table-layout:auto;font-size:12px"
    body = "".join(f'<tr style="background:none">{cells}</tr>' for cells in lines)
    table = f'<table style="{look}">{head}<tbody>{body}</tbody></table>'
    return block(table, "margin:6px 0;overflow:auto")


def _wide(text: str) -> str:
    look = f"text-align:center;padding:2px;color:{GREY}"
    return f'<td colspan="2" style="{look}">{escape(text)}</td>'


def _line_html(line: ListLine) -> str:
    if isinstance(line, Fold):
        return _wide(f"⋯ {line}")
    return _cell_html(line[0]) + _cell_html(line[1], is_after=True)


def _cell_html(row: OpRow, is_after: bool = False) -> str:
    node = row.after if is_after else row.before
    if node is None:
        return "<td></td>"
    look = f"text-align:left;text-indent:-12px;padding:2px 8px 2px {18 + 18 * row.depth}px"
    if row.status == "body":
        return f'<td style="{look};color:{GREY}"><i>{escape(row.note, 32)}</i></td>'
    op, name, types = describe(node)
    sign, tag = "\N{EN SPACE}", "del" if row.status == "removed" else "span"
    if row.status in SIGNS:
        look += f";background:rgba({_TINTS[row.status]},0.14)"
        sign = span(SIGNS[row.status], f"color:{_COLOURS[row.status]}")
    details = span(" · ".join(filter(None, (name, types))), f"color:{GREY}")
    note = f"<br>\N{EM SPACE}<i>{escape(row.note, 90)}</i>" if row.note and is_after else ""
    return f'<td style="{look}"><b>{sign} <{tag}>{escape(op)}</{tag}></b> {details}{note}</td>'
