"""`wb.Workbench`: what Python sees of the widget."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from IPython.core.getipython import get_ipython

from .._references import checked_export, is_module
from ..engine.checks.history import History
from ..engine.ir.graph import Graph, Node, Value, count_ops
from ..engine.rewriting.base import Pass
from ..engine.support.display import Bundle
from ..engine.support.errors import WorkbenchError, plural, quote, suggest
from ..renderers.cells import bundle
from ..renderers.graphviz_process import warm_up
from .state.document import Openable

if TYPE_CHECKING:
    from .screen import Screen


class Workbench:
    """Build, rewrite, run and inspect a graph with the mouse. Show it by ending a cell with it.

    `source` is a graph, a path, a ModelProto, a Builder, a History or a Diff; without one, the
    graph is empty. `inputs` are arrays for running and checking, and `passes` are your own, to
    offer beside the catalogue's. Its verdicts allow a relative error of `tolerance`.

    A PyTorch module is exported with `inputs` as its example, and compared with its export.

    >>> bench = wb.Workbench(wb.examples.arithmetic())
    >>> bench.selection = "sum"
    >>> bench.graph.ops, bench.selection.op_type
    (['Add', 'Mul'], 'Add')
    >>> bench.close()
    """

    def __init__(
        self,
        source: Openable = None,
        *,
        inputs: Any = None,
        passes: Iterable[Pass] = (),
        tolerance: float | None = None,
    ) -> None:
        # Graphviz starts in its own process while we import the widget libraries and load.
        warm_up()
        from .screen import Screen
        from .state.session import Session

        shell: Any = get_ipython()
        variables = shell.user_ns if shell else {}
        if is_module(source):
            graph, verdict, inputs = checked_export(source, inputs, tolerance)
            session = Session(graph, variables)
            session.note_export(type(source).__name__, verdict)
        else:
            session = Session(source, variables)
        if inputs is not None:
            session.run.give(inputs)
        if tolerance is not None:
            session.precision.set_tolerance(tolerance)
            session.workspace.past.clear()
        if passes:
            session.passes.offer(passes if isinstance(passes, Iterable) else [passes])
        self._open: Screen | None = Screen(session)

    @property
    def graph(self) -> Graph:
        """The latest graph. Set it to anything that the workbench opens; Undo takes that back.

        >>> bench = wb.Workbench()
        >>> bench.graph = wb.examples.arithmetic()
        >>> bench.graph.ops
        ['Add', 'Mul']
        """
        return self._screen.session.workspace.graph

    @graph.setter
    def graph(self, source: Openable) -> None:
        screen = self._screen
        screen.actions.call(lambda: screen.session.workspace.open(source))

    @property
    def history(self) -> History:
        """The rewrites since the graph was opened or last edited, with their verdict.

        >>> history = wb.Workbench(wb.optimize(wb.examples.mlp())).history
        >>> history.verdict.status
        'same'
        """
        return self._screen.session.checks.history()

    @property
    def selection(self) -> Node | Value | None:
        """The selected node or value. Set it to one, or to a name, to go there.

        >>> wb.Workbench(wb.examples.mlp()).selection is None
        True
        """
        selection = self._screen.session.view.selection
        return selection if isinstance(selection, Node | Value) else None

    @selection.setter
    def selection(self, wanted: Node | Value | str | None) -> None:
        screen = self._screen
        screen.actions.call(lambda: screen.session.view.select_in_graph(wanted))

    def close(self) -> None:
        """Remove the widget and let go of its graphs. Its last picture stays in the notebook.

        >>> wb.Workbench().close()
        """
        screen, self._open = self._open, None
        if screen is not None:
            screen.close()

    @property
    def _screen(self) -> Screen:
        if self._open is None:
            raise WorkbenchError("This workbench is closed.")
        return self._open

    def __setattr__(self, name: str, value: Any) -> None:
        """A misspelt name would otherwise be stored, and seem to do nothing."""
        if name not in ("graph", "selection") and not name.startswith("_"):
            hint = suggest(name, ["graph", "selection"]) or " Only graph and selection can."
            raise WorkbenchError(f"A workbench's {quote(name)} cannot be set.{hint}")
        super().__setattr__(name, value)

    def _ipython_display_(self) -> None:
        if self._open is None:
            print(self)
        else:
            self._open.display()

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> Bundle:
        """For a host without ipywidgets, such as marimo: the picture."""
        return {"text/plain": repr(self)} if self._open is None else bundle(self.graph)

    def __repr__(self) -> str:
        if self._open is None:
            return "<Workbench, closed>"
        name = self._open.session.workspace.document.name
        return f"<Workbench on {quote(name)}: {plural(count_ops(self.graph), 'op')}>"
