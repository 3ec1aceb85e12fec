"""One workbench's state: the open graph, undo, the place in the timeline, and the selection."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from ...engine.editing.step import Step
from ...engine.ir.graph import Graph, Node, Value
from ...engine.support.errors import WorkbenchError, quote, suggest
from ...engine.support.progress import Cancelled
from .background import Background, error_text
from .document import Document, Openable, open_document
from .view_state import ViewState

if TYPE_CHECKING:
    from .building import Building
    from .checking import Checking
    from .file_actions import FileActions
    from .rewriting import Rewriting
    from .running import Running

UNDO_LEVELS = 200


class Message(NamedTuple):
    text: str
    is_error: bool = False


class Session:
    """Actions are its methods and those of its parts. One that fails changes no document."""

    def __init__(self, source: Openable = None, variables: Mapping[str, Any] | None = None) -> None:
        self.variables = {} if variables is None else variables  # the notebook's, for forms to name
        self.document = open_document(source)
        self.past: list[Document] = []
        self.future: list[Document] = []
        self.position = self.end  # 0 is the start, 1 the first step, and `end` the result
        self.playing = False
        self.tab: str | None = "Passes" if self.graph.nodes else "Build"
        self.message: Message | None = None
        self.chores = Background()
        self.outlook = ViewState(self)

    # The first picture needs none of these parts, so each is imported when it is first used.

    @cached_property
    def building(self) -> Building:
        from .building import Building

        return Building(self)

    @cached_property
    def rewriting(self) -> Rewriting:
        from .rewriting import Rewriting

        return Rewriting(self)

    @cached_property
    def running(self) -> Running:
        from .running import Running

        return Running(self)

    @cached_property
    def checking(self) -> Checking:
        from .checking import Checking

        return Checking(self)

    @cached_property
    def filing(self) -> FileActions:
        from .file_actions import FileActions

        return FileActions(self)

    @property
    def has_run(self) -> bool:
        """Whether `running` has been used, and may have something to show."""
        return "running" in vars(self)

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

    def attempt(self, action: Callable[[], object]) -> bool:
        """Do an action for the mouse: if it fails, the reason becomes the message."""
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
        is_other = document.original is not self.document.original
        self.document = document
        self.position, self.playing, self.message = self.end, False, None
        if is_other:
            self.outlook.reset()
        self.outlook.follow_graph()

    def go_to(self, position: int) -> None:
        position = min(max(position, 0), self.end) if self.document.steps else self.end
        self.playing = False
        if position != self.position:
            self.position, self.message = position, None
            self.outlook.follow_timeline()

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

    def choose_tab(self, tab: str) -> None:
        """Choosing the open one closes the panel, to give the picture its room."""
        self.tab = None if tab == self.tab else tab

    def pick(self, pane: int, part: str) -> None:
        """A click on the picture. It fills the Build form's input if that is waiting for one."""
        found = self.outlook.find(pane, part)
        if self.tab == "Build" and isinstance(found, Node | Value) and self.building.offer(found):
            self.outlook.repaint()
        else:
            self.outlook.select(found)

    def select_in_graph(self, wanted: object) -> None:
        """Go to a node or a value of the latest graph, given as itself or by name."""
        if wanted is None:
            self.outlook.select(None)
        else:
            found = self.outlook.named(wanted)
            self.go_to(self.end)
            self.outlook.reveal(found)

    def variable(self, name: str) -> Any:
        if name not in self.variables:
            hint = suggest(name, map(str, list(self.variables)))
            raise WorkbenchError(f"The notebook has no variable {quote(name)}.{hint}")
        return self.variables[name]

    def selected_node(self) -> Node:
        if not isinstance(self.outlook.selection, Node):
            raise WorkbenchError("Select a node first.")
        return self.outlook.selection
