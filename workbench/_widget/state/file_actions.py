"""Opening and saving files. Paths are the kernel's, as in a cell."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from pathlib import Path

from ... import examples
from ...engine.checks.diff import diff
from ...engine.codegen.code import save_code, weights_beside
from ...engine.files.atomic import as_path, write_atomically
from ...engine.files.formats import format_of_name
from ...engine.files.loading import load_named
from ...engine.support.errors import WorkbenchError, quote
from ...renderers.colouring import Colouring
from ...renderers.painting import Paint
from ...renderers.picture import Picture
from ...renderers.report import report_html
from ...renderers.scene import Scene
from .check_state import CheckState
from .view_state import ViewState
from .workspace import Workspace

_PICTURES = (".svg", ".png", ".pdf", ".dot")


class FileActions:
    def __init__(
        self,
        workspace: Workspace,
        view: ViewState,
        colouring: Callable[[Scene], Colouring | None],
        checks: CheckState,
    ) -> None:
        self._workspace, self._view, self._checks = workspace, view, checks
        self._colouring = colouring
        self.mode: str | None = None  # "Open" or "Save", while that bar is out
        self.path = ""
        self.suggestions = 0  # counts the paths that the user did not type
        self.confirming: Path | None = None  # the file that is in the way of a save

    def toggle(self, mode: str) -> None:
        self.mode = None if mode == self.mode else mode
        self.confirming = None
        stem = Path(self._workspace.document.name.rpartition(" → ")[2]).stem or "model"
        self._suggest(f"{stem}.onnx" if mode == "Save" else "")

    def type_path(self, path: str) -> None:
        if path != self.path:
            self.path, self.confirming = path, None

    def choose_kind(self, extension: str) -> None:
        stem = self.path.strip().removesuffix(Path(self.path.strip()).suffix)
        self._suggest((stem or "model") + extension)

    def confirm(self) -> None:
        if self.mode is None:
            return  # the second half of a double click
        if not self.path.strip():
            raise WorkbenchError("Type the file's path first.")
        if self.mode == "Open":
            self._workspace.open(self.path.strip())
            self.mode = None
        else:
            self._save(replacing=False)

    def replace(self) -> None:
        """Another button than Save, so that a double click cannot answer its own question."""
        if self.confirming is not None:
            self._save(replacing=True)

    def keep(self) -> None:
        self.confirming = None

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
            colours = self._colouring(pane.scene) or Colouring()
            sides.append((pane.scene, Paint(colours, caption=pane.title.lower())))
        return Picture(sides)

    def _suggest(self, path: str) -> None:
        self.type_path(path)
        self.suggestions += 1

    def _save(self, replacing: bool) -> None:
        path = as_path(self.path.strip())
        extension = path.suffix.lower()
        if extension not in (*_PICTURES, ".py", ".html") and not format_of_name(path.name):
            raise WorkbenchError(
                f"The extension of {quote(path.name)} says what to save: .onnx for the model, "
                f"{', '.join(_PICTURES)} for the picture, .py for the code, or .html for a report."
            )
        written = [path, weights_beside(path)] if extension == ".py" else [path]
        self.confirming = None if replacing else next(filter(Path.exists, written), None)
        if self.confirming is None:
            remarks = self._write(path, extension)
            self.mode = None
            self._workspace.say(" ".join([f"Saved {quote(path)}.", *remarks]))

    def _write(self, path: Path, extension: str) -> list[str]:
        if extension in _PICTURES:
            self.picture().save(path)
            return []
        if extension == ".html":
            write_atomically(path, self._report().encode())
            return []
        if extension == ".py":
            save_code(self._workspace.graph, path)
            return self._checks.cautions()
        with warnings.catch_warnings(record=True, action="always") as caught:
            self._workspace.graph_with_outputs().save(path)
        remarks = [str(w.message) for w in caught or () if w.category is UserWarning]
        return remarks + self._checks.cautions()

    def _report(self) -> str:
        """It says what its verdict leaves out."""
        document, checks = self._workspace.document, self._checks
        remarks = [
            f"{'The two models' if old.diff is not None else 'Before an edit'}: {verdict}"
            for old in document.earlier
            if not (verdict := checks.wait_for(old))
        ]
        if document.diff is not None:
            return report_html(document.diff, [str(checks.wait_for(document))])
        if document.opened is not None and not document.rewrites:
            edited = "The graph was edited by hand, so its outputs were not compared."
            return report_html(diff(document.opened, document.graph), [*remarks, edited])
        if document.opened is not None or document.earlier:
            since = "the last edit by hand" if document.opened else "the second of the two models"
            remarks.append(f"What follows covers only the rewrites that start from {since}.")
        return report_html(checks.history(), remarks)
