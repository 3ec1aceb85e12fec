"""Which part of a graph a picture shows, and how."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

MOST_PORTS = 16  # cards for the inputs of a graph; likewise its outputs, and its unread weights


class FirstView(NamedTuple):
    """What is open unasked."""

    kinds: frozenset[Hashable] = frozenset()  # of groups, and the keys of bodies
    ports: int = MOST_PORTS
    everything: bool = False


@dataclass(frozen=True)
class View:
    """Groups that are in neither `open` nor `fold` are open if there is room for them."""

    direction: str = "down"  # or "right"
    open: frozenset[str] = frozenset()  # keys of groups; the groups around them open too
    fold: frozenset[str] = frozenset()
    open_all: bool = False
    picks: frozenset[tuple[str, int]] = frozenset()  # keys of repeats, and which block each shows
    reveal: tuple[int, ...] = ()  # ids of nodes that no group may hide, not even one in `fold`
    revealed: frozenset[int] = frozenset()  # those of earlier views, which `fold` may hide again
    around: tuple[int, ...] = ()  # ids of nodes: draw only what is within `radius` edges of them
    radius: int = 2

    @property
    def is_refolded(self) -> bool:
        """Whether anything is open or folded that was not so at first."""
        return bool(self.open or self.fold or self.picks or self.reveal or self.revealed)

    def opening(self, key: str) -> View:
        return replace(self, open=self.open | {key}, fold=self.fold - {key})

    def folding(self, key: str) -> View:
        """Call this on `Scene.view`, so that the other scopes that `reveal` opened stay open."""
        return replace(self, open=self.open - {key}, fold=self.fold | {key}, reveal=())
