"""The one hook through which engine objects draw themselves. The renderers fill it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

Bundle = dict[str, Any]

_render: Callable[[object], Bundle] | None = None


def set_renderer(render: Callable[[object], Bundle]) -> None:
    global _render
    _render = render


class Drawn:
    """Mixin for objects that show as a picture or a table in a notebook cell."""

    __slots__ = ()

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> Bundle:
        return _render(self) if _render else {}
