"""The inspector: the search results, and all about the selection, the step or the model."""

from __future__ import annotations

import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...engine.editing.step import Step
from ...engine.ir.graph import Graph, Node, Value, all_nodes, count_ops
from ...engine.ir.schemas import default_attributes
from ...engine.support.errors import listed, plural
from ...renderers.group_cards import block_label
from ...renderers.groups import Repeat
from ...renderers.labels import slot_name, type_label
from ...renderers.markup import escape
from ...renderers.navigation import entrances
from ..state.session import Session
from ..state.view_state import Scope
from .array_view import brief, number
from .changes import weights_html
from .contents import Contents
from .controls import Controls
from .html import (
    button,
    capped,
    div,
    heading,
    note,
    pairs,
    preformatted,
    row,
    scrolling,
    section,
    span,
    tail,
    title_line,
)
from .passes_panel import pass_label
from .ports import Ports

_ROWS_SHOWN = 40
_MATCHES_SHOWN = 100
_BLOCKS_SHOWN = 200


class Inspector:
    def __init__(self, session: Session, controls: Controls) -> None:
        self._workspace, self._background = session.workspace, session.background
        self._view, self._build = session.view, session.build
        self._passes, self._surgery = session.passes, session.surgery
        self._links: dict[int, Node | Value] = {}  # what the rows lead to, by id
        self._contents = Contents(session.run, session.values)
        self._inputs, self._outputs = Ports("inputs"), Ports("outputs")
        view, passes = session.view, session.passes
        self.widget = controls.sheet(
            "wb-inspector",
            {
                "show": self._show,
                "open": lambda: view.open(view.selection),
                "block": self._pick_block,
                "enter": lambda name: view.enter(view.selected_node(), name),
                "around": view.show_neighbourhood,
                "edit": session.build.start_editing,
                "delete": session.build.delete,
                "output": session.build.toggle_output,
                "cut": session.surgery.cut_here,
                "start": session.surgery.start_here,
                "only": session.surgery.keep_only,
                "apply": passes.apply_here,
                "why": passes.ask_why_not,
                **self._contents.actions,
                **self._inputs.actions,
                **self._outputs.actions,
            },
            self._contents.questions,
        )

    def _show(self, record_id: int) -> None:
        if record_id in self._links:
            self._view.reveal(self._links[record_id])

    def draw(self) -> None:
        self._links, selection = {}, self._view.selection
        if isinstance(selection, Node):
            body = self._node(selection)
        elif isinstance(selection, Value):
            body = self._value(selection)
        elif selection is not None:
            body = self._scope(selection)
        elif (step := self._workspace.step) is not None and not self._view.trail:
            body = self._step(step)
        else:
            body = self._model(self._view.graphs[0])
        key = getattr(selection, "id", "")
        found = self._matches() if self._view.query else ""
        self.widget.html = found + scrolling("wb-about", key, *body)

    def _matches(self) -> str:
        matches, selection = self._view.matches, self._view.selection
        at = matches.index(selection) if selection in matches else 0
        start = at // _MATCHES_SHOWN * _MATCHES_SHOWN
        rows = [self._link(item) for item in matches[start : start + _MATCHES_SHOWN]]
        count = f"{len(matches):,} found · Enter goes to the next" if matches else "Nothing found"
        return div("wb-scroll wb-matches", heading(count), capped(rows, len(matches) - start))

    def _link(self, item: Node | Value, slot: str = "") -> str:
        """A row that selects a node or a value."""
        self._links[item.id] = item
        if isinstance(item, Node):
            name = item.name or next((value.name for value in item.outputs if value), "")
            content = span(item.op_type, "wb-strong") + tail(name * (name != item.op_type))
        else:
            name = item.name
            content = span(slot, "wb-strong") * bool(slot) + tail(name)
            content += span(type_label(item.type, whole=True), "wb-muted wb-shape", 2000)
        return row(content, ["show", item.id], item is self._view.selection, "wb-reference", name)

    def _listed(
        self, title: str, items: Sequence[Node | Value], slot: Callable[[int], str] = lambda _: ""
    ) -> str:
        rows = [self._link(x, slot(i)) if x else "" for i, x in enumerate(items[:_ROWS_SHOWN])]
        return heading(title) + capped(rows, len(items)) if items else ""

    def _model(self, graph: Graph) -> Iterator[str]:
        about = f"{plural(count_ops(graph), 'op')}, {plural(len(graph.weights), 'weight')}"
        yield title_line(graph.name or "Graph", f"{about}, opset {graph.opset}")
        problems = self._background.get(("problems", graph), lambda: graph.problems).value or ()
        yield capped([note(problem, "wb-bad") for problem in problems[:5]], len(problems))
        if graph.inputs:
            yield heading("Inputs") + self._inputs.html(graph.inputs, self._link)
        if graph.outputs:
            yield heading("Outputs") + self._outputs.html(graph.outputs, self._link)
        if (source := graph.header.proto) is not None and source.producer_name:
            yield note(f"Made by {source.producer_name} {source.producer_version}")
        if graph.nodes:
            yield note("Click a node to inspect it. Double-click a scope to open it.")

    def _step(self, step: Step) -> Iterator[str]:
        yield title_line(step.name, "") + note(step.reason, "")
        yield from weights_html(self._background, step)
        for title, nodes in (("Removed", step.removed), ("Added", step.added)):
            yield self._listed(title, [node for node in nodes if node.op != "Constant"])

    def _scope(self, scope: Scope) -> Iterator[str]:
        yield title_line("Scope", scope.key)
        opening = button("Fold" if scope.is_open else "Open scope", ["open"])
        yield div("wb-buttons", opening, *self._cut_buttons(scope))
        if repeat := self._view.repeat_of(scope):
            yield from self._blocks(repeat)
        if scope.nodes:
            counts = Counter(node.op_type for node in scope.nodes)
            yield heading(plural(counts.total(), "op"))
            yield pairs((op, f"{count:,}") for op, count in counts.most_common(_ROWS_SHOWN))

    def _blocks(self, repeat: Repeat) -> Iterator[str]:
        """A row for each block, which shows it, with how it differs from the others."""
        boxes = (box for pane in self._view.panes() for box in pane.scene.boxes.values())
        shown = {box.picker.number for box in boxes if box.picker and box.group is repeat}
        rows = [
            row(
                span(block_label(repeat, number), "wb-strong")
                + span(repeat.differences.get(number, ""), "wb-muted"),
                ["block", number],
                number in shown,
                "wb-stack",
            )
            for number in range(min(len(repeat.blocks), _BLOCKS_SHOWN))
        ]
        yield heading(plural(len(repeat.blocks), "block")) + capped(rows, len(repeat.blocks))

    def _pick_block(self, number: int) -> None:
        selection = self._view.selection
        if isinstance(selection, Scope) and (repeat := self._view.repeat_of(selection)):
            self._view.pick_block(repeat, number)

    def _node(self, node: Node) -> Iterator[str]:
        graph = self._view.graphs[0]
        is_current = self._view.current(node.id) is node
        yield title_line(node.op, node.name * (node.name != node.op))
        yield note(node.problem, "wb-bad") if node.problem else ""
        buttons = [button("Neighbours", ["around"], "Show only what is near this node")]
        buttons += [button(f"Enter {name}", ["enter", name]) for name in entrances(graph, node)]
        if is_current:
            buttons.append(button("Why not?", ["why"], "Which passes nearly apply here?"))
            buttons += self._edit_buttons(node) + self._cut_buttons(node)
        yield div("wb-buttons", *buttons)
        yield self._contents.cause_at(node, graph.header)
        yield from self._rewrites(node) if is_current else ()
        yield from self._contents.of_node(node, graph.header)
        yield _attributes(node, graph)
        slot = partial(slot_name, node, header=graph.header)
        yield self._listed("Inputs", node.inputs, slot)
        yield self._listed("Outputs", node.outputs, partial(slot, outputs=True))
        if notes := node.annotations:
            yield heading("Annotations") + pairs((k, escape(v, 200)) for k, v in notes.items())
        yield heading("Source") + preformatted(node.source) if node.source else ""
        yield _documentation(node, graph)

    def _edit_buttons(self, item: Node | Value) -> list[str]:
        if not self._build.can_edit(item):
            return []
        value = item.output if isinstance(item, Node) else item
        outputs, is_own = self._workspace.graph.outputs, isinstance(item, Node)
        is_own = is_own or self._build.is_source(item)
        mark = button("Unmark output" if value in outputs else "Mark as output", ["output"])
        edit, delete = button("Edit", ["edit"]), button("Delete", ["delete"])
        return [edit * is_own, mark, delete * (is_own and item not in outputs)]

    def _cut_buttons(self, item: Node | Value | Scope) -> list[str]:
        if not self._surgery.can_cut_at(item):
            return []
        only = button("Keep only this", ["only"], "Make a model of this scope alone")
        return [
            button("Cut here", ["cut"], "End the model here, and drop all that follows"),
            button("Start here", ["start"], "Begin the model here, and drop all that comes before"),
            only * isinstance(item, Scope),
        ]

    def _rewrites(self, node: Node) -> Iterator[str]:
        if here := self._passes.passes_here(node).value:
            yield heading("Rewrite here")
            for pass_ in here:
                name = pass_label(pass_)
                yield div(
                    "wb-line wb-found", name, button("Apply", ["apply", pass_.name], pass_.summary)
                )
        if self._passes.asked_about is node:
            outcome = self._passes.misses_here(node)
            yield heading("Why not?")
            for miss in outcome.value or ():
                is_elsewhere = miss.node is not None and miss.node.id != node.id
                said = f"At {miss}" if is_elsewhere else miss.reason
                yield div("wb-card", span(miss.name, "wb-strong"), note(said, ""))
            if not outcome.value:
                quiet = "Looking…" if outcome.pending else "No other pass comes near this node."
                yield note(outcome.error or quiet)

    def _value(self, value: Value) -> Iterator[str]:
        nodes = [node for graph in self._view.graphs for node in all_nodes(graph)]
        makers = [node for node in nodes if value in node.outputs][:1]
        readers = {node.id: node for node in reversed(nodes) if value in node.inputs}
        kind = "Weight" if value.is_constant else "Value" if makers else "Input"
        yield title_line(kind, value.name) + note(value.type, "wb-code")
        if self._view.current(value.id) is value:
            yield div("wb-buttons", *self._edit_buttons(value), *self._cut_buttons(value))
        yield from self._contents.of_value(value)
        yield self._listed("Made by", makers) + self._listed("Read by", [*readers.values()][::-1])


def _attributes(node: Node, graph: Graph) -> str:
    given = node.attributes
    defaults = default_attributes(node.op_type, node.domain, graph.header.opsets.get(node.domain))
    entries = [(name, span(_text(value), "wb-code")) for name, value in given.items()]
    entries += [
        (name, span(f"{_text(value)} (default)", "wb-muted"))
        for name, value in defaults.items()
        if name not in given
    ]
    return heading("Attributes") + pairs(entries[: 2 * _ROWS_SHOWN]) if entries else ""


def _text(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)} {brief(value)}"
    if isinstance(value, list):
        return f"[{listed(map(_text, value), 32)}]"
    return number(value)


def _documentation(node: Node, graph: Graph) -> str:
    schema = graph.header.schema(node.op_type, node.domain)
    function = graph.header.functions.get(node.function_key)
    text = schema.doc if schema else function.doc_string if function else ""
    text = inspect.cleandoc(text or "")[:8000]
    # ONNX writes Markdown, wrapped for a wider page than this.
    text = re.sub(r"\*\*|\[([^\]\n]+)\]\([^)\n]+\)", lambda found: found[1] or "", text)
    text = re.sub(r"(?<=[\w,.])\n(?=\w)", " ", text)
    return section("Documentation", preformatted(text, "wb-prose")) if text else ""
