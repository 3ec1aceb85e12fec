"""The bar that Open and Save bring out."""

from __future__ import annotations

from pathlib import Path

from ... import examples
from ...engine.support.errors import quote
from ..state.file_actions import FileActions
from .controls import Controls
from .html import button, span, upload

_KINDS = {
    "Model": ".onnx",
    "Code": ".py",
    "Report": ".html",
    "SVG": ".svg",
    "PNG": ".png",
    "PDF": ".pdf",
    "DOT": ".dot",
}


class FilesPanel:
    def __init__(self, files: FileActions, controls: Controls) -> None:
        self._files = files
        self._controls = controls
        self._suggestions = 0
        self._path = controls.text(files.type_path, files.confirm, description="Path")
        self._confirm = controls.button("", files.confirm, "wb-primary")
        self._choices = controls.sheet(
            "wb-choices",
            {
                "upload": files.open_upload,
                "example": files.open_example,
                "kind": files.choose_kind,
                "replace": files.replace,
                "keep": files.keep,
            },
        )
        self.widget = controls.box("wb-files", self._path, self._confirm, self._choices)

    def draw(self) -> None:
        files = self._files
        if self._suggestions != files.suggestions:
            self._suggestions = files.suggestions
            self._controls.write(self._path, value=files.path)
        self._confirm.description = f"{files.mode} file"
        if files.confirming is not None:
            self._choices.html = _question(files.confirming)
        else:
            self._choices.html = _sources() if files.mode == "Open" else _kinds(files.path)


def _question(path: Path) -> str:
    answers = button("Replace", ["replace"], kind="wb-primary") + button("Keep it", ["keep"])
    return f'<span role="alert">{span(f"{quote(path)} exists.", "wb-unchecked")}</span>{answers}'


def _sources() -> str:
    named = (
        button(name, ["example", name], getattr(examples, name).__doc__ or "", "wb-chip")
        for name in examples.__all__
    )
    empty = button("an empty graph", ["example", None], kind="wb-chip")
    return "".join(
        [upload("Upload…", ["upload"]), span("or start from", "wb-muted"), empty, *named]
    )


def _kinds(path: str) -> str:
    return "".join(
        button(kind, ["kind", ending], kind="wb-chip" + " wb-chosen" * path.endswith(ending))
        for kind, ending in _KINDS.items()
    )
