"""Freeing a batch that an export froze.

The inputs get a symbol for their batch, and type inference carries it down the graph. Each node on
the way is mended if it holds the old size, and is then asked to keep the samples apart.
"""

from __future__ import annotations

import copy
import numbers
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ..checks.stacking import check_stacked
from ..editing.editor import Change, Editor
from ..ir import dims, traits
from ..ir.graph import Graph, Node, Value
from ..rewriting.base import Miss, whole_pass
from ..rewriting.rewrite import Rewrite
from ..shapes.constraints import separate_sizes
from ..shapes.relations import Relation, relations_of
from ..support.errors import WorkbenchError, quote
from ..support.progress import checkpoint
from .batch import Batch, quotient
from .batch_indices import indexes_the_batch
from .batch_operands import with_free_operands
from .batch_reshapes import freed_reshape
from .interface import port_named
from .kit import dims_of

# Their result is as large as their input, though they work along an axis, or from it on.
_ALONG_AN_AXIS = {"CumSum", "Hardmax", "LogSoftmax", "LpNormalization", "Softmax"}
_FROM_AN_AXIS = {"LayerNormalization", "RMSNormalization"}
_BATCH_FIRST = (
    traits.CONV_OPS | traits.POOL_OPS | {"Attention", "ConvTranspose", "InstanceNormalization"}
)


@whole_pass(
    kind="interface",
    check=check_stacked,
    example="""(float[1,2,3] x) => (float[1,6] y) <int64[2] shape = {1, 6}> {
        flat = Reshape(x, shape)
        y = Relu(flat)
    }""",
    example_options={"axes": {"x": {0: "N"}}},
)
def make_dynamic(graph: Graph, *, axes: Mapping[str, Mapping[int, str]] | None = None) -> Graph:
    """Free a batch that the export froze into the inputs, Reshapes, Expands and constants.

    `axes` gives each input's batch axis a name: {"x": {0: "N"}}. The check is that a batch equals
    its single runs, stacked. Where a node mixes the samples, or holds a constant that differs
    between them, the pass stops and names it.
    """
    for name, ports in _requested(graph, {} if axes is None else axes).items():
        graph = separate_sizes(_freed(graph, name, ports))
    return graph


def _requested(graph: Graph, axes: Any) -> dict[str, dict[int, int]]:
    """For each name, the axis in each input by its id. An axis that is free already stays."""
    usage = "`axes` gives each input's axis a name, as in {'x': {0: 'N'}}"
    if not isinstance(axes, Mapping) or not all(isinstance(v, Mapping) for v in axes.values()):
        raise WorkbenchError(f"{usage}, not {quote(axes)}.")
    found: dict[str, dict[int, int]] = {}
    for port, names in axes.items():
        value = port_named(port, graph.inputs, "input")
        for axis, name in names.items():
            if not isinstance(axis, numbers.Integral) or not isinstance(name, str) or not name:
                raise WorkbenchError(f"{usage}, not {quote({axis: name})}.")
            if not value.dims or not -len(value.dims) <= int(axis) < len(value.dims):
                raise WorkbenchError(f"the input {value!r} has no axis {axis}.")
            if value.id in found.get(name, ()):
                raise WorkbenchError(f"the input {value!r} cannot have the batch on two axes.")
            if isinstance(value.dims[int(axis)], int):
                found.setdefault(name, {})[value.id] = int(axis) % len(value.dims)
            else:
                _require_free(graph, value, value.dims[int(axis)])
    return found


def _require_free(graph: Graph, port: Value, size: dims.MaybeDim) -> None:
    """An export may name the axis, and still have frozen it further in."""
    for node in graph.nodes:
        for relation in _relations(node, graph.opset):
            sides = relation.left, relation.right
            if dims.numbers(sides) and dims.symbols_in(size) in map(dims.symbols_in, sides):
                raise WorkbenchError(
                    f"{node.label} is in the way: it takes only one size, though {port!r} names "
                    "its axis. Give the input that size with fix_input_shapes first."
                )


def _relations(node: Node, opset: int) -> list[Relation]:
    return relations_of(node, [v.type if v else None for v in node.inputs], opset)


def _freed(graph: Graph, name: str, ports: Mapping[int, int]) -> Graph:
    values = [value for value in graph.inputs if value.id in ports]
    size, *others = (dims.numbers([dims_of(value)[ports[value.id]]])[0] for value in values)
    if not size or any(other != size for other in others):
        raise WorkbenchError(f"{', '.join(map(repr, values))} do not have one batch of 1 or more.")
    batch = partial(Batch, graph, name, size, next(iter(ports.items())))
    # With a batch of 1, the graph does not show whether a Reshape moves the batch or merges it.
    with suppress(WorkbenchError):
        if size == 1:
            return _with_free_batch(graph, ports, batch(may_have_moved=True))
    return _with_free_batch(graph, ports, batch(may_have_moved=False))


def _with_free_batch(graph: Graph, ports: Mapping[int, int], batch: Batch) -> Graph:
    editor = Editor(graph)
    swap = {v: _with_batch(v, ports[v.id], batch) for v in graph.inputs if v.id in ports}
    editor.change(Change(swap=swap), same_values=False)
    for node in editor.visit():
        checkpoint()
        try:
            if any(map(batch.reaches, node.reads)):
                _free(editor, node, batch)
        except (Miss, WorkbenchError) as why:
            raise WorkbenchError(f"{node.label} is in the way: {str(why).rstrip('.')}.") from None
    return _without_frozen_declarations(editor.graph(), batch)


def _with_batch(value: Value, axis: int, batch: Batch) -> Value:
    sizes = (batch.symbol if a == axis else size for a, size in enumerate(dims_of(value)))
    return replace(value, type=value.type._replace(dims=tuple(sizes)))


def _free(editor: Editor, node: Node, batch: Batch) -> None:
    b = Rewrite(editor, node)
    mend = freed_reshape if node.op in traits.RESHAPING_OPS else with_free_operands
    if (made := mend(b, node, batch)) is not None:
        results = made if isinstance(made, tuple) else (made,)
        replaced: dict[Value, Any] = {
            a: c for a, c in zip(node.outputs, results, strict=False) if a
        }
        editor.change(b.change("", replaced), same_values=False, inherit=True)
    for each in filter(None, map(editor.current, b.nodes if made is not None else [node])):
        _follow(Rewrite(editor, each), each, batch)


def _follow(b: Rewrite, node: Node, batch: Batch) -> None:
    """Require that the node keeps the samples apart, and note where they are in its results."""
    b.require(not node.problem, node.problem or "")
    for relation in _relations(node, b.opset):
        if relation.kind != "usual" and batch.is_in(relation.left) != batch.is_in(relation.right):
            raise Miss("it needs the batch to be as large as another axis, whose size is fixed")
    sources = [value for value in node.reads if batch.axes(value)]
    if node.op.startswith("Gather") and indexes_the_batch(node, batch):
        sources = [value for value in node.inputs[1:] if batch.axes(value)] or sources
    if not sources or node.op in ("Shape", "Size"):
        return
    b.require(not _works_along(b, node, batch.axis(node.input(0))), "it works across the samples")
    for value in filter(b.editor.is_used, node.outputs):
        b.require(value.dims is not None, "the shape of its result is not known")
        b.require(len(batch.axes(value)) == 1, "its result does not have one row for each sample")
        batch.outer[value.id] = outer = _outer(node, sources, value, batch)
        b.require(outer is not None, "it changes the number of samples")
        is_stackable = outer == 1 or not b.editor.is_output(value)
        b.require(is_stackable, f"the samples would be interleaved in {quote(value.name)}")
        is_unclear = b.editor.is_output(value) and batch.may_be_unit_axis(value)
        b.require(not is_unclear, f"the samples would share the one row of {quote(value.name)}")


def _works_along(b: Rewrite, node: Node, axis: int | None) -> bool:
    if axis is None:
        return False
    if node.op in _ALONG_AN_AXIS or node.op in _FROM_AN_AXIS:
        own = b.attribute(node, "axis") % len(dims_of(node.inputs[0]))
        flattens = node.op in _FROM_AN_AXIS or (node.op.endswith("max") and b.opset < 13)
        return bool(own <= axis if flattens else own == axis)
    if node.op in traits.RECURRENT_OPS:
        return bool(axis != 1 - node.attributes.get("layout", 0))
    return node.op in _BATCH_FIRST and axis != 0


def _outer(node: Node, sources: list[Value], result: Value, batch: Batch) -> dims.MaybeDim:
    (axis,) = batch.axes(result)
    if node.op in traits.RESHAPING_OPS:
        return quotient(batch.entries_before(sources[0]), dims.product(dims_of(result)[:axis]))
    outers = {
        batch.outer.get(x.id, 1) if dims_of(x)[batch.axes(x)[0]] == dims_of(result)[axis] else None
        for x in sources
    }
    return outers.pop() if len(outers) == 1 else None


def _without_frozen_declarations(graph: Graph, batch: Batch) -> Graph:
    """The file gave each value its frozen shape, which would be saved again."""
    editor = Editor(graph)
    for host in editor.hosts():
        bodies = {name: _without_frozen_declarations(g, batch) for name, g in host.bodies.items()}
        editor.change(Change(update=[replace(host, bodies=bodies)]), sweep=False)
    made = (value for node in editor.nodes() for value in node.outputs)
    stale = [value for value in (*editor.inputs, *made) if value.info and batch.axes(value)]
    editor.change(Change(swap={value: _undeclared(value) for value in stale}), sweep=False)
    return editor.graph()


def _undeclared(value: Value) -> Value:
    info = copy.deepcopy(value.info)
    assert info is not None
    info.ClearField("type")
    return replace(value, info=info)
