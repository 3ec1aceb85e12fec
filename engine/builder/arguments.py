"""From the arguments of a call to a node's inputs and attributes, or to what is wrong with them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from numbers import Integral, Real
from threading import Lock
from typing import Any

import numpy as np
import onnx
from cachetools import LRUCache, cached
from onnx import AttributeProto

from ..ir.attributes import encode_attribute
from ..ir.graph import ABSENT, Problem, Value
from ..ir.header import Header
from ..ir.schemas import NEWEST_OPSET
from ..ir.types import DType, element_code, is_float
from ..support.errors import WorkbenchError, plural, quote, suggest
from .declarations import in_python
from .emitter import Emitter
from .forms import ENDLESS, AttributeForm, InputForm, OpForm, schema_form
from .handle import Handle, unwrap
from .literals import (
    FLOAT32,
    FLOAT64,
    INT64,
    as_array,
    converted,
    free_dtype,
    has_own_dtype,
    literal,
)


class NeedsLaterOpset(WorkbenchError):
    """It can be done, but not at this graph's opset. In a rule that is a near miss."""


# An attribute that became an input under another name answers to both.
_RENAMED = {"Pad": ("value", "constant_value"), "TopK": ("k", "K")}
# Inputs that must have one axis, where a single number is meant as a list of one.
LIST_INPUTS = frozenset({"axes", "K", "starts", "ends", "steps", "repeats", "shape"})
_PLAIN_TYPES = frozenset({int, float, str})


def is_refused(problem: Problem | None, header: Header) -> bool:
    """A draft keeps dtypes that don't fit, for a pass to repair. All else is refused."""
    return bool(problem and not (header.draft and problem.kind == "dtype"))


def refuse_misfit(b: Emitter, problem: Problem | None, where: str = "") -> None:
    if is_refused(problem, b.header):
        raise WorkbenchError(f"{where}{problem}")


def sort_arguments(form: OpForm, given: Sequence[Any], keywords: dict[str, Any]) -> list[Any]:
    """The inputs in order, with those given by name taken out of `keywords`.

    So `axes=[0]` works whether the opset has it as an input or as an attribute.
    """
    inputs = list(given)
    if len(inputs) == 1 and form.max_inputs == ENDLESS and _is_list_of_values(inputs[0]):
        inputs = list(inputs[0])
    if keywords:
        _use_current_names(form, keywords)
        for index, formal in enumerate(form.inputs):
            if formal.name not in keywords or formal.name in form.attributes:
                continue
            item = keywords.pop(formal.name)
            inputs += [None] * (index + 1 - len(inputs))
            if inputs[index] is not None:
                raise WorkbenchError(f"input {formal.name} is given twice.")
            spread = formal.variadic and isinstance(item, list | tuple)
            inputs[index : index + 1] = item if spread else [item]
    while inputs and (inputs[-1] is None or inputs[-1] is ABSENT):
        inputs.pop()
    return inputs


def _is_list_of_values(item: Any) -> bool:
    return isinstance(item, list | tuple) and any(isinstance(e, Handle | Value) for e in item)


def _use_current_names(form: OpForm, keywords: dict[str, Any]) -> None:
    if form.name in _RENAMED:
        old, new = _RENAMED[form.name]
        stale, current = (new, old) if old in form.attributes else (old, new)
        if stale in keywords:
            keywords[current] = keywords.pop(stale)


def check_input_count(b: Emitter, form: OpForm, inputs: Sequence[Any]) -> None:
    if not form.min_inputs <= len(inputs) <= form.max_inputs:
        names = ", ".join(formal.name + "..." * formal.variadic for formal in form.inputs)
        takes = count_text(form.min_inputs, form.max_inputs, "input")
        newest = schema_form(form.name, form.domain, NEWEST_OPSET) or form
        moved = [formal.name for formal in newest.inputs if formal.name in form.attributes]
        hint = f" At opset {b.opset}, give {', '.join(moved)} by name." if moved else ""
        raise WorkbenchError(
            f"it takes {takes}{f' ({names})' if names else ''}, but is given {len(inputs)}.{hint}"
        )
    for index, item in enumerate(inputs):
        if (item is None or item is ABSENT) and not form.input(index).optional:
            raise WorkbenchError(f"input {form.input(index).name} is needed, but is left out.")


def count_text(least: int, most: int, noun: str) -> str:
    if most == ENDLESS:
        return f"at least {plural(least, noun)}"
    return plural(most, noun) if least == most else f"{least} to {plural(most, noun)}"


def input_values(b: Emitter, form: OpForm, given: Sequence[Any]) -> tuple[Value, ...]:
    """A value for each input: a number, list or array becomes a constant of the dtype needed."""
    items = [
        b.visible(item)
        if type(item) is Handle
        else _value_or_literal(b, form.input(at), item, given)
        for at, item in enumerate(given)
    ]
    for index, item in enumerate(items):
        if not isinstance(item, Value):
            array = as_array(item)
            if not array.ndim and form.input(index).name in LIST_INPUTS:
                array = array.reshape(1)
            items[index] = b.add_literal(
                converted(array, needed_dtype(form, items, index, b.header.draft))
            )
    return tuple(items)


def _value_or_literal(b: Emitter, formal: InputForm, item: Any, others: Sequence[Any]) -> Any:
    if isinstance(item, Handle | Value):
        return b.visible(item)
    if item is None:
        return ABSENT
    if isinstance(item, str) and not any(_holds_text(other) for other in others):
        return b.named(item)
    if isinstance(item, list | tuple) and _has_run_time_entries(formal, item):
        return _vector(b, item, others)
    return item


def _holds_text(item: Any) -> bool:
    return isinstance(item, Handle | Value) and item.type.element == onnx.TensorProto.STRING


def _has_run_time_entries(formal: InputForm, entries: Sequence[Any]) -> bool:
    takes_sizes = formal.dtypes == (INT64,)
    kinds = (Handle, Value, str) if takes_sizes else (Handle, Value)
    return any(isinstance(entry, kinds) for entry in entries)


def _vector(b: Emitter, entries: Sequence[Any], others: Sequence[Any]) -> Value:
    """A list such as `[n, -1]` or `["N", 4]`, put together at run time."""
    parts: list[Any] = []
    for entry in entries:
        if isinstance(entry, str):
            parts.append(_size_named(b, entry, others))
        elif isinstance(entry, Handle | Value):
            if (entry.rank or 0) > 1:
                raise WorkbenchError(f"a list holds numbers, unlike {entry!r}; see b.Stack.")
            parts.append(entry if entry.rank == 1 else b.Reshape(entry, [1]))
        else:
            parts.append([entry])
    return unwrap(b.Concat(*parts, axis=0))


def _size_named(b: Emitter, name: str, others: Sequence[Any]) -> Handle:
    inputs = (value for graph in (b, *b.outer) for value in graph.transaction.signature.inputs)
    for value in (*others, *inputs):
        if isinstance(value, Handle | Value) and name in (value.shape or ()):
            return b.Gather(b.Shape(value), [(value.shape or ()).index(name)])
    raise WorkbenchError(f"no input has a size named {quote(name)}; take it from b.Shape(value).")


def needed_dtype(form: OpForm, items: Sequence[Any], index: int, draft: bool) -> DType:
    """The dtype for the literal at `index`, among values and other literals."""
    formal, item = form.input(index), items[index]
    if len(formal.dtypes) == 1:
        return formal.dtypes[0]
    if draft and has_own_dtype(item) and as_array(item).dtype not in (FLOAT64, INT64):
        return as_array(item).dtype  # a draft keeps a dtype that someone chose
    group = [item]
    if formal.group is not None:
        group = [other for at, other in enumerate(items) if form.input(at).group == formal.group]
    if form.name == "Pow":  # the exponent may differ, but runtimes want it not to
        group += [v for v in items if isinstance(v, Value) and (index == 0 or is_float(v.dtype))]
    for other in group:
        if isinstance(other, Value) and other.dtype is not None:
            return other.dtype
    nearby = next((v.dtype for v in items if isinstance(v, Value) and is_float(v.dtype)), None)
    return free_dtype([e for e in group if not isinstance(e, Value)], formal.dtypes, nearby)


def attribute_protos(b: Emitter, form: OpForm, given: Mapping[str, Any]) -> list[AttributeProto]:
    """Each attribute in the form that the op wants. One that is None is left out."""
    protos = []
    for name, value in given.items():
        attribute = form.attributes.get(name)
        if attribute is None:
            raise _no_such_attribute(b, form, name)
        if attribute.choices and isinstance(value, str) and value not in attribute.choices:
            _check_later_choices(b, form, name, value)
        if value is not None:
            encode = _shared_attribute if is_plain(value) else attribute_proto
            protos.append(encode(attribute, value))
    return protos


def is_plain(value: Any) -> bool:
    """Whether it is a number, a string or a short list of them, so that its repr tells it apart."""
    entries = value if type(value) is list else [value]
    return len(entries) <= 16 and _PLAIN_TYPES.issuperset(map(type, entries))


@cached(LRUCache(4096), lambda a, value: (a.name, a.kind, a.choices, repr(value)), Lock())
def _shared_attribute(attribute: AttributeForm, value: Any) -> AttributeProto:
    """Networks repeat their attributes, so plain ones are checked and encoded once."""
    return attribute_proto(attribute, value)


def _check_later_choices(b: Emitter, form: OpForm, name: str, word: str) -> None:
    for version in range(b.opset + 1, NEWEST_OPSET + 1):
        later = (schema_form(form.name, form.domain, version) or form).attributes.get(name)
        if later is not None and word in later.choices:
            raise NeedsLaterOpset(
                f"{name}={word!r} needs opset {version} or later, and this graph is at {b.opset}."
            )


def check_required(form: OpForm, given: Mapping[str, Any]) -> None:
    for attribute in form.attributes.values():
        if attribute.required and given.get(attribute.name) is None:
            raise WorkbenchError(f"it needs the attribute {attribute.name} ({attribute.kind}).")


def _no_such_attribute(b: Emitter, form: OpForm, name: str) -> WorkbenchError:
    now = b.header.opsets.get(form.domain, 0)
    versions = [
        version
        for version in range(1, NEWEST_OPSET + 1)
        if (other := schema_form(form.name, form.domain, version))
        and name in (*other.attributes, *(formal.name for formal in other.inputs))
    ]
    missing = f"it has no attribute {quote(name)} at opset {now}"
    if versions and versions[0] > now:
        return NeedsLaterOpset(f"{missing}; that needs opset {versions[0]} or later.")
    if versions:
        return WorkbenchError(f"{missing}; it had one up to opset {versions[-1]}.")
    known = [
        *form.attributes,
        *(formal.name for formal in form.inputs),
        "name",
        "outputs",
        "device",
    ]
    listed = f" Its attributes are {', '.join(form.attributes)}." if form.attributes else ""
    return WorkbenchError(f"it has no attribute {quote(name)}.{suggest(name, known) or listed}")


def attribute_proto(attribute: AttributeForm, value: Any) -> AttributeProto:
    name, kind = attribute.name, attribute.kind
    if isinstance(value, AttributeProto):
        return value
    if isinstance(value, Handle | Value):
        if value.array is None:
            raise NeedsLaterOpset(
                f"{name} is an attribute here, so it must be a constant, which {value!r} is not."
            )
        value = value.array
    if kind == "dtype":
        value, kind = (0 if isinstance(value, int) and not value else element_code(value)), "int"
    if kind == "tensor" and not isinstance(value, onnx.TensorProto):
        value = literal(value)
    elif kind.removesuffix("s") in _ENTRIES:
        value = _plain(name, kind, value)
    if attribute.choices and value not in attribute.choices:
        raise WorkbenchError(
            f"{name} is {quote(value)}, but must be one of {', '.join(attribute.choices)}."
        )
    return encode_attribute(name, value, AttributeProto.AttributeType.Value(kind.upper()))


_ENTRIES: dict[str, tuple[Any, str]] = {
    "int": (Integral, "integer"),
    "float": (Real, "number"),
    "string": ((str, bytes), "string"),
}


def _plain(name: str, kind: str, value: Any) -> Any:
    """A number or string, or a list of them, as `kind` asks."""
    plain = in_python(value)
    entries = list(plain) if isinstance(plain, list | tuple | range) else [plain]
    is_list, (python_type, noun) = kind.endswith("s"), _ENTRIES[kind.removesuffix("s")]
    if python_type is Integral:
        entries = [int(e) if isinstance(e, float) and e.is_integer() else e for e in entries]
    if not all(isinstance(e, python_type) for e in entries) or not (is_list or len(entries) == 1):
        wanted = f"a list of {noun}s" if is_list else f"one {noun}"
        raise WorkbenchError(f"attribute {name} is {quote(value)}, but must be {wanted}.")
    if python_type is Integral:
        entries = [int(entry) for entry in entries]
    elif python_type is Real:
        entries = converted(as_array(entries), FLOAT32).tolist()
    return entries if is_list else entries[0]


def free_attribute(name: str, value: Any) -> AttributeProto:
    """An attribute of an op without a schema: the value decides its kind."""
    if isinstance(value, AttributeProto):
        return value
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        value = np.dtype(value).name
    return encode_attribute(name, list(value) if isinstance(value, tuple | range) else value)
