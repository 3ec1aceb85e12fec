"""The parts of a scene, and what each card says."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..engine.ir.graph import Graph, Node, Value
from ..engine.ir.header import Header
from ..engine.ir.sources import exported_source
from ..engine.ir.traits import BROADCASTING_OPS, COMMUTATIVE_OPS, family_of
from ..engine.support.errors import listed, plural, printable
from . import labels
from .groups import Group, Repeat
from .series import series_name
from .sizes import Sizes

_ROWS_OF_A_KIND = 5

# Their operands look alike but cannot be swapped, so a picture says which is which.
ORDER_MATTERS = BROADCASTING_OPS - COMMUTATIVE_OPS | {"Gemm", "MatMul"}


class Row(NamedTuple):
    """A line on a card: a label at the left, a text at the right."""

    label: str
    text: str = ""
    is_problem: bool = False


@dataclass(eq=False)
class Card:
    kind: str  # "node", "input", "output", "weight", "scope", "stub" or "more"
    title: str
    subtitle: str = ""
    rows: list[Row] = field(default_factory=list)
    results: list[Row] = field(default_factory=list)  # the types that come out
    tooltip: str = ""
    family: str = ""
    mark: str = ""  # "added", "removed" or "changed"
    has_problem: bool = False
    is_captured: bool = False  # an input that is a value of an enclosing graph
    node: Node | None = None
    value: Value | None = None  # of an input, output, weight or stub
    scope: str | None = None  # the key that opens a folded scope
    nodes: Sequence[Node] = ()  # all that it shows or hides
    values: Sequence[Value] = ()  # the inputs, outputs or weights that it stands for, if several
    group: Group | None = None  # that is folded into it
    bodies: list[Panel] = field(default_factory=list)
    box: Box | None = None  # the innermost open scope around it
    id: str = ""


@dataclass(eq=False)
class Box:
    """The frame around an open scope or a body."""

    title: str
    scope: str  # the key that folds it
    outer: Box | None = None
    is_backward: bool = False
    notes: Sequence[str] = ()  # lines under the title
    picker: Picker | None = None
    group: Group | None = None
    id: str = ""


class Picker(NamedTuple):
    """Which block an open repeat shows."""

    repeat: Repeat
    number: int
    label: str


@dataclass(eq=False)
class Edge:
    source: str
    target: str
    value: Value
    style: str = "data"  # or "shape" for sizes and indices, or "capture" for what a body reads
    tail: str = ""  # which output of its source it is, if that has several
    head: str = ""  # which operand of its target it is, if their order matters
    is_signal: bool = True  # it is no shape, mask or weight
    is_spine: bool = False  # to be drawn straight
    id: str = ""


@dataclass(eq=False)
class Panel:
    """What is laid out together: a graph, or one body. Cards come after the cards they read."""

    cards: list[Card] = field(default_factory=list)
    boxes: list[Box] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)
    frame: Box | None = None  # around a body
    graph: Graph | None = None  # of a body


def node_card(node: Node, header: Header, in_rows: Sequence[int], sizes: Sizes) -> Card:
    """`in_rows` numbers the inputs that are shown on the card and not by an edge."""
    weights = [_weight_row(node, index, header) for index in in_rows[: _ROWS_OF_A_KIND + 1]]
    attributes = [Row(*pair) for pair in labels.attribute_labels(node, header)]
    made = [(index, value) for index, value in enumerate(node.outputs) if value]
    results = [
        Row(output_label(node, index, header), labels.type_label(value.type, sizes=sizes))
        for index, value in made[: _ROWS_OF_A_KIND + 1]
    ]
    names = listed((printable(value.name) for _, value in made), 4)
    origin = exported_source(node.proto)
    return Card(
        "node",
        printable(node.op_type, 36),
        labels.node_name(node),
        _capped(weights, len(in_rows), "weight")
        + _capped(attributes, len(attributes), "attribute"),
        _capped(results, len(made), "output"),
        "\n".join(filter(None, (f"{printable(node.name or node.op)} → {names}", origin))),
        family_of(node, header),
        node=node,
        nodes=(node,),
    )


def output_label(node: Node, index: int, header: Header) -> str:
    """Nothing for an only output."""
    if len(node.outputs) < 2:
        return ""
    name = labels.slot_name(node, index, header, outputs=True)
    return name if name.endswith(f" {index}") else f"{index} {name}"


def _weight_row(node: Node, index: int, header: Header) -> Row:
    value, slot = node.inputs[index], labels.slot_name(node, index, header)
    name = labels.weight_name(value)
    if name and node.op in ORDER_MATTERS and index == 0:
        name = f"{slot}: {name}"
    return Row(name or slot, labels.weight_label(value))


def _capped(rows: list[Row], count: int, noun: str) -> list[Row]:
    if count <= _ROWS_OF_A_KIND + 1:
        return rows
    return [*rows[:_ROWS_OF_A_KIND], more_row(count - _ROWS_OF_A_KIND, noun)]


def more_row(count: int, noun: str) -> Row:
    return Row(f"+ {plural(count, f'more {noun}')}")


def add_problems(card: Card, problems: Sequence[str]) -> None:
    card.has_problem = True
    text = printable(problems[0], 400) if card.node else plural(len(problems), "problem")
    lines = textwrap.wrap(text, 42, max_lines=5, placeholder=" …")
    card.rows += [Row(line, is_problem=True) for line in lines]
    card.tooltip += "".join(f"\n{printable(problem, 400)}" for problem in problems[:3])


def value_card(kind: str, value: Value, sizes: Sizes) -> Card:
    """For an input, an output, or a weight that no node shows."""
    is_weight = kind == "weight"
    text = labels.weight_label(value) if is_weight else labels.type_label(value.type, sizes=sizes)
    if kind == "input" and value.default is not None:
        text += " · has a default"
    title, tooltip = labels.value_name(value), f"{kind} {value!r}"
    return Card(kind, title, results=[Row("", text)], tooltip=tooltip, value=value)


def series_card(kind: str, values: Sequence[Value], sizes: Sizes) -> Card:
    """One pill for "past.*.key × 30"."""
    first = labels.type_label(values[0].type, sizes=sizes)
    are_alike = all(
        (value.dtype, value.shape) == (values[0].dtype, values[0].shape) for value in values
    )
    shown = [Row("", first if are_alike else "various shapes")]
    title = printable(series_name(values), 40)
    return Card(kind, title, results=shown, tooltip=_names(values), values=values)


def more_card(kind: str, values: Sequence[Value], is_all: bool = False) -> Card:
    title = plural(len(values), kind) if is_all else more_row(len(values), kind).label
    return Card("more", title, tooltip=_names(values), values=values)


def _names(values: Sequence[Value]) -> str:
    return listed((printable(value.name) for value in values), 8)


def stub_card(value: Value, others: int = 0) -> Card:
    """Stands for the far end of an edge that is not drawn whole."""
    title = labels.value_name(value, 22) + f" + {others:,}" * bool(others)
    return Card("stub", title, tooltip=repr(value), value=value)


def body_names(node: Node) -> list[str]:
    """With an If's "then" before its "else", however the file orders them."""
    return sorted(node.bodies, key=lambda name: name != "then_branch")
