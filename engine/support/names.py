"""Fresh names."""

from __future__ import annotations

from collections.abc import Iterable


class Names:
    """A set of taken names that hands out new ones: `x`, then `x_1`, `x_2`."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self.taken = set(taken)
        self._last_suffix: dict[str, int] = {}  # so that the nth `x` does not cost n tries

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self.taken:
            suffix = self._last_suffix[wanted] = self._last_suffix.get(wanted, 0) + 1
            name = f"{wanted}_{suffix}"
        self.taken.add(name)
        return name

    def release(self, names: Iterable[str]) -> None:
        """Free names whose values were taken back."""
        self.taken.difference_update(names)
        self._last_suffix.clear()
