"""The Adapt tab: another opset, a free batch, another order, and a model joined on."""

from __future__ import annotations

from collections.abc import Callable

from ..state.surgery_state import SurgeryState
from .controls import Controls, Widget
from .html import note


class AdaptPanel:
    def __init__(self, surgery: SurgeryState, controls: Controls) -> None:
        self._controls = controls
        hint = controls.sheet("wb-results", {})
        hint.html = note(
            "To cut the model, select a node or a scope, and press Cut here or Start here."
        )
        self.widget = controls.box(
            "wb-tab wb-precision",
            *self._form("Move to this opset", surgery.set_opset, {"Opset": "13 or later"}),
            *self._form("Free the batch", surgery.free_batch, {"Batch name": "N"}),
            *self._form(
                "Reorder", surgery.reorder, {"First inputs": "b, a", "First outputs": "z, y"}
            ),
            *self._form(
                "Join it on",
                surgery.join,
                {"Next model": "path or variable", "Links": "output=input"},
            ),
            hint,
        )

    def _form(
        self, title: str, action: Callable[..., None], fields: dict[str, str]
    ) -> list[Widget]:
        controls = self._controls

        def submit() -> None:
            action(*(text.value for text in texts))

        texts = [
            controls.text(lambda _: None, submit, description=label, placeholder=example)
            for label, example in fields.items()
        ]
        return [
            controls.box("wb-form", *texts),
            controls.box("wb-buttons wb-even", controls.button(title, submit)),
        ]

    def draw(self) -> None:
        """Nothing in it depends on the graph."""
