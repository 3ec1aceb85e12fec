"""The plain picture under the widget, which is all that a saved notebook can show."""

from __future__ import annotations

from typing import Any

from IPython.display import DisplayHandle

from ..renderers.markup import escape


class Still:
    """The viewer hides the HTML class `hidden_as` for as long as it is alive."""

    def __init__(self, hidden_as: str) -> None:
        self._hidden_as = hidden_as
        self._handle: Any = None
        self._shown: object = None

    def display(self, picture: dict[str, Any], name: str) -> None:
        """Add it to the cell. Every copy is one display, so they change together."""
        self._handle = self._handle or DisplayHandle()  # type: ignore[no-untyped-call]
        self._handle.display(self._bundle(picture, name), raw=True)

    def update(self, picture: dict[str, Any], name: str) -> None:
        if self._handle is not None and picture is not self._shown:
            self._handle.update(self._bundle(picture, name), raw=True)

    def _bundle(self, picture: dict[str, Any], name: str) -> dict[str, Any]:
        from ..renderers.cells import picture_bundle  # by now the browser is painting

        self._shown = picture
        if picture["svg"]:
            bundle = picture_bundle(picture["svg"], f"The workbench's picture of {name}")
        else:
            bundle = {"text/plain": picture["note"], "text/html": escape(picture["note"])}
        return {
            **bundle,
            "text/html": f'<div class="{self._hidden_as}">{bundle["text/html"]}</div>',
        }
