"""The bar that Open and Save bring out."""

from __future__ import annotations

from ... import examples
from ..state.session import Session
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


class Files:
    def __init__(self, session: Session, controls: Controls) -> None:
        self._filing = filing = session.filing
        self._controls = controls
        self._suggestions = 0
        self._path = controls.text(filing.type_path, filing.confirm, description="Path")
        self._confirm = controls.button("", filing.confirm, "wb-primary")
        self._choices = controls.sheet(
            "wb-choices",
            {
                "upload": filing.open_upload,
                "example": filing.open_example,
                "kind": filing.choose_kind,
            },
        )
        self.widget = controls.box("wb-files", self._path, self._confirm, self._choices)

    def draw(self) -> None:
        filing = self._filing
        if self._suggestions != filing.suggestions:
            self._suggestions = filing.suggestions
            self._controls.write(self._path, value=filing.path)
        self._confirm.description = "Replace" if filing.confirming else f"{filing.mode} file"
        self._choices.html = _sources() if filing.mode == "Open" else _kinds(filing.path)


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
