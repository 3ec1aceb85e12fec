"""What is being added or edited: each kind knows its fields, and the builder call they make."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ...engine.builder.builder import Builder, journal_of
from ...engine.builder.emitter import emitter_of
from ...engine.builder.forms import AttributeForm, OpForm
from ...engine.ir.graph import Graph, Node, Value, own_values
from ...engine.ir.types import DTYPES, element_name
from ...engine.support.errors import WorkbenchError, quote
from ...renderers.labels import value_name
from .fields import Field, Lookup, is_variable, read_literal, read_shape

MAX_WEIGHT_ENTRIES = 1 << 24
_VALUES_LISTED = 200  # the latest; any other is picked in the picture
_NOTHING, _CONSTANT = 0, -1  # beside the ids of values, in an input's list
_COMMON = ("float32", "float16", "float64", "int64", "int32", "bool")
_DTYPES = tuple((name, name) for name in dict.fromkeys([*_COMMON, *map(element_name, DTYPES)]))


class Dialog:
    title = ""
    verb = "Add"

    def __init__(self) -> None:
        self.entries: dict[str, Any] = {}

    def fields(self, graph: Graph) -> list[Field]:
        raise NotImplementedError

    def make(self, b: Builder, variable: Lookup) -> Any:
        """Make the call, and give what it gave."""
        raise NotImplementedError

    def _text(self, key: str, label: str = "", example: str = "", about: str = "") -> Field:
        return Field(key, label or key, self.entries.get(key, ""), None, example, about)

    def _typed(self, key: str) -> str:
        return str(self.entries.get(key, "")).strip()

    def _dtype(self) -> Field:
        return Field("dtype", "dtype", self._typed("dtype") or "float32", _DTYPES)


class InputDialog(Dialog):
    title = "New input"

    def fields(self, graph: Graph) -> list[Field]:
        about = "Sizes: a number, a name, or ? if it is unknown. Leave it empty for a scalar."
        shape = self._text("shape", example="N, 3, 8, 8", about=about)
        return [self._text("name", example="input"), shape, self._dtype()]

    def make(self, b: Builder, variable: Lookup) -> Any:
        shape = read_shape(self._typed("shape"))
        return b.input(self._typed("name") or None, shape, self._dtype().value)


class WeightDialog(Dialog):
    title = "New weight"

    def fields(self, graph: Graph) -> list[Field]:
        about = "Numbers, or the name of an array in the notebook. Empty gives random ones."
        name, shape = self._text("name", example="w"), self._text("shape", example="4, 3, 3, 3")
        return [name, shape, self._text("values", example="random", about=about), self._dtype()]

    def make(self, b: Builder, variable: Lookup) -> Any:
        sizes = [size for size in read_shape(self._typed("shape")) if isinstance(size, int)]
        if sizes != read_shape(self._typed("shape")):
            raise WorkbenchError("A weight's sizes are all numbers.")
        if math.prod(sizes) > MAX_WEIGHT_ENTRIES:
            raise WorkbenchError(f"Add a weight of over {MAX_WEIGHT_ENTRIES:,} entries in Python.")
        text, dtype = self._typed("values"), self._dtype().value
        if not text:
            drawn = np.random.default_rng(len(b.weights)).normal(0, 1, sizes)
            entries = drawn / 10 if "float" in dtype else drawn > 0
        else:
            entries = variable(text) if is_variable(text) else read_literal(text, "values")
        try:
            array = np.asarray(entries)
            if sizes:
                array = np.broadcast_to(array, sizes) if array.size == 1 else array.reshape(sizes)
        except ValueError:
            raise WorkbenchError(f"The values do not make an array of shape {sizes}.") from None
        return b.weight(array, self._typed("name") or "w", dtype)


class OpDialog(Dialog):
    """A new node or, given `node`, an edit to one. Its inputs are "in0", "in1" and so on."""

    def __init__(self, form: OpForm, first: Value | None = None, node: Node | None = None) -> None:
        super().__init__()
        self.form, self.node = form, node
        self.title = f"Edit {node.op_type}" if node else form.name
        self.verb = "Apply" if node else "Add"
        self.active = 0  # the input that a click on the picture fills
        inputs = node.inputs if node else [first] if first and form.inputs else []
        self.entries = {f"in{i}": value.id for i, value in enumerate(inputs) if value}
        given = node.attributes if node else {}
        self._attributes = {name: AttributeForm(name, "") for name in given} | form.attributes
        self._were = {f"={k}": _spelt(self._attributes[k], value) for k, value in given.items()}
        self.entries |= self._were

    @property
    def slots(self) -> int:
        """An op that takes any number of inputs always has one more to fill."""
        used = [int(key[2:]) + 1 for key, v in self.entries.items() if key.startswith("in") and v]
        is_open = bool(self.form.inputs) and self.form.inputs[-1].variadic
        return max([len(self.form.inputs), *(count + is_open for count in used)])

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
        values = [*own_values(graph)]
        chosen = set(self.entries.values())
        first = len(values) - _VALUES_LISTED
        listed = [v for i, v in enumerate(values) if i >= first or v.id in chosen or i < 16]
        choices = (
            ("—", _NOTHING),
            *((f"{value_name(value)}  {value.type}", value.id) for value in listed),
            ("a constant…", _CONSTANT),
        )
        known = {choice for _, choice in choices}
        for index in range(self.slots):
            formal, key = self.form.input(index), f"in{index}"
            label = f"{formal.name} {index}" if formal.variadic else formal.name
            value = self.entries[key] if self.entries.get(key) in known else _NOTHING
            about = f"{'Optional. ' * formal.optional}{formal.doc}"
            yield Field(key, label, value, choices, about=about, active=index == self.active)
            if value == _CONSTANT:
                yield self._text(f"constant{index}", "is", "0.5, or a list: 1, -1")

    def _attribute_field(self, form: AttributeForm) -> Field:
        key = f"={form.name}"
        default = "" if form.default is None else _spelt(form, form.default)
        if words := [name for name, _ in _DTYPES] if form.kind == "dtype" else form.choices:
            unset = (f"({default})" if default else "—", "")
            choices = (unset, *((w, w) for w in dict.fromkeys([*words, self._typed(key)]) if w))
            return Field(key, form.name, self._typed(key), choices, about=form.doc)
        kind = "a function's name" if form.kind == "graph" else form.kind
        if self.node and form.name in self.node.bodies:
            kind = "as it is"
        elif form.required:
            kind += ", required"
        return self._text(key, form.name, default or kind, form.doc)

    def make(self, b: Builder, variable: Lookup) -> Any:
        inputs = [self._input(index, b) for index in range(self.slots)]
        while inputs and inputs[-1] is None:
            inputs.pop()
        # Only what the user changed, so that no attribute is rounded by its trip through text.
        keywords = {
            name: _read_attribute(form, self._typed(f"={name}"), variable)
            for name, form in self._attributes.items()
            if self._typed(f"={name}") != self._were.get(f"={name}", "").strip()
        }
        if self.node is not None:
            if self.node.inputs and not inputs:
                raise WorkbenchError(f"{self.node.label} needs an input.")
            return b.replace(self.node, None, *inputs, **keywords)
        if count := self._typed("outputs"):
            keywords["outputs"] = read_literal(count, "outputs")
        add = emitter_of(b).op(self.form.name)
        return add(*inputs, name=self._typed("name") or None, **keywords)

    def _input(self, index: int, b: Builder) -> Any:
        chosen = self.entries.get(f"in{index}", _NOTHING)
        if chosen == _CONSTANT:
            return read_literal(self._typed(f"constant{index}"), self.form.input(index).name)
        return journal_of(b).editor.value(chosen)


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
