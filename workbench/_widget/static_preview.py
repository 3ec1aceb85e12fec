"""The plain picture under the widget, which is all that a saved notebook can show."""

from __future__ import annotations

from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import DisplayHandle

from ..renderers.cells import picture_bundle
from ..renderers.markup import GREY, block, escape, span
from .action_queue import Delay, Later
from .panels.canvas import Canvas

_TRAIL_SECONDS = 1.0
_CAPTION = "A saved picture. Run the cell to work on it."
# In a reopened notebook, the output above this one says only "model not found".
_HIDE_DEAD_WIDGET = (
    "<style>.jp-OutputArea-child:has(+ * .{name})"
    ":not(:has(.wb-bench, .jupyter-widgets-error-widget)) {{ display: none }}</style>"
)


class StaticPreview:
    """The viewer hides it, by an HTML class, for as long as the viewer is alive.

    While someone watches, it trails the live picture: JupyterLab answers any HTML output by
    loading and running MathJax, which would hold up the painting.
    """

    def __init__(self, canvas: Canvas, later: Later) -> None:
        self._canvas = canvas
        self._handle: Any = None
        self._shown: list[int] = []
        self._awaited: list[int] = []
        self._trails = False
        self._metadata = {"workbench": canvas.widget.preview_class}  # how the viewer finds it
        self._update_soon = Delay(later, self.update)

    def display(self) -> None:
        """Add it to the cell. Every copy is one display, so they change together."""
        self._handle = self._handle or DisplayHandle()  # type: ignore[no-untyped-call]
        self._trails, self._shown, self._awaited = _is_watched(), [], []
        bundle = {"text/plain": ""} if self._trails else self._bundle()
        self._handle.display(bundle, raw=True, metadata=self._metadata)
        self.follow()

    def follow(self) -> None:
        if not self._trails:
            self.update()
        elif (keys := self._keys()) != self._awaited:  # the wait starts anew with each picture
            self._awaited = keys
            self._update_soon.start(_TRAIL_SECONDS)

    def update(self) -> None:
        self._update_soon.cancel()
        if self._handle is not None and self._shown != self._keys():
            self._handle.update(bundle := self._bundle(), raw=True, metadata=self._metadata)
            self._canvas.widget.send({"preview": bundle})  # for a page that has been reloaded

    def _keys(self) -> list[int]:
        return [pane["key"] for pane in self._canvas.widget.panes]

    def _bundle(self) -> dict[str, Any]:
        self._shown = self._keys()
        svg, note = self._canvas.static_picture()
        bundle = {"text/plain": note, "text/html": escape(note)}
        if svg:
            bundle = picture_bundle(svg, "The workbench's last picture")
        name = self._canvas.widget.preview_class
        style = _HIDE_DEAD_WIDGET.format(name=name)
        content = f"{bundle['text/html']}{block(span(_CAPTION, f'color:{GREY}'))}"
        return {**bundle, "text/html": f'<div class="{name}">{content}{style}</div>'}


def _is_watched() -> bool:
    """A front end with a person at it offers to prompt for input; nbclient and its like do not."""
    request = getattr(get_ipython(), "parent_header", None) or {}
    return bool(request.get("content", {}).get("allow_stdin"))
