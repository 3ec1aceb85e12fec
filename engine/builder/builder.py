"""The public builder."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from ..editing.step import remember
from ..files.loading import Source, load
from ..ir.graph import Graph, Problem
from ..ir.header import Header
from ..ir.schemas import NEWEST_OPSET, plain_domain
from ..support.display import Drawn
from ..support.errors import WorkbenchError, plural, quote
from .declarations import checked_name
from .edits import Edits
from .emitter import Emitter, emitter_of
from .frontend import DIALECT, GraphBuilder
from .handle import Handle
from .journal import Journal
from .namespace import Namespace

# The newest opset with a margin under what onnxruntime loads.
DEFAULT_OPSET = 24
OLDEST_OPSET = 6


class Builder(GraphBuilder, Drawn):
    """Builds a graph call by call. Every ONNX op is a method, which gives a shape at once.

    A call that does not fit is refused, and changes nothing. `source` is a graph, a file or bytes
    to go on from. With `strict=False` it makes a draft, which keeps mixed dtypes and duplicate
    names, and lists them in `problems`.

    >>> b = wb.Builder()
    >>> x = b.input("x", ["N", 3, 8, 8])
    >>> y = b.Conv(x, b.weight(np.ones((4, 3, 3, 3), "float32"), "w"), pads=[1, 1, 1, 1])
    >>> y.shape
    ('N', 4, 8, 8)
    >>> b.build(y * b.Sigmoid(y)).ops
    ['Conv', 'Sigmoid', 'Mul']
    """

    def __init__(
        self,
        source: Source | None = None,
        *,
        opset: int | Mapping[str, int] | None = None,
        strict: bool = True,
        name: str | None = None,
    ) -> None:
        start = _start(source, opset)
        if not strict and not start.header.draft:
            start = replace(start, header=replace(start.header, draft=True))
        if name is not None:
            start = replace(start, name=checked_name(name))
        self._journal = Journal(start)
        names = Namespace(self._journal.graph_with_pending, keeps_duplicates=not strict)
        super().__init__(Emitter(self._journal, names, DIALECT))

    def build(self, *outputs: Any, name: str | None = None) -> Graph:
        """The graph so far, with these outputs or else the marked ones. The builder can go on.

        A dict names the outputs: `b.build({"logits": y})`.
        """
        self._emitter.check_at_top("build")
        names = outputs[0] if len(outputs) == 1 and isinstance(outputs[0], Mapping) else {}
        given = list(map(self._emitter.find_value, names.values()))
        values = given or self._emitter.find_values(outputs) or self._journal.editor.outputs
        if not values:
            raise WorkbenchError(
                "Say which values are the outputs: b.build(y), or b.output(y) first."
            )
        graph = self._journal.graph()
        name = graph.name if name is None else checked_name(name)
        if (tuple(values), name) != (graph.outputs, graph.name):
            graph = replace(graph, outputs=tuple(values), name=name)
        if names:
            named = Builder(graph, strict=not self._emitter.names.keeps_duplicates)
            edits = Edits(emitter_of(named), journal_of(named))
            named.outputs = list(map(edits.name_output, values, names))
            graph = journal_of(named).graph()
        if self._journal.steps:
            remember(graph, self._journal.steps)
        return graph

    @property
    def problems(self) -> list[Problem]:
        """What keeps a draft from being valid ONNX."""
        return self._journal.graph().problems

    def undo(self) -> None:
        """Take back the last call, whether it added something or edited it.

        >>> b = wb.Builder()
        >>> y = b.Relu(b.input("x", [2]))
        >>> b.undo()
        >>> b.nodes
        ()
        """
        self._emitter.check_at_top("undo")
        self._journal.undo()
        self._emitter.names.invalidate()

    def redo(self) -> None:
        """Make again the call that `undo` took back."""
        self._emitter.check_at_top("redo")
        self._journal.redo()
        self._emitter.names.invalidate()

    def replace(self, node: Any, op: Any = None, /, *inputs: Any, **attributes: Any) -> Any:
        """Put another op in a node's place, or change the node's attributes. Gives its outputs.

        `op` is an op's name, a composite, or a value that is to stand for the node's output. The
        inputs stay unless new ones are given. Without `op`, so do the other attributes; None
        removes one. `b.replace(weight, array)` gives a weight other entries. All that follows gets
        new shapes, and the edit is refused if it no longer fits.

        >>> b = wb.Builder()
        >>> y = b.Relu(b.input("x", [2]))
        >>> b.build(b.replace(y, "LeakyRelu", alpha=0.5)).ops
        ['LeakyRelu']
        """
        op = getattr(op, "__name__", op) if getattr(op, "__self__", None) is self else op
        return self._edits("replace").replace(node, op, inputs, attributes)

    def rewire(self, node: Any, old: Any, new: Any) -> Any:
        """Make a node read `new` in place of `old`: a value, or the number of one of its inputs.

        >>> b = wb.Builder()
        >>> x, z = b.input("x", [2]), b.input("z", [5])
        >>> b.rewire(b.Relu(x), x, z).shape
        (5,)
        """
        return self._edits("rewire").rewire(node, old, new)

    def delete(self, target: Any, *, reconnect: bool = False) -> None:
        """Delete a node, an input or a weight that nothing reads.

        With `reconnect`, whatever reads the node's first output reads its first input instead.
        """
        self._edits("delete").delete(target, reconnect)

    def rename(self, value: Any, name: str) -> Handle:
        """Give a value another name, which must be free."""
        return self._edits("rename").rename(value, name)

    def _edits(self, method: str) -> Edits:
        self._emitter.check_at_top(method)
        return Edits(self._emitter, self._journal)

    def __repr__(self) -> str:
        graph = self._journal.graph()
        counts = f"{plural(len(graph.inputs), 'input')}, {plural(len(graph.ops), 'op')}"
        return f"<Builder {quote(graph.name)} at opset {self.opset}: {counts}>"


def journal_of(builder: Builder) -> Journal:
    """The builder's graph so far, and the steps that made it."""
    return cast(Journal, emitter_of(builder).transaction)


def _start(source: Source | None, opset: Any) -> Graph:
    opsets = _opsets(opset)
    if source is None:
        header = Header.new(opsets.get("", DEFAULT_OPSET))
        return Graph("graph", (), (), (), (), replace(header, opsets={**header.opsets, **opsets}))
    graph = journal_of(source).graph() if isinstance(source, Builder) else load(source)
    header = graph.header
    for domain, version in opsets.items():
        header = header.with_domain(domain, version)
        if header.opsets[domain] != version:
            raise WorkbenchError(
                f"The model is at opset {header.opsets[domain]}, not {version}. Leave opset out, "
                f"or convert the model first: wb.optimize(model, [], opset={version}).graph."
            )
    return graph if header is graph.header else replace(graph, header=header)


def _opsets(given: Any) -> dict[str, int]:
    if given is None:
        return {}
    pairs = given.items() if isinstance(given, Mapping) else [("", given)]
    opsets = {}
    for domain, version in pairs:
        domain = plain_domain(checked_name(domain))
        # A dict takes any version, since the code for any model that loads must run.
        least = OLDEST_OPSET if not isinstance(given, Mapping) else 1
        most = NEWEST_OPSET if least > 1 else 2**31 - 1
        if not hasattr(version, "__index__") or not least <= version <= most:
            raise WorkbenchError(f"opset is {quote(version)}, but must be from {least} to {most}.")
        opsets[domain] = int(version)
    return opsets
