"""Function calls and sequences that can be replaced by plain nodes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from ..builder.handle import Handle
from ..editing.editor import Change, Editor
from ..ir.graph import Node, Value, all_nodes
from ..rewriting.base import Miss, graph_pass, in_turn
from ..rewriting.rewrite import Made, Rewrite, node_pass
from ..shapes.infer import function_body
from ..support.errors import plural
from .dead_and_common import drop_uncalled_functions
from .inlining import Inliner
from .kit import producer_if

T = TypeVar("T")

_MAX_INLINED = 100_000  # functions that call each other can stand for exponentially many
_MAX_PARTS = 256


@node_pass()
def _inline_call(b: Rewrite, node: Node) -> Made:
    """A call is replaced by the nodes of its function."""
    if node.function_key not in b.header.functions:
        return None
    results = inlined_call(b, node)
    b.because(f"{node.label} is replaced by the {plural(len(b.nodes), 'node')} of its function.")
    return results


def inlined_call(b: Rewrite, call: Node, scope: str = "") -> list[Value]:
    body = function_body(call, b.header)
    assert body is not None
    b.require(len(b.nodes) <= _MAX_INLINED, f"it stands for over {_MAX_INLINED:,} nodes")
    for inner in all_nodes(body):
        if inner.domain in body.header.opsets:
            b.header = b.header.with_domain(inner.domain, body.header.opsets[inner.domain])
        own, outer = (h.schema(inner.op_type, inner.domain) for h in (body.header, b.header))
        same = (own and own.since_version) == (outer and outer.since_version)
        b.require(same, f"its {inner.op_type} is of another opset than the graph's")
    inliner = Inliner(b, f"{scope}{call.name or call.op_type}/")
    for inner in body.nodes:
        if inner.function_key in b.header.functions:
            nested = replace(inner, inputs=tuple(map(inliner.find, inner.inputs)))
            pairs = zip(inner.outputs, inlined_call(b, nested, inliner.scope), strict=False)
            inliner.stands_for.update((old, new) for old, new in pairs if old)
        else:
            inliner.add([inner], [])
    return [inliner.find(value) for value in body.outputs]


@graph_pass(
    example="""<ir_version: 10, opset_import: ["": 24, "local": 1]>
        (float[4] x) => (float[4] y) { y = local.Softsign(x) }
        <domain: "local", opset_import: ["": 24]>
        Softsign (a) => (b) {
            one = Constant<value_float = 1.0>()
            size = Abs(a)
            total = Add(size, one)
            b = Div(a, total)
        }"""
)
def inline_functions(editor: Editor) -> Iterator[Change | Miss]:
    """Replace each call of a local function or a composite op by its nodes."""
    yield from _inline_call.proposals(editor)
    yield from drop_uncalled_functions(editor)


@node_pass("SplitToSequence")
def _split_directly(b: Rewrite, node: Node) -> Made:
    """A sequence that is only read at fixed places is a Split."""
    readers = sorted(b.readers(node.output), key=b.editor.place)
    if not readers:
        return None
    b.require(not b.editor.is_output(node.output), "the sequence is a graph output")
    for reader in readers:
        fixed = reader.op == "SequenceAt" and reader.inputs[1].type.ints
        b.require(fixed, f"{reader.label} needs the sequence itself")
    squeezes = not b.attribute(node, "keepdims")
    b.require(not (squeezes and node.input(1)), "runtimes disagree on keepdims=0 with a split")
    parts = _split(b, node)
    chosen = {reader.output: _item(parts, reader) for reader in readers}
    if squeezes:
        axes = [b.attribute(node, "axis")]
        chosen = {value: b.Squeeze(part, axes=axes) for value, part in chosen.items()}
    return b.change(f"The sequence has {plural(len(parts), 'part')}, read one by one.", chosen)


def _split(b: Rewrite, node: Node) -> Sequence[Handle]:
    x, given, axis = node.inputs[0], node.input(1), b.attribute(node, "axis")
    length = None if x.dims is None else x.dims[axis]
    each = [1] if not given else given.type.ints if given.rank == 0 else None
    sizes: Any = given.type.ints if given.rank == 1 else None
    if each and each[0] > 0 and isinstance(length, int):
        b.require(length <= each[0] * _MAX_PARTS, f"it has over {_MAX_PARTS} parts")
        sizes = [min(each[0], length - start) for start in range(0, length, each[0])]
    count = len(sizes or ())
    if sizes is None and given.rank == 1 and given.dtype == np.int64 and b.opset >= 13:
        sizes, count = given, (given.type.static_shape or (0,))[0]
    b.require(0 < count <= _MAX_PARTS, "the number of its parts is not known, or is very large")
    made: Any = b.Split(x, split=sizes, axis=axis, outputs=count)
    return made if isinstance(made, tuple) else [made]


def _item(items: Sequence[T], reader: Node) -> T:
    place = reader.inputs[1].type.ints
    if not place or not -len(items) <= place[0] < len(items):
        raise Miss(f"the place that {reader.label} reads is not known to be in the sequence")
    return items[place[0]]


@node_pass("SequenceAt", "ConcatFromSequence")
def _skip_sequence(b: Rewrite, node: Node) -> Made:
    """Tensors that are put in a sequence only to be taken out again are used directly."""
    built = producer_if(b, node.inputs[0], "SequenceConstruct")
    if built is None:
        return None
    if node.op == "SequenceAt":
        return _item(built.inputs, node)
    b.require(not b.attribute(node, "new_axis"), "stacking would take an Unsqueeze for each tensor")
    return b.Concat(*built.inputs, axis=b.attribute(node, "axis"))


@graph_pass(
    example="""(float[4,2] x) => (float[2,2] y)
        <int64 two = {2}, int64 zero = {0}, int64 one = {1}> {
        halves = SplitToSequence(x, two)
        top = SequenceAt(halves, zero)
        bottom = SequenceAt(halves, one)
        y = Mul(top, bottom)
    }"""
)
def split_to_sequence_elimination(editor: Editor) -> Iterator[Change | Miss]:
    """A sequence of known length is replaced by its tensors: SplitToSequence becomes Split."""
    yield from in_turn(editor, _split_directly, _skip_sequence)
