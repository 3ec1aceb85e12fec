"""From the `inputs` that a user gives, in any usual form, to the arguments of a call."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from ..executor.feeds import check_feeds
from ..ir.graph import Graph
from ..ir.types import is_float
from ..sampling.seeded import draw_inputs
from ..support.errors import WorkbenchError, printable
from .nesting import Path, as_numpy, is_array, leaves, path_text, with_leaves
from .ports import pair_inputs

Spelling = tuple[tuple[Any, ...], dict[str, Any]]  # by position, and by keyword


class Arguments:
    """One call, whose arrays can be exchanged for a sample's.

    `feeds` has each array under the name of the graph's input or, if it has none, under its path.
    """

    def __init__(self, bound: inspect.BoundArguments, graph: Graph) -> None:
        self._bound, self._leaves = bound, dict(leaves(dict(bound.arguments)))
        arrays = {p: as_numpy(x) if is_array(x) else x for p, x in self._leaves.items()}
        # What `**kwargs` gathers goes by its own keyword.
        gathering = _gathering(bound.signature)
        short = {(p[1:] if p[0] == gathering else p): p for p in arrays}
        paired = pair_inputs(graph, {path: arrays[whole] for path, whole in short.items()})
        self._inputs = {short[path]: value for path, value in paired.items()}
        self._names = {p: f"<{path_text(p)}>" for p, x in self._leaves.items() if is_array(x)}
        self._names |= {path: value.name for path, value in self._inputs.items()}
        self.feeds = {name: self._fed(path, arrays[path]) for path, name in self._names.items()}
        self.literals = {n for p, n in self._names.items() if not is_array(self._leaves[p])}

    def filled(self, feeds: Mapping[str, Any], convert: Callable[[Any, Any], Any]) -> Spelling:
        """`convert` gets each array, and the user's own that it stands for."""
        new = {
            path: convert(feeds[name], self._leaves[path])
            for path, name in self._names.items()
            if name not in self.literals
        }
        values = with_leaves(dict(self._bound.arguments), new)
        call = inspect.BoundArguments(self._bound.signature, values)
        return call.args, call.kwargs

    def _fed(self, path: Path, leaf: Any) -> Any:
        """numpy makes float64 and int64 unasked, so its arrays take the input's type."""
        array, value = np.asarray(leaf), self._inputs.get(path)
        if value is None or value.dtype is None or hasattr(self._leaves[path], "detach"):
            return array
        is_lossless = is_float(value.dtype) or not is_float(array.dtype)
        return array.astype(value.dtype) if is_lossless and array.dtype.kind != "U" else array


def input_sets(inputs: Any) -> list[Any]:
    """A list of tuples or of dicts is several sets. Any other list is the arguments of one."""
    if isinstance(inputs, list) and all(isinstance(each, tuple | Mapping) for each in inputs):
        return inputs
    return [] if inputs is None else [inputs]


def ways_to_call(function: Callable[..., Any], inputs: Any, graph: Graph) -> list[Arguments]:
    """What `inputs` may mean for this function, the likeliest first."""
    signature, ways, errors = signature_of(function), [], []
    if isinstance(inputs, Mapping):
        inputs = _completed(inputs, graph)
    for args, kwargs in spellings(inputs, signature, [value.name for value in graph.inputs]):
        try:
            ways.append(Arguments(signature.bind(*args, **kwargs), graph))
        except (TypeError, WorkbenchError) as error:
            errors.append(error)
    if not ways:
        raise next(
            (e for e in errors if isinstance(e, WorkbenchError)), misfit(signature, errors[0])
        )
    return ways


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    with contextlib.suppress(ValueError, TypeError):
        return inspect.signature(function)
    return inspect.signature(lambda *args: None)  # one that is written in C may not tell


def spellings(inputs: Any, signature: inspect.Signature, order: list[str]) -> Iterator[Spelling]:
    """`order` has the names of the graph's inputs."""
    if isinstance(inputs, Mapping):
        yield (), dict(inputs)
        if all(name in order for name in inputs):
            yield tuple(inputs[name] for name in order if name in inputs), {}
        yield (inputs,), {}
    elif not isinstance(inputs, list | tuple):
        yield (inputs,), {}
    else:
        *args, last = inputs or [None]
        is_open = _gathering(signature) is not None
        if isinstance(last, Mapping) and (is_open or signature.parameters.keys() >= last.keys()):
            is_pair = len(args) == 1 and isinstance(args[0], tuple)
            yield from [(args[0], dict(last))] if is_pair else ()
            yield tuple(args), dict(last)
        yield tuple(inputs), {}
        yield from [((inputs,), {})] if isinstance(inputs, list) else ()


def _completed(inputs: Mapping[Any, Any], graph: Graph) -> Mapping[Any, Any]:
    """A dict by the graph's own names is read as for any run: it may hold lists, and be partial."""
    if not all(any(value.name == name for value in graph.inputs) for name in inputs):
        return inputs
    lists = {name: x for name, x in inputs.items() if isinstance(x, list) and not _has_arrays(x)}
    inputs = {**inputs, **{value.name: x for value, x in check_feeds(graph, lists).items()}}
    if all(value.name in inputs or value.default for value in graph.inputs):
        return inputs
    arrays = {name: as_numpy(x) for name, x in inputs.items()}
    return draw_inputs(graph, 0, feeds=arrays) | inputs


def _has_arrays(item: Any) -> bool:
    return any(is_array(leaf) for _, leaf in leaves(item))


def _gathering(signature: inspect.Signature) -> str | None:
    parameters = signature.parameters.values()
    return next((each.name for each in parameters if each.kind is each.VAR_KEYWORD), None)


def misfit(signature: inspect.Signature, error: Exception) -> WorkbenchError:
    names = printable(", ".join(signature.parameters), 200)
    return WorkbenchError(
        f"The inputs do not fit the parameters ({names}): {printable(str(error))}. "
        "Give a tuple of the arguments, or a dict of them by keyword."
    )
