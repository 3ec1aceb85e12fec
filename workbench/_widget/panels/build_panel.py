"""The Build tab: the palette of ops, or the form of what is being added or edited."""

from __future__ import annotations

import re
from functools import partial

from ..state.build_state import BuildState
from ..state.dialogs import Dialog
from ..state.op_dialog import OpDialog
from ..state.workspace import Workspace
from .controls import Controls, FieldList
from .html import button, note, row, scrolling, span, title_line

# How most of ONNX's summaries start, which would be all that a row has room for.
_PREAMBLE = re.compile(r"^(Performs|Calculates|Computes|Returns)( the| a)?( element-wise binary)? ")


class BuildPanel:
    def __init__(self, workspace: Workspace, build: BuildState, controls: Controls) -> None:
        self._workspace, self._build, self._controls = workspace, build, controls
        self._dialog: Dialog | None = None
        self._search = controls.text(build.search, build.start_best_match, placeholder="Find an op")
        self._palette = controls.sheet("wb-fill wb-palette", {"start": build.start})
        sources = controls.box(
            "wb-buttons wb-even",
            controls.button("Input", partial(build.start, "input"), icon="plus"),
            controls.button("Weight", partial(build.start, "weight"), icon="plus"),
        )
        self._choosing = controls.box("wb-tab", sources, self._search, self._palette)
        self._title = controls.sheet("", {"weights": build.make_weights})
        self._preview = controls.sheet("wb-preview", {})
        self._form = FieldList(controls, build.fill, build.finish)
        self._finish = controls.button("Add", build.finish, "wb-primary")
        cancel = controls.button("Cancel", build.stop)
        ends = controls.box("wb-buttons wb-even", self._finish, cancel)
        fields = controls.box("wb-fields", self._form.widget)
        self._filling = controls.box("wb-tab", self._title, fields, self._preview, ends)
        self.widget = controls.box("wb-build", self._choosing, self._filling)

    def draw(self) -> None:
        dialog, controls = self._build.dialog, self._controls
        if dialog is None:
            if self._dialog is not None:  # the search has served its purpose
                self._build.search("")
                controls.write(self._search, value="")
            self._palette.html = self._palette_html()
        else:
            self._draw_form(dialog)
        self._dialog = dialog
        controls.show(self._choosing, dialog is None)
        controls.show(self._filling, dialog is not None)

    def _palette_html(self) -> str:
        rows = []
        for form in self._build.palette():
            summary = " ".join(form.doc[:240].split()).partition(". ")[0]
            summary = _PREAMBLE.sub("", summary.removeprefix(f"{form.name} "))
            content = span(form.name, "wb-strong") + span(summary, "wb-grow wb-cut wb-muted", 240)
            rows.append(row(content, ["start", form.name], title=summary))
        return scrolling("", self._build.query, *rows or [note("No such op.")])

    def _draw_form(self, dialog: Dialog) -> None:
        graph = self._workspace.graph
        hint = "Pick the inputs here, or click the picture." * isinstance(dialog, OpDialog)
        offer = button("Make its weights", ["weights"], "New ones, in shapes and ranges that fit")
        has_offer = isinstance(dialog, OpDialog) and bool(dialog.missing_weights(graph))
        self._title.html = title_line(dialog.title, hint) + offer * has_offer
        self._form.show(dialog, dialog.fields(graph))
        outputs, mistake = self._build.preview()
        lines = [note(f"→ {value.type}", "wb-code wb-same") for value in outputs[:4]]
        if caution := dialog.caution(graph):
            lines.append(note(caution, "wb-unchecked"))
        self._preview.html = note(mistake, "wb-mistake") if mistake else "".join(lines)
        verb = "Apply" if dialog.edited else "Add"
        self._controls.write(self._finish, description=verb, disabled=bool(mistake))
