"""The picture: the viewer, fed with what the view state says."""

from __future__ import annotations

from functools import partial
from typing import Any

from ...engine.support.errors import WorkbenchError, listed
from ...engine.support.progress import Cancelled
from ...renderers.svg import scene_svg
from ..front.widgets import Actions
from ..state.session import Session
from ..state.view_state import Pane
from .controls import Controls

_MATCHES_MARKED = 5000
_EMPTY = "Nothing here yet. Add an input under Build, or press Open for a model or an example."


class Canvas:
    def __init__(self, session: Session, controls: Controls, signals: Actions) -> None:
        """`signals` are what the viewer says by itself: "painted", and "ring" after an alarm."""
        self._session, self._controls = session, controls
        self._drawn: dict[int, dict[str, Any]] = {}  # by pane
        view = session.view
        self.widget = controls.viewer(
            {
                "pick": session.pick,
                "open": lambda pane, part: view.open(view.find(pane, part)),
                "turn_picker": view.turn_picker,
                "deselect": partial(view.select, None),
                "leave": view.leave,
                "step": session.workspace.move,
                "undo": session.workspace.undo,
                "redo": session.workspace.redo,
                "delete": session.build.delete,
            },
            signals,
        )

    def set_alarm(self, seconds: float) -> None:
        self.widget.alarm = {"seconds": seconds, "serial": self.widget.alarm.get("serial", 0) + 1}

    def static_picture(self) -> tuple[str, str]:
        """All that is in view as one SVG; or else no SVG, and the note on why there is none."""
        panes = list(self._drawn.values())
        if len(panes) > 1 and all(pane["svg"] for pane in panes):
            return self._session.files.picture().svg, ""
        return panes[-1]["svg"], panes[-1]["note"]

    def draw(self) -> None:
        view = self._session.view
        panes = view.panes()
        self._drawn = {pane.key: self._drawn.get(pane.key) or _content(pane) for pane in panes}
        aim = self.widget.aim
        if aim.get("serial") != view.aim.serial:
            ids = [view.parts_at(pane, view.aim.item) or self._change(pane) for pane in panes]
            aim = {"serial": view.aim.serial, "how": view.aim.how, "ids": ids}
        marks = [self._marks(pane) for pane in panes]
        self._controls.write(self.widget, panes=list(self._drawn.values()), marks=marks, aim=aim)

    def _change(self, pane: Pane) -> list[str]:
        """The cards that a step touched; in a pane where there are none, those next to them."""
        view = self._session.view
        if view.aim.how != "centre" or len(view.panes()) < 2:
            return []
        if marked := [card.id for card in pane.scene.cards.values() if card.mark]:
            return marked
        cards = (card for other in view.panes() for card in other.scene.cards.values())
        read = (v for card in cards if card.mark for n in card.nodes[:1] for v in n.reads)
        return [part for value in read if not value.is_constant for part in pane.parts(value)]

    def _marks(self, pane: Pane) -> dict[str, Any]:
        view, run, scene = self._session.view, self._session.run, pane.scene
        selected = pane.parts(view.selection)
        selected += [edge.id for edge in scene.edges.values() if edge.value is view.selection]
        matches = view.matches[:_MATCHES_MARKED] if view.query else ()
        colours = self._session.colouring(scene)
        return {
            "selected": selected,
            "matches": sorted({card for item in matches if (card := scene.card_of(item))}),
            "repaints": view.repaints,
            "fills": dict(colours.fills) if colours else {},
            "dim": run.unreached(scene),
        }


def _content(pane: Pane) -> dict[str, Any]:
    svg, note = "", "" if pane.scene.cards else _EMPTY * (not pane.title)
    try:
        svg = scene_svg(pane.scene) if pane.scene.cards else ""
    except (WorkbenchError, Cancelled) as error:
        ops = listed(pane.scene.graph.ops, 200)
        note = f"{str(error) or 'The layout was cancelled.'}\n\nThe ops: {ops}"
    return {"key": pane.key, "title": pane.title, "svg": svg, "note": note}
