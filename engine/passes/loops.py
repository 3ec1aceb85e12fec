"""Loops: taking out what each iteration repeats, and writing short ones out."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..builder.handle import unwrap
from ..editing.editor import Change, Editor
from ..ir.graph import Graph, Node, Value, all_nodes, copied_from
from ..ir.traits import BINARY_OPS, UNARY_OPS
from ..ir.types import is_integer
from ..rewriting.base import Miss, graph_pass, in_turn
from ..rewriting.rewrite import Made, Rewrite, node_pass
from ..support.errors import plural, quote
from .inlining import Inliner
from .kit import casts_to_own_type, why_unrepeatable

# A Loop's inputs are (count, condition, *carried). Its body takes (index, condition, *carried)
# and gives (condition, *carried, *stacked).

_MAX_BODY_NODES = 5000  # unrolling multiplies with nesting

_EXAMPLE = """(float[4] x, float[4] w) => (float[4] y) <int64 count = {3}, bool go = {1}> {
    y = Loop(count, go, x) <
        body = step (int64 i, bool more, float[4] h) => (bool again, float[4] next) {
            again = Identity(more)
            gain = Sigmoid(w)
            next = Mul(h, gain)
        }
    >
}"""


@node_pass("Loop")
def _uncarry(b: Rewrite, node: Node) -> Made:
    """A carried value that the body hands on unchanged need not be carried."""
    body, carried = node.bodies["body"], len(node.inputs) - 2
    kept = (
        i for i in range(carried) if copied_from(body, body.outputs[1 + i]) is body.inputs[2 + i]
    )
    index = next(kept, None)
    if index is None:
        return None
    start, result = node.inputs[2 + index], node.outputs[index]
    b.require(
        not start.type.container or b.opset >= 16, "before opset 16, Identity may not take it"
    )
    reason = f"{node.label} never changes {quote(start.name)}."
    if len(node.outputs) == 1:
        return b.change(reason, {result: start})
    b.require(carried > 1 or b.opset >= 11, "before opset 11, a Loop must carry something")
    shorter = _without_carried(b, node, index)
    return b.change(reason, {result: start} if result else {}, update=[shorter])


def _without_carried(b: Rewrite, loop: Node, index: int) -> Node:
    """The Loop with a body that reads this carried value's start from outside."""
    body, editor = loop.bodies["body"], b.editor.open_body(loop, "body")
    inputs, outputs = _without(body.inputs, 2 + index), _without(body.outputs, 1 + index)
    from_outside = {body.inputs[2 + index]: loop.inputs[2 + index]}
    editor.change(Change(inputs=inputs, outputs=outputs, replace=from_outside))
    proto = copy.deepcopy(loop.proto)
    del proto.output[index]
    inputs, outputs = _without(loop.inputs, 2 + index), _without(loop.outputs, index)
    return replace(
        loop, inputs=inputs, outputs=outputs, proto=proto, bodies={"body": editor.graph()}
    )


def _without(values: Sequence[Value], index: int) -> tuple[Value, ...]:
    return (*values[:index], *values[index + 1 :])


@node_pass("Loop", "Scan")
def _hoist(b: Rewrite, node: Node) -> Made:
    """What a body computes from outer values alone is computed once, before the loop."""
    if not (invariant := _invariant_nodes(b, node)):
        return None
    editor = b.editor.open_body(node, "body")
    editor.change(Change(replace=_copied_out(b, node.bodies["body"], invariant)))
    more = f" and {plural(len(invariant) - 1, 'other op')}" * (len(invariant) > 1)
    reason = f"Each iteration of {node.label} gets the same from {invariant[0].label}{more}."
    return b.change(reason, update=[replace(node, bodies={"body": editor.graph()})])


def _invariant_nodes(b: Rewrite, loop: Node) -> list[Node]:
    """Those that may leave the body. If there are none, the first obstacle is a Miss."""
    body = loop.bodies["body"]
    varying, invariant, obstacles = set(body.inputs), [], []
    for inner in body.nodes:
        if varying.isdisjoint(inner.reads) and not _stays(b, body, inner):
            if not (why := why_unrepeatable(inner, b.header) or _why_risky(loop, inner)):
                invariant.append(inner)
                continue
            obstacles.append(why)
        if inner.op != "Constant":
            varying.update(filter(None, inner.outputs))
    if obstacles and not invariant:
        raise Miss(obstacles[0])
    return invariant


def _copied_out(b: Rewrite, body: Graph, nodes: list[Node]) -> dict[Value, Value]:
    """Copy nodes out of a body with the constants that they read. Gives each value's copy."""
    read = {value for node in nodes for value in node.reads}
    constants = [node for node in body.nodes if node.op == "Constant" and node.output in read]
    weights = [weight for weight in body.weights if weight in read]
    inliner = Inliner(b)
    inliner.add([*constants, *nodes], weights)
    moved = [*weights, *(v for node in (*constants, *nodes) for v in node.outputs if v)]
    return {value: inliner.find(value) for value in moved}


def _stays(b: Rewrite, body: Graph, node: Node) -> bool:
    """A copy costs nothing. onnxruntime drops Casts that cancel, even if a body reads one."""
    if node.op in ("Constant", "Identity") or casts_to_own_type(node):
        return True
    if node.op != "Cast":
        return False
    makers = (inner for inner in body.nodes if node.inputs[0] in inner.outputs)
    maker = next(makers, None) or b.producer(node.inputs[0])
    return maker is not None and maker.op == "Cast"


def _why_risky(loop: Node, inner: Node) -> str | None:
    """A loop of no iterations never runs its body, so what might fail has to stay there."""
    if inner.problem:
        return f"{inner.label} does not fit its inputs"
    if any(v.type.container and v in loop.bodies["body"].outputs for v in inner.outputs):
        return f"the body would need an Identity, which may not take what {inner.label} gives"
    if _runs_at_least_once(loop) or inner.op in (*UNARY_OPS, "Transpose", "Shape", "Size"):
        return None
    divides_integers = inner.op in ("Div", "Mod") and is_integer(inner.output.dtype)
    fits = all(value.type.static_shape is not None for value in inner.inputs if value)
    if fits and not divides_integers and inner.op in (*BINARY_OPS, "MatMul", "Gemm", "Concat"):
        return None
    return f"the loop may not run at all, and {inner.label} may fail on inputs where it does not"


def _runs_at_least_once(loop: Node) -> bool:
    if loop.op == "Scan":
        return bool(_scan_length(loop))
    count = loop.input(0).type.ints if loop.input(0) else [1]
    return bool(count and count[0] > 0) and (not loop.input(1) or loop.input(1).type.data == (1,))


def _scan_length(scan: Node) -> int | None:
    sizes = scan.inputs[-1].dims
    length = sizes[scan.attributes.get("scan_input_axes", [0])[-1]] if sizes else None
    return length if isinstance(length, int) else None


@graph_pass(example=_EXAMPLE)
def loop_invariant_elimination(editor: Editor) -> Iterator[Change | Miss]:
    """Move what is the same in every iteration out of a Loop or a Scan."""
    yield from in_turn(editor, _uncarry, _hoist)


@node_pass("Loop", "Scan", example=_EXAMPLE)
def unroll_loop(b: Rewrite, node: Node, *, max_iterations: int = 64) -> Made:
    """Write out a Loop or a Scan whose number of iterations is known, one copy of the body each."""
    obstacle = why_unrepeatable(node, b.header)
    b.require(obstacle is None, str(obstacle))
    size = sum(1 for _ in all_nodes(node.bodies["body"]))
    b.require(size <= _MAX_BODY_NODES, f"its body has over {_MAX_BODY_NODES:,} nodes")
    unroll = _unroll_loop if node.op == "Loop" else _unroll_scan
    return unroll(b, node, max_iterations)


def _unroll_loop(b: Rewrite, node: Node, limit: int) -> list[Value]:
    body, inliner, carried = node.bodies["body"], Inliner(b), list(node.inputs[2:])
    count = node.input(0).type.ints if node.input(0) else [limit + 1]
    if not count:
        raise Miss("its trip count is known only at run time")
    index_shape, condition_shape = (value.type.static_shape or () for value in body.inputs[:2])
    condition = node.input(1) or unwrap(b.weight(np.full(condition_shape, True), "condition"))
    rows: list[list[Value]] = []
    while len(rows) < count[0]:
        going = condition.type.ints
        # Runtimes disagree on whether a Loop without a condition input heeds its body's.
        b.require(going == [1] or (going and node.input(1)), "it may stop early at run time")
        if going == [0]:
            break
        b.require(len(rows) < limit, f"it runs more than max_iterations={limit} times")
        index = unwrap(b.weight(np.full(index_shape, len(rows), np.int64), "iteration"))
        condition, *results = inliner.inline(body, [index, condition, *carried])
        carried, row = results[: len(carried)], results[len(carried) :]
        rows.append(row)
    b.require(rows or len(node.outputs) == len(carried), "it stacks results, but never runs")
    b.because(f"{node.label} always runs {plural(len(rows), 'time')}.")
    return [*carried, *(_stacked(b, column, 0) for column in zip(*rows, strict=True))]


def _unroll_scan(b: Rewrite, node: Node, limit: int) -> list[Value]:
    b.require(b.opset > 8, "before opset 9, Scan has a batch axis")
    if not (length := _scan_length(node)):
        raise Miss("the length of its scanned axis is not known")
    b.require(length <= limit, f"it runs more than max_iterations={limit} times")
    states, inliner = len(node.inputs) - node.attributes["num_scan_inputs"], Inliner(b)
    carried, rows = list(node.inputs[:states]), []
    for turn in range(length):
        parts = []
        for value, (axis, step) in zip(
            node.inputs[states:], _scan_ways(node, "input"), strict=False
        ):
            parts.append(unwrap(b.Gather(value, np.int64(range(length)[::step][turn]), axis=axis)))
        results = inliner.inline(node.bodies["body"], [*carried, *parts])
        carried = results[:states]
        rows.append(results[states:])
    b.because(f"{node.label} always runs {plural(length, 'time')}.")
    columns = zip(zip(*rows, strict=True), _scan_ways(node, "output"), strict=False)
    return [*carried, *(_stacked(b, column[::step], axis) for column, (axis, step) in columns)]


def _scan_ways(scan: Node, side: str) -> Iterator[tuple[int, int]]:
    """The axis of each scanned input or output, and 1 or -1 for its direction."""
    given, zeros = scan.attributes, itertools.repeat(0)
    axes, backwards = (given.get(f"scan_{side}_{name}", zeros) for name in ("axes", "directions"))
    return ((axis, -1 if back else 1) for axis, back in zip(axes, backwards, strict=False))


def _stacked(b: Rewrite, values: Sequence[Value], axis: int) -> Value:
    return unwrap(b.Concat(*(b.Unsqueeze(value, axes=[axis]) for value in values), axis=axis))
