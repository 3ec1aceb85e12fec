"""The plain picture under the widget, which is all that a saved notebook can show."""

from __future__ import annotations

from typing import Any

from IPython.display import DisplayHandle

from ..renderers.markup import escape
from .panels.canvas import Canvas


class Still:
    """The viewer hides it, by an HTML class, for as long as the viewer is alive."""

    def __init__(self, canvas: Canvas) -> None:
        self._canvas = canvas
        self._handle: Any = None
        self._shown: list[int] = []

    def display(self) -> None:
        """Add it to the cell. Every copy is one display, so they change together."""
        self._handle = self._handle or DisplayHandle()  # type: ignore[no-untyped-call]
        self._handle.display(self._bundle(), raw=True)

    def update(self) -> None:
        if self._handle is not None and self._shown != self._keys():
            self._handle.update(self._bundle(), raw=True)

    def _keys(self) -> list[int]:
        return [pane["key"] for pane in self._canvas.widget.panes]

    def _bundle(self) -> dict[str, Any]:
        from ..renderers.cells import picture_bundle  # by now the browser is painting

        self._shown = self._keys()
        svg, note = self._canvas.still_picture()
        bundle = {"text/plain": note, "text/html": escape(note)}
        if svg:
            bundle = picture_bundle(svg, "The workbench's last picture")
        html = f'<div class="{self._canvas.widget.still_class}">{bundle["text/html"]}</div>'
        return {**bundle, "text/html": html}
