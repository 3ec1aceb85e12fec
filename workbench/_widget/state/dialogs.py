"""What is being added or edited: each kind knows its fields, and the builder call they make."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...engine.builder.builder import Builder, journal_of
from ...engine.builder.edits import Edits
from ...engine.builder.emitter import emitter_of
from ...engine.builder.handle import unwrap
from ...engine.codegen.spelling import entries
from ...engine.ir.graph import Graph, Node, Value
from ...engine.ir.types import DTYPES, element_name
from ...engine.support.errors import WorkbenchError
from .fields import Field, Lookup, is_variable, read_literal, read_shape, write_shape

MAX_WEIGHT_ENTRIES = 1 << 24
_ENTRIES_SPELT = 64
_COMMON = ("float32", "float16", "float64", "int64", "int32", "bool")
DTYPE_NAMES = tuple(dict.fromkeys([*_COMMON, *map(element_name, DTYPES)]))


class Dialog:
    title = ""

    def __init__(self, edited: Node | Value | None = None) -> None:
        self.edited = edited
        self.entries: dict[str, Any] = {}
        self._were: dict[str, str] = {}  # the fields as they were filled in from what is edited

    def fields(self, graph: Graph) -> list[Field]:
        raise NotImplementedError

    def make(self, b: Builder, variable: Lookup) -> Any:
        """Make the call, and give what it gave."""
        raise NotImplementedError

    def caution(self, graph: Graph) -> str:
        """A sentence on what is allowed, but will not run well."""
        return ""

    def fill(self, key: str, value: Any) -> None:
        self.entries[key] = value

    def _text(self, key: str, label: str = "", example: str = "", about: str = "") -> Field:
        return Field(key, label or key, self.entries.get(key, ""), None, example, about)

    def _typed(self, key: str) -> str:
        return str(self.entries.get(key, "")).strip()

    def _is_changed(self, key: str) -> bool:
        return self._typed(key) != self._were.get(key, "").strip()


class _ValueDialog(Dialog):
    """A new input or weight or, given `value`, an edit to one."""

    noun = ""

    def __init__(self, value: Value | None = None) -> None:
        super().__init__(value)
        self.value = value
        self.title = f"{'Edit' if value else 'New'} {self.noun}"
        self._were = self._filled_in(value) if value else {}
        self.entries |= self._were

    def _filled_in(self, value: Value) -> dict[str, str]:
        dtype = "" if value.dtype is None else element_name(value.type.element)
        return {"name": value.name, "shape": write_shape(value.shape or ()), "dtype": dtype}

    def _dtype(self) -> Field:
        choices = tuple((name, name) for name in DTYPE_NAMES)
        return Field("dtype", "dtype", self._typed("dtype") or "float32", choices)

    def _add(self, b: Builder, variable: Lookup) -> Any:
        raise NotImplementedError

    def make(self, b: Builder, variable: Lookup) -> Any:
        if (value := self.value) is None:
            return self._add(b, variable)
        if any(self._is_changed(key) for key in self.entries if key != "name"):
            like = unwrap(self._add(Builder(), variable))
            value = unwrap(Edits(emitter_of(b), journal_of(b)).redeclare(value, like))
        return b.rename(value, self._typed("name") if self._is_changed("name") else value.name)


class InputDialog(_ValueDialog):
    noun = "input"

    def fields(self, graph: Graph) -> list[Field]:
        name = self._text("name", example="input")
        if self.value and self.value.type.container:
            return [name]
        about = "Sizes: a number, a name, or ? if it is unknown. Leave it empty for a scalar."
        return [name, self._text("shape", example="N, 3, 8, 8", about=about), self._dtype()]

    def _add(self, b: Builder, variable: Lookup) -> Any:
        old, shape = self.value, self._typed("shape")
        sizes = old.shape if old and not self._is_changed("shape") else read_shape(shape)
        default = old.default.array() if old and old.default else None
        return b.input(self._typed("name") or None, sizes, self._dtype().value, default)


class WeightDialog(_ValueDialog):
    noun = "weight"

    def _filled_in(self, value: Value) -> dict[str, str]:
        is_small = value.tensor is not None and value.tensor.size <= _ENTRIES_SPELT
        spelt = repr(entries(value.array)) if is_small and value.array is not None else ""
        return {**super()._filled_in(value), "values": spelt}

    def fields(self, graph: Graph) -> list[Field]:
        about = "Numbers, or the name of an array in the notebook. Empty gives random ones."
        name, shape = self._text("name", example="w"), self._text("shape", example="4, 3, 3, 3")
        values = self._text("values", example="random", about=about)
        if self.value and not self._were["values"]:
            about = "Empty keeps them if the shape holds as many, and else gives random ones."
            values = values._replace(example="as they are", about=about)
        return [name, shape, values, self._dtype()]

    def _add(self, b: Builder, variable: Lookup) -> Any:
        sizes = weight_sizes(read_shape(self._typed("shape")), "A weight")
        given = self._entries(sizes, variable, seed=len(b.weights))
        try:
            array = np.asarray(given)
            if sizes or self.value:
                array = (
                    np.full(sizes, array.ravel()[0]) if array.size == 1 else array.reshape(sizes)
                )
        except ValueError:
            raise WorkbenchError(f"The values do not make an array of shape {sizes}.") from None
        return b.weight(array, self._typed("name") or "w", self._dtype().value)

    def _entries(self, sizes: list[int], variable: Lookup, seed: int) -> Any:
        text, old = self._typed("values"), self.value and self.value.tensor
        if old and not self._is_changed("values") and old.size == math.prod(sizes):
            return old.array()
        if text:
            return variable(text) if is_variable(text) else read_literal(text, "values")
        drawn = np.random.default_rng(seed).normal(0, 1, sizes)
        return drawn / 10 if "float" in self._dtype().value else drawn > 0


def weight_sizes(shape: Sequence[object], what: str) -> list[int]:
    sizes = [size for size in shape if isinstance(size, int)]
    if len(sizes) < len(shape):
        raise WorkbenchError(f"{what} needs sizes that are all numbers, not {write_shape(shape)}.")
    if math.prod(sizes) > MAX_WEIGHT_ENTRIES:
        raise WorkbenchError(f"Add a weight of over {MAX_WEIGHT_ENTRIES:,} entries in Python.")
    return sizes
