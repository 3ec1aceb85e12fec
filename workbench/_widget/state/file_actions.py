"""Opening and saving files. Paths are the kernel's, as in a cell."""

from __future__ import annotations

import warnings
from pathlib import Path

from ... import examples
from ...engine.files.atomic import as_path, write_atomically
from ...engine.files.formats import format_of_name
from ...engine.files.loading import load_named
from ...engine.support.errors import WorkbenchError, quote
from ...renderers.colouring import Colouring
from ...renderers.painting import Paint
from ...renderers.picture import Picture
from ...renderers.report import report_html
from .check_state import CheckState
from .run_state import RunState
from .view_state import ViewState
from .workspace import Workspace

_PICTURES = (".svg", ".png", ".pdf", ".dot")


class FileActions:
    def __init__(
        self, workspace: Workspace, view: ViewState, run: RunState, checks: CheckState
    ) -> None:
        self._workspace, self._view, self._run, self._checks = workspace, view, run, checks
        self.mode: str | None = None  # "Open" or "Save", while that bar is out
        self.path = ""
        self.suggestions = 0  # counts the paths that the user did not type
        self.confirming: Path | None = None  # the file that saving again would replace

    def toggle(self, mode: str) -> None:
        self.mode = None if mode == self.mode else mode
        stem = Path(self._workspace.document.name).stem or "model"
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
            self._workspace.open(self.path.strip())
            self.mode = None
        else:
            self._save(as_path(self.path.strip()))

    def open_upload(self, filename: str, data: bytes) -> None:
        self._workspace.open(load_named(data, filename), filename)
        self.mode = None

    def open_example(self, name: str | None) -> None:
        """One of `wb.examples`, or with None an empty graph."""
        self._workspace.open(name and getattr(examples, name)(), name or "")
        self.mode = None
        if name is None:
            self._view.tab = "Build"

    def picture(self) -> Picture:
        """What is in view, with its captions and colours."""
        sides = []
        for pane in self._view.panes():
            colours = self._run.colouring(pane.scene) or Colouring()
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
            self._workspace.say(f"{quote(existing[0])} exists. Press Replace to write over it.")
            return
        remarks = self._write(path, extension)
        self.mode = self.confirming = None
        self._workspace.say(" ".join([f"Saved {quote(path)}.", *remarks]))

    def _write(self, path: Path, extension: str) -> list[str]:
        if extension in _PICTURES:
            self.picture().save(path)
            return []
        if extension == ".html":
            diff = self._workspace.document.diff
            report = report_html(self._checks.history() if diff is None else diff)
            write_atomically(path, report.encode())
            return []
        if extension == ".py":
            code = self._workspace.graph.to_code(weights=_weights_path(path))
            write_atomically(path, code.encode())
            return []
        with warnings.catch_warnings(record=True, action="always") as caught:
            self._workspace.graph_with_outputs().save(path)
        remarks = [str(w.message) for w in caught or () if w.category is UserWarning]
        if self._checks.fault is not None:
            remarks.append("Take care: its outputs differ from the original's.")
        return remarks


def _weights_path(code_path: Path) -> Path:
    return code_path.with_suffix(".weights.npz")
