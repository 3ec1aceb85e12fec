"""The picture: the viewer, fed with what the outlook says."""

from __future__ import annotations

from functools import partial
from typing import Any

from ...engine.support.errors import WorkbenchError
from ...engine.support.progress import Cancelled
from ...renderers.svg import scene_svg
from ..runner import Action
from ..state.session import Session
from ..state.view_state import Pane
from .controls import Controls

_MATCHES_MARKED = 5000
_EMPTY = "Nothing here yet. Add an input under Build, or press Open for a model or an example."


class Canvas:
    def __init__(self, session: Session, controls: Controls, painted: Action) -> None:
        self._session, self._controls = session, controls
        self._drawn: dict[int, dict[str, Any]] = {}  # by pane
        outlook = session.outlook
        self.widget = controls.viewer(
            {
                "painted": painted,
                "pick": session.pick,
                "open": lambda pane, part: outlook.open(outlook.find(pane, part)),
                "deselect": partial(outlook.select, None),
                "leave": outlook.leave,
                "step": session.move,
                "undo": session.undo,
                "redo": session.redo,
                "delete": lambda: session.building.delete(),
            }
        )

    def still_picture(self) -> tuple[str, str]:
        """All that is in view as one SVG; or else no SVG, and the note on why there is none."""
        panes = list(self._drawn.values())
        if len(panes) > 1 and all(pane["svg"] for pane in panes):
            return self._session.filing.picture().svg, ""
        return panes[-1]["svg"], panes[-1]["note"]

    def draw(self) -> None:
        outlook = self._session.outlook
        panes = outlook.panes()
        self._drawn = {pane.key: self._drawn.get(pane.key) or _content(pane) for pane in panes}
        aim = self.widget.aim
        if aim.get("serial") != outlook.aim.serial:
            ids = [pane.parts(outlook.aim.item) or self._change(pane) for pane in panes]
            aim = {"serial": outlook.aim.serial, "how": outlook.aim.how, "ids": ids}
        marks = [self._marks(pane) for pane in panes]
        self._controls.write(self.widget, panes=list(self._drawn.values()), marks=marks, aim=aim)

    def _change(self, pane: Pane) -> list[str]:
        """The cards that a step touched; in a pane where there are none, those next to them."""
        outlook = self._session.outlook
        if outlook.aim.how != "centre" or len(outlook.panes()) < 2:
            return []
        if marked := [card.id for card in pane.scene.cards.values() if card.mark]:
            return marked
        cards = (card for other in outlook.panes() for card in other.scene.cards.values())
        read = (v for card in cards if card.mark for n in card.nodes[:1] for v in n.reads)
        return [part for value in read if not value.is_constant for part in pane.parts(value)]

    def _marks(self, pane: Pane) -> dict[str, Any]:
        outlook, scene = self._session.outlook, pane.scene
        selected = pane.parts(outlook.selection)
        selected += [edge.id for edge in scene.edges.values() if edge.value is outlook.selection]
        matches = outlook.matches[:_MATCHES_MARKED] if outlook.query else ()
        marks = {
            "selected": selected,
            "matches": sorted({card for item in matches if (card := scene.card_of(item))}),
            "repaints": outlook.repaints,
        }
        if self._session.has_run:
            running = self._session.running
            colours = running.colouring(scene)
            marks["fills"] = dict(colours.fills) if colours else {}
            marks["dim"] = running.unreached(scene)
        return marks


def _content(pane: Pane) -> dict[str, Any]:
    svg, note = "", "" if pane.scene.cards else _EMPTY * (not pane.title)
    try:
        svg = scene_svg(pane.scene) if pane.scene.cards else ""
    except (WorkbenchError, Cancelled) as error:
        ops = pane.scene.graph.ops
        listed = ", ".join(ops[:200]) + ", …" * (len(ops) > 200)
        note = f"{str(error) or 'The layout was cancelled.'}\n\nThe ops: {listed}"
    return {"key": pane.key, "title": pane.title, "svg": svg, "note": note}
