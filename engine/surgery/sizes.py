"""What becomes of the sizes of two models that are joined."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping
from typing import Any

from ..ir import dims
from ..ir.graph import Graph, Value, all_values
from ..ir.types import type_from_proto, with_symbols
from ..passes.interface import fix_input_shapes
from ..rewriting.driver import Driver
from ..support.names import Names


def narrowed(first: Graph, linked: Mapping[Value, Value]) -> Graph:
    """Where the second graph takes only one size, so does the input that this size comes from."""
    needed = {
        dims.by_name(given): wanted
        for port, source in linked.items()
        for wanted, given in zip(port.dims or (), source.dims or (), strict=False)
        if isinstance(wanted, int) and dims.is_symbol(given)
    }
    shapes = {
        value.name: shape
        for value in first.inputs
        if any(shape := [needed.get(dims.by_name(size)) for size in value.dims or ()])
    }
    driver = Driver(first)
    driver.run(fix_input_shapes(shapes=shapes))
    return driver.graph


def new_axis_names(first: Graph, second: Graph, sources: Mapping[Value, Value]) -> dict[str, str]:
    """For the second's names that the first has too, unless a link shows that they are one size.

    onnxruntime's memory planner believes names, and fails where one stands for two sizes.
    """
    ours, theirs = (
        {name for value in all_values(graph) for _, name in _named_axes(value)}
        for graph in (first, second)
    )
    tied = {
        name
        for port, source in sources.items()
        for _, name in set(_named_axes(port)) & set(_named_axes(source))
    }
    names = Names(ours | theirs)
    return {name: names.fresh(name) for name in sorted(ours & theirs - tied)}


def _named_axes(value: Value) -> Iterator[tuple[int, str]]:
    """As they were inferred, and as the file declared them."""
    declared = type_from_proto(value.info.type).shape if value.info else None
    for shape in (value.shape, declared):
        yield from ((axis, size) for axis, size in enumerate(shape or ()) if isinstance(size, str))


def with_axes_renamed(value: Value, names: Mapping[str, str]) -> dict[str, Any]:
    """The value's `type` and `info`."""
    if not any(name in names for _, name in _named_axes(value)):
        return {}
    info = copy.deepcopy(value.info)
    for dim in info.type.tensor_type.shape.dim if info else ():
        if dim.dim_param in names:
            dim.dim_param = names[dim.dim_param]
    sizes = (names.get(size, size) if isinstance(size, str) else size for size in value.shape or ())
    renamed = tuple(dims.named(size) if isinstance(size, str) else size for size in sizes)
    type_ = value.type if value.dims is None else value.type._replace(dims=renamed, data=None)
    return {"type": with_symbols(type_), "info": info}
