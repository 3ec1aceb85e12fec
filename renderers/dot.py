"""Scenes as DOT that any Graphviz draws, for people who want to take a picture further."""

from __future__ import annotations

import html
import re

import graphviz

from .cards import Box, Card, Edge, Panel, Row
from .markup import AMBER, GREEN, GREY, RED
from .painting import Paint
from .placement import nest
from .sides import Sides
from .theme import FAMILY_COLOURS, MATCH

_GRAPHVIZ_ESCAPE = re.compile(r"(?<=\\)(?=[EGHLNT])")
_MARKS = {"added": ("+ ", GREEN), "removed": ("− ", RED), "changed": ("~ ", AMBER)}


def to_dot(sides: Sides) -> str:
    """One scene, or several in a cluster each."""
    font = {"fontname": "Helvetica", "fontsize": "10"}
    rankdir = "TB" if sides[0][0].view.direction == "down" else "LR"
    dot = graphviz.Digraph(
        graph_attr={**font, "rankdir": rankdir, "ranksep": "0.3", "labeljust": "l"},
        node_attr={**font, "shape": "plain"},
        edge_attr={**font, "color": GREY, "fontcolor": GREY, "arrowsize": "0.6"},
    )
    for number, (scene, extras) in enumerate(sides):
        if len(sides) == 1:
            _Writer("", extras).panel(dot, scene.panel)
        else:
            side = _cluster(f"side{number}", extras.caption)
            _Writer(f"s{number}", extras).panel(side, scene.panel)
            dot.subgraph(side)
    if key := [line for scene, _ in sides for line in scene.key]:
        dot.graph_attr["label"] = f"<{'<BR/>'.join(map(_text, dict.fromkeys(key)))}>"
    return str(dot.source)


class _Writer:
    def __init__(self, prefix: str, extras: Paint) -> None:
        self.prefix, self.extras = prefix, extras

    def panel(self, dot: graphviz.Digraph, panel: Panel) -> None:
        clusters = {box: self._box(box) for box in panel.boxes}
        for card in panel.cards:
            self._card(clusters[card.box] if card.box else dot, card)
        nest(dot, clusters)
        for edge in panel.edges:
            self._edge(dot, edge)

    def _box(self, box: Box) -> graphviz.Digraph:
        picked = [box.picker.label] if box.picker else []
        return _cluster(self.prefix + box.id, " · ".join([box.title, *picked, *box.notes]))

    def _card(self, dot: graphviz.Digraph, card: Card) -> None:
        name = self.prefix + card.id
        holder = _cluster(name, "") if card.bodies else dot
        holder.node(name, self._label(card))
        for body in card.bodies:
            assert body.frame
            frame = self._box(body.frame)
            self.panel(frame, body)
            holder.subgraph(frame)
            for first in body.cards[:1]:  # puts the body under its node
                holder.edge(name, self.prefix + first.id, style="invis")
        if card.bodies:
            dot.subgraph(holder)

    def _edge(self, dot: graphviz.Digraph, edge: Edge) -> None:
        ends = {"taillabel": edge.tail, "headlabel": edge.head}
        attributes = {key: f"<{_text(text)}>" for key, text in ends.items() if text}
        if edge.style == "capture":
            attributes["style"] = "dashed"
        dot.edge(self.prefix + edge.source, self.prefix + edge.target, **attributes)

    def _label(self, card: Card) -> str:
        sign, border = _MARKS.get(card.mark, ("", RED if card.has_problem else "#c9ced6"))
        border = MATCH.light if card.id in self.extras.matches else border
        title = f"<B>{_text(sign + card.title)}</B>" + f" {_text(card.subtitle)}".rstrip()
        colouring = self.extras.colouring
        if colour := colouring.fills.get(card.id, FAMILY_COLOURS.get(card.family)):
            head = f'<TD COLSPAN="2" BGCOLOR="{colour}"><FONT COLOR="white">{title}</FONT></TD>'
        else:
            head = f'<TD COLSPAN="2">{title}</TD>'
        note = [Row(colouring.notes[card.id])] if card.id in colouring.notes else []
        rows = "".join(map(_row, (*card.rows, *note, *card.results)))
        frame = f'CELLBORDER="0" CELLSPACING="0" CELLPADDING="3" COLOR="{border}"'
        return f"<<TABLE {frame}><TR>{head}</TR>{rows}</TABLE>>"


def _cluster(name: str, title: str) -> graphviz.Digraph:
    label = f"<{_text(title)}>" if title else ""
    looks = {"label": label, "style": "rounded", "color": GREY, "fontcolor": GREY}
    return graphviz.Digraph(f"cluster_{name}", graph_attr=looks)


def _row(row: Row) -> str:
    label = f'<FONT COLOR="{RED if row.is_problem else GREY}">{_text(row.label or row.text)}</FONT>'
    if row.label and row.text:
        return f'<TR><TD ALIGN="LEFT">{label}</TD><TD ALIGN="RIGHT">{_text(row.text)}</TD></TR>'
    return f'<TR><TD COLSPAN="2">{label}</TD></TR>'


def _text(text: str) -> str:
    """For an HTML-like label, where `\\N` is expanded and an empty element is an error.

    pygraphviz takes whatever follows `charset=` anywhere in a file for its encoding.
    """
    inert = _GRAPHVIZ_ESCAPE.sub("\N{ZERO WIDTH SPACE}", text or " ")
    return html.escape(inert).replace("=", "&#61;")
