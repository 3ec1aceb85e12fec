"""The form of a node that is being added or edited."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from ...engine.builder.builder import Builder, journal_of
from ...engine.builder.emitter import emitter_of
from ...engine.builder.forms import AttributeForm, OpForm
from ...engine.ir.graph import Graph, Node, Value, own_values
from ...engine.ir.types import Shape, element_name, is_float
from ...engine.support.errors import WorkbenchError, quote
from ...renderers.labels import value_name
from .dialogs import DTYPE_NAMES, Dialog, weight_sizes
from .fields import Field, Lookup, is_variable, read_literal, read_shape, write_shape
from .new_weights import FEATURES, Layer, NewWeight, weights_for

_VALUES_LISTED = 200  # the latest; any other is picked in the picture
_NOTHING, _CONSTANT, _NEW_WEIGHT = 0, -1, -2  # beside the ids of values, in an input's list


class OpDialog(Dialog):
    """A new node or, given `node`, an edit to one. Its inputs are "in0", "in1" and so on."""

    def __init__(self, form: OpForm, first: Value | None = None, node: Node | None = None) -> None:
        super().__init__(node)
        self.form, self.node = form, node
        self.title = f"Edit {node.op_type}" if node else form.name
        inputs = node.inputs if node else [first] if first and form.inputs else []
        self.entries = {f"in{i}": value.id for i, value in enumerate(inputs) if value}
        self._is_guess = bool(self.entries) and node is None  # the first input, which nobody chose
        self._moves_up = False
        self.active = int(self._is_guess and self.slots > 1)  # the input that a click fills
        given = node.attributes if node else {}
        self._attributes = {name: AttributeForm(name, "") for name in given} | form.attributes
        self._were = {f"={k}": _spelt(self._attributes[k], value) for k, value in given.items()}
        self.entries |= self._were

    # Inputs

    @property
    def slots(self) -> int:
        """An op that takes any number of inputs always has one more to fill."""
        used = [int(key[2:]) + 1 for key, v in self.entries.items() if key.startswith("in") and v]
        is_open = bool(self.form.inputs) and self.form.inputs[-1].variadic
        return max([len(self.form.inputs), *(count + is_open for count in used)])

    def fill(self, key: str, value: Any) -> None:
        super().fill(key, value)
        if key.startswith("in"):
            self.active = (int(key[2:]) + 1) % self.slots
            self._is_guess = self._moves_up = False

    def click(self, value: Value) -> None:
        """The first input starts as a guess, so a first click gives the second.

        Whoever clicks every operand means them in that order: the next click shows that, if it has
        no input left to fill or if the first click was on the guess.
        """
        if self._moves_up:
            self.fill("in0", self.entries["in1"])
        was_guess = self._is_guess
        self.fill(f"in{self.active}", value.id)
        is_again = self.entries.get("in1") == self.entries.get("in0")
        self._moves_up = was_guess and (self.slots == 2 or is_again)

    def _chosen(self, index: int) -> int:
        return int(self.entries.get(f"in{index}", _NOTHING))

    def _value(self, graph: Graph, index: int) -> Value | None:
        return next((v for v in own_values(graph) if v.id == self._chosen(index)), None)

    # New weights

    def missing_weights(self, graph: Graph) -> list[int]:
        """The empty inputs that weights can be made for."""
        return [index for index in self._weights(graph) if self._chosen(index) == _NOTHING]

    def make_weights(self, graph: Graph) -> None:
        for index in self.missing_weights(graph):
            self.fill(f"in{index}", _NEW_WEIGHT)
        if "hidden_size" in self._attributes and not self._typed("=hidden_size"):
            self.fill("=hidden_size", str(FEATURES))

    def _weights(self, graph: Graph) -> dict[int, NewWeight]:
        x, w = self._value(graph, 0), self._value(graph, 1)
        if x is None or x.shape is None:
            return {}
        attributes, first = {}, w.shape if w else None
        with suppress(WorkbenchError):  # the preview tells of what cannot be read
            attributes = self._read_attributes(self._attributes, str)
        with suppress(WorkbenchError):
            first = first or self._typed_shape(1)
        given = {name: value for name, value in attributes.items() if value is not None}
        return weights_for(Layer(self.form.name, x.shape, given, first))

    def _typed_shape(self, index: int) -> Shape | None:
        text = self._typed(f"shape{index}")
        return tuple(read_shape(text)) if text and self._chosen(index) == _NEW_WEIGHT else None

    def _new_weight(self, b: Builder, graph: Graph, index: int) -> Any:
        name, x = self.form.input(index).name, self._value(graph, 0)
        weight = self._weights(graph).get(index, NewWeight(()))
        sizes = weight_sizes(self._typed_shape(index) or weight.shape, name)
        dtype = x.dtype if x and is_float(x.dtype) else "float32"
        return b.weight(weight.draw(sizes, seed=len(b.weights)), name, dtype)

    def caution(self, graph: Graph) -> str:
        variance = self._value(graph, 4) if self.form.name == "BatchNormalization" else None
        if variance is not None and variance.array is not None and (variance.array < 0).any():
            return f"{quote(variance.name)} has negative entries. As a variance, they give NaN."
        return ""

    # Fields

    def fields(self, graph: Graph) -> list[Field]:
        fields = [
            *self._input_fields(graph),
            *map(self._attribute_field, self._attributes.values()),
        ]
        if self.node is None and self.form.max_outputs > self.form.min_outputs:
            about = "How many of these: " + ", ".join(self.form.outputs)
            fields.append(self._text("outputs", example="the usual", about=about))
        return fields if self.node else [*fields, self._text("name", example=self.form.name)]

    def _input_fields(self, graph: Graph) -> Iterator[Field]:
        choices, weights = self._choices(graph), self._weights(graph)
        known = {choice for _, choice in choices}
        for index in range(self.slots):
            formal, key = self.form.input(index), f"in{index}"
            label = f"{formal.name} {index}" if formal.variadic else formal.name
            value = self.entries[key] if self.entries.get(key) in known else _NOTHING
            about = f"{'Optional. ' * formal.optional}{formal.doc}"
            yield Field(key, label, value, choices, about=about, active=index == self.active)
            if value == _CONSTANT:
                yield self._text(f"constant{index}", "is", "0.5, or a list: 1, -1")
            elif value == _NEW_WEIGHT:
                fitting = write_shape(weights[index].shape) if index in weights else "a scalar"
                yield self._text(f"shape{index}", "of shape", fitting)

    def _choices(self, graph: Graph) -> tuple[tuple[str, int], ...]:
        values, chosen = [*own_values(graph)], set(self.entries.values())
        first = len(values) - _VALUES_LISTED
        listed = [v for i, v in enumerate(values) if i >= first or v.id in chosen or i < 16]
        return (
            ("—", _NOTHING),
            *((f"{value_name(value)}  {value.type}", value.id) for value in listed),
            ("a constant…", _CONSTANT),
            ("a new weight…", _NEW_WEIGHT),
        )

    def _attribute_field(self, form: AttributeForm) -> Field:
        key = f"={form.name}"
        default = "" if form.default is None else _spelt(form, form.default)
        if words := DTYPE_NAMES if form.kind == "dtype" else form.choices:
            unset = (f"({default})" if default else "—", "")
            choices = (unset, *((w, w) for w in dict.fromkeys([*words, self._typed(key)]) if w))
            return Field(key, form.name, self._typed(key), choices, about=form.doc)
        kind = "a function's name" if form.kind == "graph" else form.kind
        if self.node and form.name in self.node.bodies:
            kind = "as it is"
        elif form.required:
            kind += ", required"
        return self._text(key, form.name, default or kind, form.doc)

    # The call

    def make(self, b: Builder, variable: Lookup) -> Any:
        graph = journal_of(b).graph()
        inputs = [self._input(b, graph, index) for index in range(self.slots)]
        while inputs and inputs[-1] is None:
            inputs.pop()
        # Only what the user changed, so that no attribute is rounded by its trip through text.
        changed = [name for name in self._attributes if self._is_changed(f"={name}")]
        keywords = self._read_attributes(changed, variable)
        if self.node is not None:
            if self.node.inputs and not inputs:
                raise WorkbenchError(f"{self.node.label} needs an input.")
            return b.replace(self.node, None, *inputs, **keywords)
        if count := self._typed("outputs"):
            keywords["outputs"] = read_literal(count, "outputs")
        add = emitter_of(b).op(self.form.name)
        return add(*inputs, name=self._typed("name") or None, **keywords)

    def _input(self, b: Builder, graph: Graph, index: int) -> Any:
        chosen = self._chosen(index)
        if chosen == _CONSTANT:
            return read_literal(self._typed(f"constant{index}"), self.form.input(index).name)
        if chosen == _NEW_WEIGHT:
            return self._new_weight(b, graph, index)
        return journal_of(b).editor.value(chosen)

    def _read_attributes(self, names: Iterable[str], variable: Lookup) -> dict[str, Any]:
        forms = self._attributes
        return {
            name: _read_attribute(forms[name], self._typed(f"={name}"), variable) for name in names
        }


def _spelt(form: AttributeForm, value: Any) -> str:
    if form.kind == "dtype" and isinstance(value, int):
        return element_name(value)
    if isinstance(value, np.ndarray):
        return repr(value.tolist()) if value.size <= 64 else f"({value.size:,} entries)"
    if isinstance(value, list):
        return ", ".join(repr(x) if isinstance(x, str) else _spelt(form, x) for x in value)
    return str(np.float32(value)) if isinstance(value, float) else str(value)


def _read_attribute(form: AttributeForm, text: str, variable: Lookup) -> Any:
    if not text or form.kind in ("string", "dtype"):
        return text or None
    if is_variable(text) and form.kind in ("graph", "tensor"):
        return variable(text)
    if form.kind == "strings" and not text.startswith(("'", '"', "[")):
        return text.replace(",", " ").split()
    if is_variable(text) and not form.kind:  # of a custom op, so its type is not known
        return text
    value = read_literal(text, quote(form.name))
    return [value] if form.kind.endswith("s") and not isinstance(value, list) else value
