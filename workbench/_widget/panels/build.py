"""The Build tab: the palette of ops, or the form of what is being added or edited."""

from __future__ import annotations

import re
from functools import partial

from ..state.drafts import Draft, OpDraft
from ..state.session import Session
from .controls import Controls, Form
from .html import div, note, row, scrolling, span

# How most of ONNX's summaries start, which would be all that a row has room for.
_PREAMBLE = re.compile(r"^(Performs|Calculates|Computes|Returns)( the| a)?( element-wise binary)? ")


class Build:
    def __init__(self, session: Session, controls: Controls) -> None:
        self._session, self._controls = session, controls
        self._building = building = session.building
        self._draft: Draft | None = None
        self._search = controls.text(
            building.search, building.start_best_match, placeholder="Find an op"
        )
        self._palette = controls.sheet("wb-fill wb-palette", {"start": building.start})
        sources = controls.box(
            "wb-buttons wb-even",
            controls.button("Input", partial(building.start, "input"), icon="plus"),
            controls.button("Weight", partial(building.start, "weight"), icon="plus"),
        )
        self._choosing = controls.box("wb-tab", sources, self._search, self._palette)
        self._title, self._preview = controls.sheet("", {}), controls.sheet("wb-preview", {})
        self._form = Form(controls, building.fill)
        self._finish = controls.button("Add", building.finish, "wb-primary")
        ends = controls.box(
            "wb-buttons wb-even", self._finish, controls.button("Cancel", building.stop)
        )
        fields = controls.box("wb-fields", self._form.widget)
        self._filling = controls.box("wb-tab", self._title, fields, self._preview, ends)
        self.widget = controls.box("wb-build", self._choosing, self._filling)

    def draw(self) -> None:
        draft, controls = self._building.draft, self._controls
        if draft is None:
            if self._draft is not None:  # the search has served its purpose
                self._building.search("")
                controls.write(self._search, value="")
            self._palette.html = self._palette_html()
        else:
            self._draw_form(draft)
        self._draft = draft
        controls.show(self._choosing, draft is None)
        controls.show(self._filling, draft is not None)

    def _palette_html(self) -> str:
        rows = []
        for form in self._building.palette():
            summary = " ".join(form.doc[:240].split()).partition(". ")[0]
            summary = _PREAMBLE.sub("", summary.removeprefix(f"{form.name} "))
            content = span(form.name, "wb-strong") + span(summary, "wb-grow wb-cut wb-muted", 240)
            rows.append(row(content, ["start", form.name], title=summary))
        return scrolling("", self._building.query, *rows or [note("No such op.")])

    def _draw_form(self, draft: Draft) -> None:
        hint = "Pick the inputs here, or click the picture." * isinstance(draft, OpDraft)
        self._title.html = div("wb-title", span(draft.title, "wb-strong"), span(hint, "wb-muted"))
        self._form.show(draft, draft.fields(self._session.graph))
        outputs, mistake = self._building.preview()
        types = (note(f"→ {value.type}", "wb-code wb-same") for value in outputs[:4])
        self._preview.html = note(mistake, "wb-mistake") if mistake else "".join(types)
        self._controls.write(self._finish, description=draft.verb, disabled=bool(mistake))
