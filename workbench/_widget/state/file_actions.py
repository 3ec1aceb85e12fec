"""Opening and saving files. Paths are the kernel's, as in a cell."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from ... import examples
from ...engine.files.atomic import as_path, write_atomically
from ...engine.files.formats import format_of_name
from ...engine.files.loading import load_named
from ...engine.support.errors import WorkbenchError, quote
from ...renderers.colouring import Colouring
from ...renderers.painting import Paint
from ...renderers.picture import Picture
from ...renderers.report import report_html

if TYPE_CHECKING:
    from .session import Session

_PICTURES = (".svg", ".png", ".pdf", ".dot")


class FileActions:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.mode: str | None = None  # "Open" or "Save", while that bar is out
        self.path = ""
        self.suggestions = 0  # counts the paths that the user did not type
        self.confirming: Path | None = None  # the file that saving again would replace

    def toggle(self, mode: str) -> None:
        self.mode = None if mode == self.mode else mode
        stem = Path(self._session.document.name).stem or "model"
        self._suggest(f"{stem}.onnx" if mode == "Save" else "")

    def type_path(self, path: str) -> None:
        if path != self.path:
            self.path, self.confirming = path, None

    def choose_kind(self, extension: str) -> None:
        stem = self.path.strip().removesuffix(Path(self.path.strip()).suffix)
        self._suggest((stem or "model") + extension)

    def confirm(self) -> None:
        if not self.path.strip():
            raise WorkbenchError("Type the file's path first.")
        if self.mode == "Open":
            self._session.open(self.path.strip())
            self.mode = None
        else:
            self._save(as_path(self.path.strip()))

    def open_upload(self, filename: str, data: bytes) -> None:
        self._session.open(load_named(data, filename), filename)
        self.mode = None

    def open_example(self, name: str | None) -> None:
        """One of `wb.examples`, or with None an empty graph."""
        self._session.open(name and getattr(examples, name)(), name or "")
        self.mode = None
        if name is None:
            self._session.tab = "Build"

    def picture(self) -> Picture:
        """What is in view, with its captions and colours."""
        sides = []
        for pane in self._session.outlook.panes():
            colours = self._session.running.colouring(pane.scene) or Colouring()
            sides.append((pane.scene, Paint(colours, caption=pane.title.lower())))
        return Picture(sides)

    def _suggest(self, path: str) -> None:
        self.type_path(path)
        self.suggestions += 1

    def _save(self, path: Path) -> None:
        extension = path.suffix.lower()
        if extension not in (*_PICTURES, ".py", ".html") and not format_of_name(path.name):
            raise WorkbenchError(
                f"The extension of {quote(path.name)} says what to save: .onnx for the model, "
                f"{', '.join(_PICTURES)} for the picture, .py for the code, or .html for a report."
            )
        written = [path, _weights_path(path)] if extension == ".py" else [path]
        if (existing := [*filter(Path.exists, written)]) and self.confirming != path:
            self.confirming = path
            self._session.say(f"{quote(existing[0])} exists. Press Replace to write over it.")
            return
        remarks = self._write(path, extension)
        self.mode = self.confirming = None
        self._session.say(" ".join([f"Saved {quote(path)}.", *remarks]))

    def _write(self, path: Path, extension: str) -> list[str]:
        session = self._session
        if extension in _PICTURES:
            self.picture().save(path)
            return []
        if extension == ".html":
            diff = session.document.diff
            report = report_html(session.checking.history() if diff is None else diff)
            write_atomically(path, report.encode())
            return []
        if extension == ".py":
            code = session.graph.to_code(weights=_weights_path(path))
            write_atomically(path, code.encode())
            return []
        with warnings.catch_warnings(record=True, action="always") as caught:
            session.graph_with_outputs().save(path)
        remarks = [str(w.message) for w in caught or () if w.category is UserWarning]
        if session.checking.fault is not None:
            remarks.append("Take care: its outputs differ from the original's.")
        return remarks


def _weights_path(code_path: Path) -> Path:
    return code_path.with_suffix(".weights.npz")
