"""Removing what is never read, and what is computed or stored twice."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace

from ..editing.calls import called_functions
from ..editing.editor import Change, Editor
from ..ir.attributes import decode_attribute
from ..ir.graph import Node, Value
from ..ir.header import Header
from ..ir.schemas import default_attributes
from ..ir.tensor import SparseTensor, digest_of
from ..ir.traits import COMMUTATIVE_OPS, is_opaque
from ..ir.types import Array
from ..rewriting.base import Miss, graph_pass
from ..support.errors import WorkbenchError, plural, quote
from .kit import why_unrepeatable


@graph_pass(example="(float[2,4] x) => (float[2,4] y) { unread = Exp(x) y = Relu(x) }")
def dead_code_elimination(editor: Editor) -> Iterator[Change | Miss]:
    """Remove nodes, weights and functions that no output depends on.

    A custom op stays even when nothing reads it, since it may have an effect of its own. So does
    what the model's training information or quantisation annotations name.
    """
    needed: set[Value] = set()
    dead = []
    for node in reversed(editor.nodes()):
        if not needed.isdisjoint(node.outputs) or any(map(editor.is_output, node.outputs)):
            needed.update(node.reads)
        elif not node.problem and is_opaque(node, editor.header):
            needed.update(node.reads)
            yield Miss("nothing reads it, but a custom op may have an effect of its own", node)
        else:
            dead.append(node)
    weights = [w for w in editor.weights if w not in needed and not editor.is_output(w)]
    if dead or weights:
        names = [node.label for node in reversed(dead)] + [quote(w.name) for w in weights]
        more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
        reason = f"No output depends on {', '.join(names[:3])}{more}."
        at = dead[0] if dead else None
        yield Change(reason, at, remove=dead, remove_weights=weights, sweep=False)
    yield from drop_uncalled_functions(editor)


def drop_uncalled_functions(editor: Editor) -> Iterator[Change]:
    functions = editor.header.functions
    if not functions or editor.host is not None:
        return
    kept = called_functions(editor.graph())
    if unused := len(functions) - len(kept):
        reason = f"Nothing calls {plural(unused, 'local function')}."
        yield Change(reason, header=replace(editor.header, functions=kept))


@graph_pass(
    example="(float[2,4] x) => (float[2,4] y) { a = Exp(x) b = Exp(x) y = Add(a, b) }",
)
def remove_redundant_ops(editor: Editor) -> Iterator[Change | Miss]:
    """Of two nodes with the same op, attributes and inputs, keep the first.

    Never merged: random ops, custom ops, DequantizeLinear, and nodes whose annotations differ.
    """
    seen: dict[Hashable, Node] = {}
    for node in editor.visit():
        if node.op == "Constant" or node.bodies or node.problem:
            continue
        key = _op_and_inputs(node), _settings(node, editor.header)
        twin = editor.current(seen[key]) if key in seen else None
        if twin is None:
            seen[key] = node
        elif obstacle := why_unrepeatable(node, editor.header):
            yield Miss(obstacle, node, [twin])
        elif node.op == "DequantizeLinear":
            yield Miss("runtimes fuse each DequantizeLinear into its own reader", node, [twin])
        elif twin.annotations != node.annotations:
            yield Miss(f"its annotations differ from those of {twin.label}", node, [twin])
        elif not any(editor.is_output(v) and _needs_its_node(node, v) for v in node.outputs):
            pairs = {a: b for a, b in zip(node.outputs, twin.outputs, strict=True) if a}
            yield Change(f"{twin.label} already computes this.", node, replace=pairs)


def _needs_its_node(node: Node, output: Value) -> bool:
    """An Identity would carry the output's name instead, and an early one takes only tensors."""
    return node.op == "Identity" or output.type.container is not None


def _op_and_inputs(node: Node) -> Hashable:
    """Small constants count by their contents, since exporters write each anew."""
    inputs = [_identity(value) for value in node.inputs]
    # Max and Min may pick either operand where one is NaN, so their order matters.
    # So it does before opset 7, where an attribute makes the second operand broadcast.
    if node.op in COMMUTATIVE_OPS and node.op not in ("Max", "Min") and not node.proto.attribute:
        return node.op, len(inputs), frozenset(inputs) if len(inputs) == 2 else tuple(inputs)
    return node.op, node.proto.overload, tuple(inputs), tuple(map(bool, node.outputs))


def _identity(value: Value) -> Hashable:
    return value.id if value.tensor is None else _small_contents(value) or value.id


def _settings(node: Node, header: Header) -> Hashable:
    """Its attributes, less those that only spell out a default."""
    if not node.proto.attribute:
        return frozenset()
    defaults = default_attributes(node.op_type, node.domain, header.opsets.get(node.domain))
    return frozenset(
        given.SerializeToString()
        for given in node.proto.attribute
        if given.name not in defaults or decode_attribute(given) != defaults[given.name]
    )


@graph_pass(
    example="""(float[2] x) => (float[2] y) <float[2] a = {2, 3}, float[2] b = {2, 3}> {
        scaled = Mul(x, a)
        y = Add(scaled, b)
    }""",
)
def const_deduplication(editor: Editor) -> Iterator[Change | Miss]:
    """Store constants that are the same, bit for bit, only once."""
    constants = editor.weights + [node.output for node in editor.nodes("Constant")]
    groups: dict[Hashable, list[Value]] = {}
    for value in constants:
        if value.tensor is None or isinstance(value.tensor, SparseTensor):
            continue
        if editor.reader_count(value) and not editor.is_output(value):
            groups.setdefault(value.type, []).append(value)
    for group in groups.values():
        for first, *copies in _equal_sets(group) if len(group) > 1 else ():
            reason = f"{quote(first.name)} stands in for {plural(len(copies), 'equal constant')}."
            at = editor.producer(copies[0])
            yield Change(reason, at, replace=dict.fromkeys(copies, first))


def _equal_sets(values: list[Value]) -> list[list[Value]]:
    """Those of `values`, all of one type, that are equal. Most differ in their first entries."""
    sets = [values]
    for key in (_first_entries, digest_of):
        split: dict[Hashable, list[Value]] = {}
        for index, alike in enumerate(sets):
            for value in alike:
                split.setdefault((index, _readable(key, value)), []).append(value)
        sets = [alike for alike in split.values() if len(alike) > 1]
    return sets


def _readable(key: Callable[[Array], Hashable], value: Value) -> Hashable:
    assert value.tensor is not None
    try:
        return key(value.tensor.array(keep=False).reshape(-1))
    except WorkbenchError:  # its weights file is missing, so it equals nothing
        return value.id


def _first_entries(flat: Array) -> Hashable:
    return tuple(flat[:16]) if flat.dtype.kind == "O" else flat[:16].tobytes()


def _small_contents(value: Value) -> Hashable:
    """A key that is equal for equal small constants; None for any other value."""
    if value.type.data is not None:
        return value.type
    if value.tensor is None or value.tensor.size > 16:
        return None
    return value.type, _readable(_first_entries, value)
