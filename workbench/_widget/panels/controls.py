"""Makes one workbench's ipywidgets, wires them to the action queue, and closes them all."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import ipywidgets

from ...engine.support.errors import printable
from ..action_queue import Action
from ..front.widgets import Actions, Sheet, Viewer
from ..state.fields import Field

Widget = Any  # ipywidgets has no type annotations

# ipywidgets hands every label to MathJax, which takes these two for the start of a formula.
_NO_FORMULAS = str.maketrans({"$": "\N{FULLWIDTH DOLLAR SIGN}", "\\": "\\\N{WORD JOINER}"})
_TOOLTIP = "tooltip" if hasattr(ipywidgets.Text, "tooltip") else "description_tooltip"  # before 8


class Controls:
    """Every callback given here runs as an action: in turn, off the kernel's thread."""

    def __init__(self, submit: Callable[[Action], None]) -> None:
        self._submit = submit
        self._made: dict[int, Widget] = {}
        self._writing = threading.local()
        # A layout and a style are widgets too. All looks come from CSS, so one of each will do.
        self._layout = self._keep(ipywidgets.Layout())
        self._styles: dict[type, Widget] = {}

    def make(self, kind: Any, classes: str = "", **traits: Any) -> Widget:
        if hasattr(kind, "style"):
            style = kind.style.klass
            if style not in self._styles:
                self._styles[style] = self._keep(style())
            traits["style"] = self._styles[style]
        return self._keep(kind(layout=self._layout, _dom_classes=classes.split(), **traits))

    def box(self, classes: str, *children: Widget) -> Widget:
        return self.make(ipywidgets.Box, classes, children=children)

    def button(self, text: str, action: Action, classes: str = "", **traits: Any) -> Widget:
        button = self.make(ipywidgets.Button, classes, description=text, **traits)
        button.on_click(lambda _: self._submit(action))
        return button

    def input(
        self, kind: Any, changed: Callable[[Any], object], classes: str = "", **traits: Any
    ) -> Widget:
        """A widget with a value. `changed` hears of the user's changes, not of `write`'s."""

        def observe(change: Any) -> None:
            if not getattr(self._writing, "now", False):
                self._submit(partial(changed, change["new"]))

        widget = self.make(kind, classes, **traits)
        widget.observe(observe, "value")
        return widget

    def text(self, changed: Callable[[str], object], entered: Action, **traits: Any) -> Widget:
        """A line of text that also reports the Enter key."""
        widget = self.input(ipywidgets.Text, changed, **traits)
        widget.on_msg(lambda _widget, _content, _buffers: self._submit(entered))
        return widget

    def sheet(self, classes: str, actions: Actions, at_once: Actions | None = None) -> Widget:
        """Those `at_once` do not wait their turn, and must change nothing."""
        # MathJax would read the `$` in a name as the start of a formula.
        classes += " mathjax_ignore tex2jax_ignore"
        return self.make(Sheet, classes, actions={**self._queued(actions), **(at_once or {})})

    def viewer(self, actions: Actions, at_once: Actions) -> Widget:
        return self.make(Viewer, "wb-canvas", actions={**self._queued(actions), **at_once})

    def write(self, widget: Widget, **traits: Any) -> None:
        self._writing.now = True
        try:
            with widget.hold_sync():
                for name, value in traits.items():
                    setattr(widget, name, value)
        finally:
            self._writing.now = False

    def flag(self, widget: Widget, name: str, on: object) -> None:
        (widget.add_class if on else widget.remove_class)(name)

    def show(self, widget: Widget, shown: object) -> None:
        self.flag(widget, "wb-hidden", not shown)

    def discard(self, widgets: Iterable[Widget]) -> None:
        for widget in list(widgets):
            self._made.pop(id(widget)).close()

    def close(self) -> None:
        self.discard(reversed(self._made.values()))

    def _keep(self, widget: Widget) -> Widget:
        self._made[id(widget)] = widget
        return widget

    def _queued(self, actions: Actions) -> Actions:
        def queue(action: Callable[..., object], *arguments: object) -> None:
            self._submit(partial(action, *arguments))

        return {name: partial(queue, action) for name, action in actions.items()}


class FieldList:
    """A text box or a drop-down list for each field. Enter in a text box submits the form."""

    def __init__(
        self, controls: Controls, changed: Callable[[str, Any], object], submit: Action
    ) -> None:
        self._controls = controls
        self._changed, self._submit = changed, submit
        self._subject: object = None
        self._widgets: dict[str, Widget] = {}
        self.widget = controls.box("wb-form")

    def show(self, subject: object, lines: Sequence[Field | Sheet]) -> None:
        """Text is written only for a new `subject`: later, the user may have typed ahead of it.

        A sheet among the fields is only placed, and stays its maker's.
        """
        old, self._widgets = self._widgets, {}
        for field in (line for line in lines if isinstance(line, Field)):
            kept = old.pop(field.key, None) if subject == self._subject else None
            widget = self._widgets[field.key] = kept or self._make(field)
            if field.choices is not None:
                if widget.options != field.choices:
                    self._controls.write(widget, options=field.choices)
                self._controls.write(widget, value=field.value)
            else:
                widget.placeholder = field.example
            self._controls.flag(widget, "wb-active", field.active)
            self._controls.flag(widget, "wb-member", field.is_member)
        self._subject = subject
        self.widget.children = [self._widgets[x.key] if isinstance(x, Field) else x for x in lines]
        self._controls.discard(old.values())

    def _make(self, field: Field) -> Widget:
        changed = partial(self._changed, field.key)
        traits = {
            "description": printable(field.label, 60).translate(_NO_FORMULAS),
            _TOOLTIP: printable(field.about, 600) or None,
            "value": field.value,
        }
        if field.choices is None:
            return self._controls.text(changed, self._submit, **traits)
        return self._controls.input(ipywidgets.Dropdown, changed, options=field.choices, **traits)
