"""The lists that a builder hands out. Changing one changes the builder, or is refused."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn, Protocol

from ..ir.graph import Node
from ..support.errors import WorkbenchError
from .handle import Handle, Handles, unwrap

_HOW_TO_CHANGE = {
    "inputs": "Add one with b.input(...), and remove one with b.delete(value)",
    "weights": "Add one with b.weight(array), and use b.replace(weight, array) or b.delete(weight)",
    "values": "Call an op to add one, and use b.replace(value, other) or b.delete(value)",
    "nodes": "Call an op to add one, and use b.replace(node, op) or b.delete(node)",
}


class _HasOutputs(Protocol):
    @property
    def outputs(self) -> Sequence[Handle]: ...
    @outputs.setter
    def outputs(self, values: Sequence[Any]) -> None: ...


class ReadOnly(WorkbenchError, AttributeError, TypeError):
    """Also the errors that Python raises for a change to a property or a tuple."""


def refuse_change(what: str) -> NoReturn:
    raise ReadOnly(
        f"b.{what} only lists what is there, and cannot be changed. {_HOW_TO_CHANGE[what]}. "
        f"For a list of your own, write list(b.{what})."
    )


def _mutator(method: str) -> Callable[..., Any]:
    def mutate(self: _Listing, *arguments: Any, **keywords: Any) -> Any:
        return self._change(lambda copy: getattr(copy, method)(*arguments, **keywords))

    return mutate


class _Listing:
    """Sends each of a list's in-place methods to `_change`."""

    _what: str

    def _change(self, edit: Callable[[Handles], Any]) -> Any:
        refuse_change(self._what)

    append, extend, insert = map(_mutator, ("append", "extend", "insert"))
    pop, remove, clear = map(_mutator, ("pop", "remove", "clear"))
    sort, reverse = map(_mutator, ("sort", "reverse"))
    __setitem__, __delitem__ = map(_mutator, ("__setitem__", "__delitem__"))


class ListedValues(_Listing, Handles):
    """As with a tuple, `+=` and `*=` make a new list, and leave this one alone."""

    def __init__(self, what: str, values: Iterable[Handle]) -> None:
        super().__init__(values)
        self._what = what

    def __iadd__(self, more: Iterable[Handle]) -> Handles:  # type: ignore[override, misc]
        return Handles([*self, *more])

    def __imul__(self, count: Any) -> Handles:  # type: ignore[override, misc]
        return Handles(self * count)

    def __reduce__(self) -> tuple[Any, ...]:
        return Handles, (list(self),)  # `copy.copy` would otherwise append to a listing


class ListedOutputs(ListedValues):
    def __init__(self, builder: _HasOutputs, values: Iterable[Handle]) -> None:
        super().__init__("outputs", values)
        self._builder = builder

    def _change(self, edit: Callable[[Handles], Any]) -> Any:
        if list(map(unwrap, self)) != list(map(unwrap, self._builder.outputs)):
            raise WorkbenchError(
                "The outputs have changed since this list was taken. Change b.outputs itself, or "
                "keep list(b.outputs) for a list of your own."
            )
        copy = Handles(self)
        result = edit(copy)
        self._builder.outputs = copy
        list.__init__(self, self._builder.outputs)
        return result


class ListedNodes(_Listing, tuple[Node, ...]):
    _what = "nodes"
