"""What goes into a run and what comes out: checked feeds, and results that are the caller's own."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ..ir.graph import Graph, Value
from ..ir.types import (
    Array,
    DType,
    Type,
    container_of,
    has_shape_of,
    is_float,
    is_integer,
    shape_text,
)
from ..support.errors import WorkbenchError, listed, printable, quote, suggest

Feeds = Mapping[Any, Any]  # by name, or by Value


def check_feeds(graph: Graph, feeds: Feeds | None) -> dict[Value, Any]:
    """The feeds by input, read-only and of the inputs' own types. Some may be missing."""
    if not isinstance(feeds, Mapping | None):
        raise WorkbenchError(
            f"Feeds are a dict by input name, not a {type(feeds).__name__}. {_inputs_text(graph)}"
        )
    by_name, checked = _inputs_by_name(graph), {}
    for key, feed in (feeds or {}).items():
        name = getattr(key, "name", key)
        if name not in by_name:
            raise _no_input(graph, name)
        named = by_name[name]
        for value in [key] if isinstance(key, Value) and key in named else named:
            try:
                checked[value] = read_only(_convert(feed, value.type))
            except (TypeError, ValueError, OverflowError) as error:
                raise _misfit(value, str(error)) from None
    return checked


def inputs_that_take(graph: Graph, name: str, shape: tuple[int, ...]) -> list[Value]:
    """The inputs of that name, for a feed that is not yet read. Its shape must fit them."""
    named = _inputs_by_name(graph).get(name)
    if named is None:
        raise _no_input(graph, name)
    for value in named:
        kind, inner = container_of(value.type)
        type_ = inner if kind == "optional" else value.type
        if not has_shape_of(np.broadcast_to(False, shape), type_):
            raise _misfit(value, f"has the shape {shape_text(shape)}")
    return named


def _inputs_by_name(graph: Graph) -> dict[str, list[Value]]:
    by_name: dict[str, list[Value]] = {}
    for value in graph.inputs:
        by_name.setdefault(value.name, []).append(value)
    return by_name


def _no_input(graph: Graph, name: object) -> WorkbenchError:
    hint = suggest(str(name), _inputs_by_name(graph))
    return WorkbenchError(f"There is no input {quote(name)}.{hint} {_inputs_text(graph)}")


def _misfit(value: Value, how: str) -> WorkbenchError:
    return WorkbenchError(f"The input {quote(value.name)} takes {value.type}, but its feed {how}.")


def require(needed: Iterable[Value], feeds: dict[Value, Any]) -> None:
    """Refuse a run that lacks a feed. An optional input that is left out is empty."""
    missing = []
    for value in needed:
        if value not in feeds and value.default is None:
            if container_of(value.type)[0] == "optional":
                feeds[value] = None
            else:
                missing.append(value)
    if missing:
        names = listed((f"{quote(value.name)} ({value.type})" for value in missing), 8)
        raise WorkbenchError(f"A feed is missing for the input{'s' * (len(missing) > 1)} {names}.")


def disagreement(feeds: Mapping[Value, Any]) -> str:
    """A sentence on feeds that give one symbol two sizes, or nothing.

    They are not refused outright, since some exporters give one name to unrelated sizes.
    """
    seen: dict[str, tuple[int, Value]] = {}
    for value, feed in feeds.items():
        for dim, size in zip(value.shape or (), getattr(feed, "shape", ()), strict=False):
            if isinstance(dim, str) and (first := seen.setdefault(dim, (size, value)))[0] != size:
                return (
                    f"The input {quote(value.name)} takes {value.type}, but its feed has "
                    f"{printable(dim)} = {size} where {quote(first[1].name)} has {first[0]}."
                )
    return ""


def map_arrays(value: Any, convert: Callable[[Array], Any]) -> Any:
    """`value` with each array in it converted. Maps and empty optionals stay as they are."""
    if isinstance(value, list):
        return [map_arrays(item, convert) for item in value]
    return convert(value) if isinstance(value, np.ndarray) else value


def read_only(value: Any) -> Any:
    if isinstance(value, list):
        return [read_only(item) for item in value]
    if isinstance(value, np.ndarray) and value.flags.writeable:
        value = value.view()
        value.flags.writeable = False
    return value


def detach(array: Array, seen: set[int]) -> Array:
    """A result that shares no memory with a feed, a weight or the results `seen` so far."""
    memory = id(array if array.base is None else array.base)
    if memory in seen or not (array.flags.writeable and array.flags.c_contiguous):
        return array.copy()
    seen.add(memory)
    return array


def _inputs_text(graph: Graph) -> str:
    return f"The graph takes {listed(map(repr, graph.inputs), 8) or 'no inputs'}."


def _convert(feed: Any, type_: Type) -> Any:
    kind, inner = container_of(type_)
    if kind == "optional":
        return None if feed is None else _convert(feed, inner)
    if kind == "sequence":
        if not isinstance(feed, list | tuple):
            raise TypeError("is not a list")
        return [_convert(item, inner) for item in feed]
    if kind == "map":
        if not isinstance(feed, Mapping):
            raise TypeError("is not a dict")
        return dict(feed)
    if feed is None:
        raise TypeError("is None")
    try:
        array = np.asarray(feed)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(f"does not make an array: {printable(str(error), 200)}") from None
    if not has_shape_of(array, type_):
        raise ValueError(f"has the shape {shape_text(array.shape)}")
    return array if type_.dtype is None else _as_dtype(array, type_.dtype)


def _as_dtype(array: Array, dtype: DType) -> Array:
    """Floats are rounded to the input's width. No other conversion may change a number."""
    if dtype.kind == "O":
        if not all(isinstance(item, str | bytes) for item in array.flat):
            raise TypeError("holds something other than strings")
        texts = [item.decode() if isinstance(item, bytes) else str(item) for item in array.flat]
        return np.array(texts, object).reshape(array.shape)
    if array.dtype == dtype:
        return array
    numeric = is_float(array.dtype) or is_integer(array.dtype) or array.dtype.kind == "b"
    if not (numeric or array.dtype.kind == dtype.kind == "c"):
        raise TypeError(f"holds {'text' if array.dtype.kind in 'US' else array.dtype.name}")
    with np.errstate(all="ignore"):
        converted = array.astype(dtype)
        if not (is_float(dtype) or dtype.kind == "c") and (converted != array).any():
            raise ValueError(f"holds {array[converted != array][0]}, which {dtype.name} cannot")
    return converted
