"""The anywidgets: the viewer for pictures, the sheet for lists and tables, and the dividers."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Mapping
from importlib import resources
from typing import Any

import anywidget
import traitlets

Actions = Mapping[str, Callable[..., object]]


def _source(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text(encoding="utf-8")


def _module(*names: str) -> str:
    return "".join(map(_source, ("late_start.js", *names)))


class _Calling(anywidget.AnyWidget):
    """Its browser side calls `actions` by name. An upload's bytes follow the other arguments."""

    own_id = traitlets.Unicode().tag(sync=True)  # anywidget does not tell a module its model's id

    def __init__(self, actions: Actions, **traits: Any) -> None:
        own_id = secrets.token_hex(16)
        super().__init__(model_id=own_id, own_id=own_id, **traits)
        self._actions = actions
        self._upload = bytearray()
        self.on_msg(self._receive)

    def _receive(self, _widget: object, message: dict[str, Any], buffers: list[bytes]) -> None:
        if "chunk" in message:
            self._upload[message["chunk"] :] = buffers[0] if buffers else b""
            return
        arguments = message["args"]
        if message.get("uploaded"):
            arguments, self._upload = [*arguments, bytes(self._upload)], bytearray()
        answer = self._actions[message["action"]](*arguments)
        if message.get("asking"):
            self.send({"answer": answer})

    def close(self) -> None:
        self._actions = {}  # anywidget makes a class for each instance, which may outlive it
        super().close()


class Viewer(_Calling):
    """Pans, zooms and highlights one picture, or two side by side. It carries the style sheet."""

    _esm = _module("saved_picture.js", "viewer.js")
    _css = _source("workbench.css")

    panes: Any = traitlets.List().tag(sync=True)  # for each: key, title, svg, note
    marks: Any = traitlets.List().tag(sync=True)  # for each: selected, matches, dim, fills
    aim: Any = traitlets.Dict().tag(sync=True)  # where to look: how, ids for each pane, serial
    alarm: Any = traitlets.Dict().tag(sync=True)  # when to call "ring": seconds, serial
    preview_class = traitlets.Unicode().tag(sync=True)  # of the output to hide while this is live

    @traitlets.default("preview_class")
    def _new_class(self) -> str:
        return f"wb-static-{secrets.token_hex(6)}"


class Sheet(_Calling):
    """HTML with buttons. A list of a hundred rows is one message, not three hundred widgets."""

    _esm = _module("sheet.js")

    html = traitlets.Unicode().tag(sync=True)


class Dividers(anywidget.AnyWidget):
    """They resize the panels of the grid that they are in. Python never hears of it."""

    _esm = _source("dividers.js")
