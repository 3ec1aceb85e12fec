"""A table of the opsets at which each op changed, with a function that deals with each change."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, TypeVar

F = TypeVar("F")


class OpsetChanges(Generic[F]):
    def __init__(self) -> None:
        self._by_op: dict[str, list[tuple[int, F]]] = {}

    def at(self, opset: int, *ops: str) -> Callable[[F], F]:
        """A decorator that files a function under what this opset changed in these ops."""

        def register(function: F) -> F:
            for op in ops:
                self._by_op.setdefault(op, []).append((opset, function))
            return function

        return register

    def of(self, op: str) -> list[tuple[int, F]]:
        return self._by_op.get(op, [])

    def between(self, op: str, older: int, newer: int) -> list[tuple[int, F]]:
        """Those that set the two opsets apart, in the order in which they were filed."""
        return [(opset, function) for opset, function in self.of(op) if older < opset <= newer]
