"""Putting nodes in an order in which they can run."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

from .errors import WorkbenchError

T = TypeVar("T")


def in_running_order(
    nodes: Sequence[T],
    reads: Callable[[T], Iterable[Hashable]],
    makes: Callable[[T], Iterable[Hashable]],
    label: Callable[[T], str],
) -> list[T]:
    """`nodes` with each one after those it reads. An order that already works is kept."""
    maker = {made: index for index, node in enumerate(nodes) for made in makes(node)}
    ordered: list[T] = []
    done: set[int] = set()
    for start in range(len(nodes)):
        if start in done:
            continue
        # A depth-first walk with its own stack, since a chain may be 100,000 nodes long.
        path = {start: iter(reads(nodes[start]))}
        while path:
            index = next(reversed(path))
            needed = (maker[read] for read in path[index] if read in maker)
            waiting = next((other for other in needed if other not in done), None)
            if waiting is None:
                path.popitem()
                done.add(index)
                ordered.append(nodes[index])
            elif waiting in path:
                raise WorkbenchError(
                    f"The graph has a cycle: {label(nodes[waiting])} depends on its own output."
                )
            else:
                path[waiting] = iter(reads(nodes[waiting]))
    return ordered
