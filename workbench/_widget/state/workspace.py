"""The open document, undo, the place in its timeline, and the message on the last action."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ...engine.editing.step import Step
from ...engine.ir.graph import Graph
from ...engine.support.errors import WorkbenchError
from ...engine.support.progress import Cancelled
from .background import error_text
from .document import Document, Openable, open_document

UNDO_LEVELS = 200


class Message(NamedTuple):
    text: str
    is_error: bool = False


class Workspace:
    """An action that fails changes no document."""

    def __init__(self, source: Openable) -> None:
        self.document = open_document(source)
        self.past: list[Document] = []
        self.future: list[Document] = []
        self.position = self.end  # 0 is the start, 1 the first step, and `end` the result
        self.playing = False
        self.message: Message | None = None
        self.on_document: list[Callable[[Document], None]] = []  # given the one that was replaced
        self.on_move: list[Callable[[], None]] = []  # along the timeline

    @property
    def graph(self) -> Graph:
        """The latest graph. Edits, passes and runs act on it, wherever the timeline stands."""
        return self.document.graph

    @property
    def end(self) -> int:
        return len(self.document.steps) + 1

    @property
    def step(self) -> Step | None:
        return self.document.steps[self.position - 1] if 0 < self.position < self.end else None

    def graph_with_outputs(self) -> Graph:
        """For passes and files, to which a graph with no outputs is all dead code."""
        if not self.graph.outputs:
            raise WorkbenchError("The graph has no output yet. Select a node and mark it as one.")
        return self.graph

    def attempt(self, action: Callable[[], object], by_user: bool = True) -> bool:
        """Do an action for the mouse: if it fails, the reason becomes the message.

        An error stays up until the user's next action.
        """
        if by_user and self.message is not None and self.message.is_error:
            self.message = None
        try:
            action()
        except Cancelled:
            self.say("Cancelled.")
        except Exception as error:
            self.message = Message(error_text(error), is_error=True)
        else:
            return True
        self.playing = False
        return False

    def say(self, text: str | None) -> None:
        self.message = Message(text) if text else None

    def open(self, source: Openable, name: str = "") -> None:
        self.commit(open_document(source, name))

    def commit(self, document: Document) -> None:
        self.past = [*self.past, self.document][-UNDO_LEVELS:]
        self.future = []
        self._show(document)

    def undo(self) -> None:
        if self.past:
            self.future.append(self.document)
            self._show(self.past.pop())

    def redo(self) -> None:
        if self.future:
            self.past.append(self.document)
            self._show(self.future.pop())

    def _show(self, document: Document) -> None:
        replaced, self.document = self.document, document
        self.position, self.playing, self.message = self.end, False, None
        for listener in self.on_document:
            listener(replaced)

    def go_to(self, position: int) -> None:
        position = min(max(position, 0), self.end) if self.document.steps else self.end
        self.playing = False
        if position != self.position:
            self.position, self.message = position, None
            for listener in self.on_move:
                listener()

    def move(self, by: int) -> None:
        self.go_to(self.position + by)

    def toggle_play(self) -> None:
        if not self.playing:
            self.go_to(1 if self.position == self.end else self.position + 1)
            self.playing = self.position < self.end
        else:
            self.playing = False

    def play_on(self) -> None:
        if self.playing:
            self.move(1)
            self.playing = self.position < self.end
