"""The lists that a builder hands out. Changing one changes the builder, or warns that it does not.

None refuses: programs take such a list, and go on to use it as their own.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol

from .handle import Handle, Handles, unwrap

_HOW_TO_CHANGE = {
    "inputs": "Add one with b.input(...), and remove one with b.delete(value)",
    "weights": "Add one with b.weight(array), and use b.replace(weight, array) or b.delete(weight)",
    "values": "Call an op to add one, and use b.replace(value, other) or b.delete(value)",
    "outputs": "They have changed since it was taken; change b.outputs itself",
}


class _HasOutputs(Protocol):
    @property
    def outputs(self) -> Sequence[Handle]: ...
    @outputs.setter
    def outputs(self, values: Sequence[Any]) -> None: ...


def _mutator(method: str) -> Callable[..., Any]:
    def mutate(self: ListedValues, *arguments: Any, **keywords: Any) -> Any:
        copy = Handles(self)
        result = getattr(copy, method)(*arguments, **keywords)
        list.__init__(self, self._changed_to(copy))
        return result

    return mutate


class ListedValues(Handles):
    """`+=` and `*=` make a new list, which is then assigned, and leave this one alone."""

    def __init__(self, what: str, values: Iterable[Handle]) -> None:
        super().__init__(values)
        self._what = what

    def _changed_to(self, items: Handles) -> Sequence[Handle]:
        warnings.warn(
            f"This changes a copy of b.{self._what}, not the builder. "
            f"{_HOW_TO_CHANGE[self._what]}. For a list of your own, write list(b.{self._what}).",
            stacklevel=3,
        )
        return items

    append, extend, insert = map(_mutator, ("append", "extend", "insert"))
    pop, remove, clear = map(_mutator, ("pop", "remove", "clear"))
    sort, reverse = map(_mutator, ("sort", "reverse"))
    __setitem__, __delitem__ = map(_mutator, ("__setitem__", "__delitem__"))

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

    def _changed_to(self, items: Handles) -> Sequence[Handle]:
        if list(map(unwrap, self)) != list(map(unwrap, self._builder.outputs)):
            return super()._changed_to(items)
        self._builder.outputs = items
        return self._builder.outputs
