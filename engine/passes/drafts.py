"""Repairs for drafts, which may mix dtypes and repeat names."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from ..builder.builder import Builder
from ..builder.change_builder import ChangeBuilder
from ..builder.handle import unwrap
from ..editing.editor import Change, Editor
from ..ir.graph import Graph, Node, Value, all_values, own_values, rewired
from ..ir.types import DTYPES, DType, element_code, is_float
from ..rewriting.base import Miss, graph_pass
from ..shapes.standard import allowed_elements
from ..support.errors import listed, plural, quote
from ..support.names import Names
from .kit import can_hold


def _mixed_draft() -> Graph:
    b = Builder(strict=False)
    return b.build(b.Mul(b.input("x", [4]), b.input("count", [4], dtype="int32")))


@graph_pass(example=_mixed_draft)
def homogenize_input_dtypes(editor: Editor) -> Iterator[Change | Miss]:
    """Give a draft's op one dtype where it mixes them: a float beats an integer, else the wider.

    A constant is converted; any other value gets a Cast.
    """
    for node in editor.visit():
        wanted = _wanted_dtypes(editor, node) if node.problem else {}
        if not wanted:
            continue
        b = ChangeBuilder(editor, node)
        inputs = tuple(
            _converted(b, value, wanted[index]) if index in wanted else value
            for index, value in enumerate(node.inputs)
        )
        mended = replace(node, inputs=inputs)
        moves = (f"{quote(node.inputs[i].name)} becomes {dtype}" for i, dtype in wanted.items())
        reason = f"For {node.label}, {' and '.join(moves)}."
        yield b.change(reason, update=[mended], same_values=False)


def _wanted_dtypes(editor: Editor, node: Node) -> dict[int, DType]:
    """The inputs that need another dtype, by position."""
    schema = editor.header.schema(node.op_type, node.domain)
    groups: dict[str, list[int]] = {}
    allowed: dict[str, list[DType]] = {}
    for index, value in enumerate(node.inputs if schema and schema.inputs else ()):
        assert schema is not None
        formal = schema.inputs[min(index, len(schema.inputs) - 1)]
        if formal.is_homogeneous and value.dtype is not None and value.dtype.kind != "O":
            groups.setdefault(formal.type_str, []).append(index)
            allowed[formal.type_str] = [DTYPES[code] for code in allowed_elements(formal)]
    wanted: dict[int, DType] = {}
    for key, indices in groups.items():
        dtype = _common_dtype([node.inputs[index] for index in indices])
        if allowed[key] == [np.dtype(bool)]:
            dtype = np.dtype(bool)
        if dtype in allowed[key]:
            wanted |= {index: dtype for index in indices if node.inputs[index].dtype != dtype}
    return wanted


def _common_dtype(values: Sequence[Value]) -> DType:
    return reduce(_winner, (np.dtype(value.dtype) for value in values))


def _winner(a: DType, b: DType) -> DType:
    if is_float(a) != is_float(b):
        return a if is_float(a) else b
    if can_hold(a, b) or can_hold(b, a):
        return a if can_hold(a, b) else b
    if is_float(a):  # float16 and bfloat16
        return np.dtype(np.float32)
    both = np.promote_types(a, b)  # a signed and an unsigned integer
    return both if both.kind == "i" else np.dtype(np.int64)


def _converted(b: ChangeBuilder, value: Value, dtype: DType) -> Value:
    if value.array is not None:
        return unwrap(b.weight(value.array.astype(dtype), value.name))
    return unwrap(b.Cast(value, to=element_code(dtype)))


def _draft_with_one_name_twice() -> Graph:
    b = Builder(strict=False)
    return b.build(b.Neg(b.Relu(b.input("x", [4]), name="op"), name="op"))


@graph_pass(example=_draft_with_one_name_twice, in_bodies=False)
def dedup_op_and_var_names(editor: Editor) -> Iterator[Change]:
    """Number the nodes and values of a draft that share a name: x, x_1, x_2.

    Inputs are the first to keep their names, then outputs. Values in bodies give way to all others.
    """
    graph = editor.graph()
    renamer = _Renamer(graph)
    values = renamer.values(graph, is_top=True)
    nodes = [
        new for old, new in zip(graph.nodes, renamer.nodes(graph), strict=True) if old is not new
    ]
    if renamer.renamed:
        editor.value_names.taken.update(renamer.names.taken)
        editor.node_names.taken.update(node.name for node in nodes)
        shown = listed(map(quote, renamer.renamed), 4)
        reason = f"{plural(len(renamer.renamed), 'repeated name')} became {shown}."
        yield Change(reason, update=nodes, swap=values, sweep=False)


class _Renamer:
    def __init__(self, graph: Graph) -> None:
        self.uses = Counter(value.name for value in all_values(graph))
        self.names = Names(self.uses)
        self.renamed: list[str] = []

    def values(self, graph: Graph, is_top: bool) -> dict[Value, Value]:
        own = dict.fromkeys(own_values(graph))
        kept: set[str] = set()
        changes = {}
        for value in dict.fromkeys((*graph.inputs, *graph.outputs, *own)):
            if value not in own or self.uses[value.name] == 1:
                continue
            if is_top and value.name not in kept:
                kept.add(value.name)
            else:
                changes[value] = replace(value, name=self._fresh(self.names, value.name))
        return changes

    def nodes(self, graph: Graph) -> Iterator[Node]:
        names, kept = Names(node.name for node in graph.nodes), set[str]()
        for node in graph.nodes:
            name = self._fresh(names, node.name) if node.name and node.name in kept else node.name
            kept.add(name)
            count = len(self.renamed)
            # ONNX's alphabetical order would number the else branch first.
            bodies = {
                key: self._body(node.bodies[key]) for key in sorted(node.bodies, reverse=True)
            }
            if len(self.renamed) > count:
                node = replace(node, bodies={key: bodies[key] for key in node.bodies})
            yield node if name == node.name else replace(node, name=name)

    def _body(self, body: Graph) -> Graph:
        changes = self.values(body, is_top=False)
        inputs, outputs, weights = (
            tuple(changes.get(value, value) for value in values)
            for values in (body.inputs, body.outputs, body.weights)
        )
        nodes = tuple(rewired(node, changes) for node in self.nodes(body))
        return replace(body, inputs=inputs, outputs=outputs, weights=weights, nodes=nodes)

    def _fresh(self, names: Names, name: str) -> str:
        self.renamed.append(names.fresh(name))
        return self.renamed[-1]
