"""Which part of a graph a picture shows, and how."""

from __future__ import annotations

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class View:
    """Scopes that are in neither `open` nor `fold` are open or folded by the size of the graph."""

    direction: str = "down"  # or "right"
    open: frozenset[str] = frozenset()  # keys of scopes; the scopes around them open too
    fold: frozenset[str] = frozenset()
    open_all: bool = False
    reveal: tuple[int, ...] = ()  # ids of nodes that no scope may hide, not even one in `fold`
    around: tuple[int, ...] = ()  # ids of nodes: draw only what is within `radius` edges of them
    radius: int = 2

    def opening(self, key: str) -> View:
        return replace(self, open=self.open | {key}, fold=self.fold - {key})

    def folding(self, key: str) -> View:
        """Call this on `Scene.view`, so that the other scopes that `reveal` opened stay open."""
        return replace(self, open=self.open - {key}, fold=self.fold | {key}, reveal=())
