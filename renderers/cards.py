"""The parts of a scene, and what each card says."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..engine.costs import count_parameters
from ..engine.ir.graph import Node, Value
from ..engine.ir.header import Header
from ..engine.ir.traits import BROADCASTING_OPS, COMMUTATIVE_OPS, family_of
from ..engine.support.errors import listed, plural, printable
from . import labels
from .markup import short_count
from .outline import Group, with_bodies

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
    values: Sequence[Value] = ()  # the inputs, outputs or weights that a "more" card hides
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
    id: str = ""


@dataclass(eq=False)
class Edge:
    source: str
    target: str
    value: Value
    style: str = "data"  # or "shape" for sizes and indices, or "capture" for what a body reads
    tail: str = ""  # which output of its source it is, if that has several
    head: str = ""  # which operand of its target it is, if their order matters
    is_spine: bool = False  # to be drawn straight
    id: str = ""


@dataclass(eq=False)
class Panel:
    """What is laid out together: a graph, or one body. Cards come after the cards they read."""

    cards: list[Card] = field(default_factory=list)
    boxes: list[Box] = field(default_factory=list)
    edges: list[Edge] = field(default_factory=list)
    frame: Box | None = None  # around a body


def node_card(node: Node, header: Header, in_rows: Sequence[int]) -> Card:
    """`in_rows` numbers the inputs that are shown on the card and not by an edge."""
    weights = [_weight_row(node, index, header) for index in in_rows[: _ROWS_OF_A_KIND + 1]]
    attributes = [Row(*pair) for pair in labels.attribute_labels(node, header)]
    made = [(index, value) for index, value in enumerate(node.outputs) if value]
    results = [
        Row(output_label(node, index, header), labels.type_label(value.type))
        for index, value in made[: _ROWS_OF_A_KIND + 1]
    ]
    names = listed((printable(value.name) for _, value in made), 4)
    return Card(
        "node",
        printable(node.op_type, 36),
        labels.node_name(node),
        _capped(weights, len(in_rows), "weight")
        + _capped(attributes, len(attributes), "attribute"),
        _capped(results, len(made), "output"),
        f"{printable(node.name or node.op)} → {names}",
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


def value_card(kind: str, value: Value) -> Card:
    """For an input, an output, or a weight that no node shows."""
    text = labels.weight_label(value) if kind == "weight" else labels.type_label(value.type)
    if kind == "input" and value.default is not None:
        text += " · has a default"
    title, tooltip = labels.value_name(value), f"{kind} {value!r}"
    return Card(kind, title, results=[Row("", text)], tooltip=tooltip, value=value)


def more_card(kind: str, values: Sequence[Value]) -> Card:
    names = listed((printable(value.name) for value in values), 8)
    return Card("more", more_row(len(values), kind).label, tooltip=names, values=values)


def stub_card(value: Value, others: int = 0) -> Card:
    """Stands for the far end of an edge that is not drawn whole."""
    title = labels.value_name(value, 22) + f" + {others:,}" * bool(others)
    return Card("stub", title, tooltip=repr(value), value=value)


def scope_card(group: Group, results: Sequence[Value]) -> Card:
    nodes = list(with_bodies(group.nodes))
    parameters = count_parameters(group.reads)
    size = Row(
        plural(len(group.nodes), "op"), f"{short_count(parameters)} params" * (parameters > 0)
    )
    common = listed([printable(op, 20) for op, _ in group.ops.most_common(3)], 2)
    rows = [size, Row(common)]
    if group.part:
        rows.append(Row("part {} of {}".format(*group.part)))
    shown = [Row("", labels.type_label(results[-1].type))] if results else []
    tooltip = printable(group.key) + "\nThe same ops as its repeats" * bool(group.repeat)
    return Card(
        "scope",
        printable(group.title, 40),
        "repeat {} of {}".format(*group.repeat) if group.repeat else "",
        rows,
        shown,
        tooltip,
        "backward" if is_backward(group) else "scope",
        scope=group.key,
        nodes=nodes,
    )


def is_backward(group: Group) -> bool:
    """Whether the group is in the half of a gradient graph that computes the gradients."""
    ends = group.nodes[0], group.nodes[-1]
    return "backward" in group.path and all(n.annotations.get("phase") == "backward" for n in ends)


def body_names(node: Node) -> list[str]:
    """With an If's "then" before its "else", however the file orders them."""
    return sorted(node.bodies, key=lambda name: name != "then_branch")
