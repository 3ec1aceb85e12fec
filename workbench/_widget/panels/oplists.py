"""The op lists before and after, aligned. Their rows and the picture's nodes select each other."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

from ...engine.ir.graph import Graph, Node
from ...engine.support.errors import plural
from ...renderers.comparison import Comparison
from ...renderers.oplist import Fold, Row, describe, fold_rows, op_rows
from ..state.session import Session
from .changes import changes_html
from .controls import Controls
from .html import div, row, scrolling, span, tail

_PAGE = 120  # rows drawn at once
_SIGNS = {"removed": "−", "added": "+", "changed": "~"}


class Pair(NamedTuple):
    """The rows whose nodes stand at the left and at the right of one line."""

    left: Row | None
    right: Row | None


Line = Pair | tuple[int, Fold]  # a fold comes with its place


class OpLists:
    def __init__(self, session: Session, controls: Controls) -> None:
        self._session = session
        self._subject: Graph | Comparison | None = None
        self._folded: Sequence[Row | Fold] = ()
        self._unfolded: set[int] = set()  # places in `_folded`
        self._start = 0  # the first line of the page
        self._followed: object = None  # the selection that the page was last turned to
        self._nodes: list[Node] = []  # those on the page
        self.widget = controls.sheet(
            "wb-oplists",
            {"pick": self._pick, "unfold": self._unfold, "page": self._turn_to},
        )

    def _pick(self, place: int, node_id: int) -> None:
        if place < len(self._nodes) and self._nodes[place].id == node_id:
            self._session.outlook.reveal(self._nodes[place])

    def _unfold(self, place: int) -> None:
        self._unfolded.add(place)

    def _turn_to(self, start: int) -> None:
        self._start = start

    def draw(self) -> None:
        self._load()
        subject, self._nodes = self._subject, []
        assert subject is not None
        if isinstance(subject, Graph):
            heads = [plural(len(subject.ops), "op")]
        else:
            sides = ("Before", subject.before), ("After", subject.after)
            heads = [f"{side}: {plural(len(graph.ops), 'op')}" for side, graph in sides]
        head = div("wb-pair wb-heads", *(span(text) for text in heads))
        page = [*self._page(len(heads) == 2)]
        lists = div("wb-lists", head, scrolling("", (id(subject), self._start), *page))
        self.widget.html = lists + div("wb-changes wb-scroll", changes_html(self._session, subject))

    def _load(self) -> None:
        session, outlook = self._session, self._session.outlook
        has_change = session.step is not None or session.document.has_change
        is_plain = outlook.trail or session.position == 0 or not has_change
        subject = outlook.graphs[0] if is_plain else outlook.comparison
        if subject is self._subject:
            return
        self._subject, self._unfolded, self._start, self._followed = subject, set(), 0, None
        if isinstance(subject, Graph):
            self._folded = op_rows(Comparison(subject, subject))
        else:
            self._folded = fold_rows(op_rows(subject))

    def _lines(self) -> list[Line]:
        """The folds that the user opened, or that hide the selection, are spread out."""
        lines: list[Line] = []
        beside = 0  # the first line whose right side is still free for an added op
        for place, item in enumerate(self._folded):
            if isinstance(item, Fold):
                is_open = place in self._unfolded or any(map(self._has_selection, item.rows))
                lines += [Pair(row, row) for row in item.rows] if is_open else [(place, item)]
            elif item.status == "removed":
                lines.append(Pair(item, None))
                continue
            elif item.status == "added" and beside < len(lines):
                # What took the place of some ops stands beside them.
                lines[beside] = Pair(cast(Pair, lines[beside]).left, item)
                beside += 1
                continue
            else:
                lines.append(Pair(item, item))
            beside = len(lines)
        return lines

    def _is_selected(self, node: Node | None) -> bool:
        return node is not None and node.id == getattr(self._session.outlook.selection, "id", None)

    def _has_selection(self, row: Row | None) -> bool:
        return row is not None and any(map(self._is_selected, (row.before, row.after)))

    def _page(self, both: bool) -> Iterator[str]:
        lines, selection = self._lines(), self._session.outlook.selection
        if selection is not self._followed:
            self._followed = selection
            paired = ((i, line) for i, line in enumerate(lines) if isinstance(line, Pair))
            at = next((i for i, pair in paired if any(map(self._has_selection, pair))), self._start)
            if not self._start <= at < self._start + _PAGE:
                self._start = max(at - _PAGE // 2, 0)
        start = self._start = min(self._start, max(len(lines) - 1, 0))
        if start:
            yield row(span(f"↑ {start:,} more"), ["page", max(start - _PAGE, 0)], kind="wb-fold")
        for line in lines[start : start + _PAGE]:
            if isinstance(line, Pair):
                left = self._cell(line.left, line.left and line.left.before) if both else ""
                yield div("wb-pair", left, self._cell(line.right, line.right and line.right.after))
            else:
                text = span(f"⋯ {line[1]}")
                yield row(text, ["unfold", line[0]], kind="wb-fold")
        if (rest := len(lines) - start - _PAGE) > 0:
            yield row(span(f"↓ {rest:,} more"), ["page", start + _PAGE], kind="wb-fold")

    def _cell(self, line: Row | None, node: Node | None) -> str:
        if line is None or node is None:
            return div("wb-row")
        indent = span("", "wb-indent") * line.depth
        if line.status == "body":
            return div("wb-row wb-muted", span("", "wb-sign"), indent, span(line.note))
        op, name, result = describe(node)
        title = f"{name} → {result}. {line.note}"
        name = line.note if line.note and node is line.after else name
        content = span(_SIGNS.get(line.status, ""), "wb-sign") + indent + span(op, "wb-op")
        content += tail(name, "wb-muted") + span(result, "wb-cut wb-type wb-muted")
        self._nodes.append(node)
        call = ["pick", len(self._nodes) - 1, node.id]
        return row(content, call, self._has_selection(line), f"wb-{line.status}-op", title)
