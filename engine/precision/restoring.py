"""Putting layers of the original back into an approximate graph."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from ..builder.change_builder import ChangeBuilder
from ..builder.handle import unwrap
from ..checks.regions import free_values
from ..editing.cloning import Cloner
from ..editing.editor import Change, Editor
from ..ir.graph import Graph, Value
from ..passes.small_floats import cast_source
from ..support.errors import WorkbenchError, quote
from .layers import Layer, Layers, Rounding


def restored(layers: Layers, chosen: Sequence[Layer], more: Iterable[Rounding] = ()) -> Graph:
    """The approximate graph with the `chosen` layers as they were, and without `more` roundings."""
    editor, weights = Editor(layers.new), dict[Value, Value]()
    for layer in chosen:
        editor.change(_graft(editor, layers, layer, weights))
    for rounding in dict.fromkeys([*layers.freed_by(set(chosen)), *more]):
        if (node := editor.current(rounding.dequantise)) and (
            maker := editor.producer(node.input(0))
        ):
            editor.change(Change(replace={node.output: maker.input(0)}))
    editor.retype()
    return editor.graph()


def _graft(editor: Editor, layers: Layers, layer: Layer, weights: dict[Value, Value]) -> Change:
    """`weights` has the copies made so far, so that a shared weight stays shared."""
    results = {value: _now(editor, twin) for value, twin in layer.results.items()}
    b = ChangeBuilder(editor, editor.producer(next(iter(results.values()))))
    cloner = Cloner(b.header, b.value_name)
    for value in free_values(layer.old):
        if value in layers.twins:
            twin = _now(editor, layers.as_read_by(layer, value))
            cloner.stands_for[value] = _as_type_of(b, twin, value)
        elif value in weights and editor.value(weights[value].id):
            cloner.stands_for[value] = weights[value]
        else:
            weights[value] = _weight(b, cloner, value, layer)
    leaving = {node.name for node in layer.new}
    for node in layer.old:
        is_free = not node.name or node.name in leaving
        b.add([cloner.node(node, node.name if is_free else editor.node_names.fresh(node.name))], [])
    made = {twin: _as_type_of(b, cloner.find(value), twin) for value, twin in results.items()}
    return b.change(f"{layer.node.label} is restored.", made)


def _weight(b: ChangeBuilder, cloner: Cloner, value: Value, layer: Layer) -> Value:
    """Quantisers make weights of the inputs that have defaults."""
    if not (tensor := value.tensor or value.default):
        raise WorkbenchError(
            f"{layer.node.label} reads the input {quote(value.name)}, which only the original has."
        )
    copy = cloner.value(value, tensor=tensor, default=None, info=None)
    b.add([], [copy])
    return copy


def _now(editor: Editor, value: Value) -> Value:
    return editor.value(value.id) or value


def _as_type_of(b: ChangeBuilder, value: Value, other: Value) -> Value:
    if other.dtype is None or value.dtype is None or value.dtype == other.dtype:
        return value
    return cast_source(b.editor, value, other.dtype) or unwrap(b.Cast(value, to=other.type.element))
