"""The op lists before and after, aligned. Their rows and the picture's nodes select each other."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...engine.ir.graph import Graph, Node, count_ops
from ...engine.support.errors import plural
from ...renderers.comparison import Comparison
from ...renderers.oplist import SIGNS, Fold, ListLine, OpRow, describe, op_lines
from ..state.background import Background
from ..state.view_state import ViewState
from ..state.workspace import Workspace
from .changes import changes_html
from .controls import Controls
from .html import div, row, scrolling, span, tail

_PAGE = 120  # rows drawn at once


class OpListPanel:
    def __init__(
        self, workspace: Workspace, view: ViewState, background: Background, controls: Controls
    ) -> None:
        self._workspace, self._view, self._background = workspace, view, background
        self._subject: Graph | Comparison | None = None
        self._folded: Sequence[ListLine] = ()
        self._unfolded: set[int] = set()  # places in `_folded`
        self._start = 0  # the first line of the page
        self._followed: object = None  # the selection that the page was last turned to
        self._nodes: list[Node] = []  # those on the page
        self.widget = controls.sheet(
            "wb-oplists", {"pick": self._pick, "unfold": self._unfolded.add, "page": self._turn_to}
        )

    def _pick(self, place: int, node_id: int) -> None:
        if place < len(self._nodes) and self._nodes[place].id == node_id:
            self._view.reveal(self._nodes[place])

    def _turn_to(self, start: int) -> None:
        self._start = start

    def draw(self) -> None:
        subject, self._nodes = self._load(), []
        if isinstance(subject, Graph):
            heads = [plural(count_ops(subject), "op")]
        else:
            sides = ("Before", subject.before), ("After", subject.after)
            heads = [f"{side}: {plural(count_ops(graph), 'op')}" for side, graph in sides]
        head = div("wb-pair wb-heads", *(span(text) for text in heads))
        page = [*self._page(len(heads) == 2)]
        lists = div("wb-lists", head, scrolling("", (id(subject), self._start), *page))
        changes = changes_html(self._background, subject, self._workspace.document.diff)
        self.widget.html = lists + div("wb-changes wb-scroll", changes)

    def _load(self) -> Graph | Comparison:
        workspace, view = self._workspace, self._view
        has_change = workspace.step is not None or workspace.document.has_change
        is_plain = view.trail or workspace.position == 0 or not has_change
        subject = view.graphs[0] if is_plain else view.comparison
        if subject is not self._subject:
            self._subject, self._start, self._followed = subject, 0, None
            self._unfolded.clear()
            self._folded = op_lines(subject)
        return subject

    def _is_open(self, place: int, fold: Fold) -> bool:
        return place in self._unfolded or any(map(self._has_selection, fold.rows))

    def _lines(self) -> Iterator[tuple[int, ListLine]]:
        """Each with its place. A fold that was opened, or hides the selection, is spread out."""
        for place, line in enumerate(self._folded):
            if isinstance(line, Fold) and self._is_open(place, line):
                yield from ((place, (row, row)) for row in line.rows)
            else:
                yield place, line

    def _has_selection(self, row: OpRow) -> bool:
        selected = getattr(self._view.selection, "id", None)
        return any(node and node.id == selected for node in (row.before, row.after))

    def _page(self, both: bool) -> Iterator[str]:
        lines, selection = list(self._lines()), self._view.selection
        if selection is not self._followed:
            self._followed = selection
            paired = ((i, line) for i, (_, line) in enumerate(lines) if not isinstance(line, Fold))
            at = next((i for i, pair in paired if any(map(self._has_selection, pair))), self._start)
            if not self._start <= at < self._start + _PAGE:
                self._start = max(at - _PAGE // 2, 0)
        start = self._start = min(self._start, max(len(lines) - 1, 0))
        if start:
            yield row(span(f"↑ {start:,} more"), ["page", max(start - _PAGE, 0)], kind="wb-fold")
        for place, line in lines[start : start + _PAGE]:
            if isinstance(line, Fold):
                yield row(span(f"⋯ {line}"), ["unfold", place], kind="wb-fold")
            else:
                left = self._cell(line[0], line[0].before) if both else ""
                yield div("wb-pair", left, self._cell(line[1], line[1].after))
        if (rest := len(lines) - start - _PAGE) > 0:
            yield row(span(f"↓ {rest:,} more"), ["page", start + _PAGE], kind="wb-fold")

    def _cell(self, line: OpRow, node: Node | None) -> str:
        if node is None:
            return div("wb-row")
        indent = span("", "wb-indent") * line.depth
        if line.status == "body":
            return div("wb-row wb-muted", span("", "wb-sign"), indent, span(line.note))
        op, name, result = describe(node)
        title = f"{name} → {result}. {line.note}"
        name = line.note if line.note and node is line.after else name
        content = span(SIGNS.get(line.status, ""), "wb-sign") + indent + span(op, "wb-op")
        content += tail(name, "wb-muted") + span(result, "wb-cut wb-type wb-muted")
        self._nodes.append(node)
        call = ["pick", len(self._nodes) - 1, node.id]
        return row(content, call, self._has_selection(line), f"wb-{line.status}-op", title)
