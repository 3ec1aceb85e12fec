"""The public builder."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..editing.recordings import remember
from ..files.loading import Source, load
from ..ir.graph import Graph, Problem
from ..ir.header import Header
from ..ir.schemas import NEWEST_OPSET, plain_domain
from ..support.display import Drawn
from ..support.errors import WorkbenchError, plural, quote
from .declarations import checked_name
from .edits import Editing

# The newest opset with a margin under what onnxruntime loads.
DEFAULT_OPSET = 24
OLDEST_OPSET = 6


class Builder(Editing, Drawn):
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
        super().__init__(start)
        self._keeps_duplicates = not strict

    def build(self, *outputs: Any, name: str | None = None) -> Graph:
        """The graph so far, with these outputs or else the marked ones. The builder can go on.

        A dict names the outputs: `b.build({"logits": y})`.
        """
        self._check_at_top("build")
        names = outputs[0] if len(outputs) == 1 and isinstance(outputs[0], Mapping) else {}
        given = list(map(self._value_for, names.values())) or self._values_for(outputs)
        values = given or self._editor.outputs
        if not values:
            raise WorkbenchError(
                "Say which values are the outputs: b.build(y), or b.output(y) first."
            )
        graph = self._graph()
        name = graph.name if name is None else checked_name(name)
        if (tuple(values), name) != (graph.outputs, graph.name):
            graph = replace(graph, outputs=tuple(values), name=name)
        if names:
            named = Builder(graph, strict=not self._keeps_duplicates)
            named.outputs = [named._output_named(*pair) for pair in zip(values, names, strict=True)]
            graph = named._graph()
        if self._steps:
            remember(graph, self._steps)
        return graph

    @property
    def problems(self) -> list[Problem]:
        """What keeps a draft from being valid ONNX."""
        return self._graph().problems

    def __repr__(self) -> str:
        graph = self._graph()
        counts = f"{plural(len(graph.inputs), 'input')}, {plural(len(graph.ops), 'op')}"
        return f"<Builder {quote(graph.name)} at opset {self.opset}: {counts}>"


def _start(source: Source | None, opset: Any) -> Graph:
    opsets = _opsets(opset)
    if source is None:
        header = Header.new(opsets.get("", DEFAULT_OPSET))
        return Graph("graph", (), (), (), (), replace(header, opsets={**header.opsets, **opsets}))
    graph = source._graph() if isinstance(source, Builder) else load(source)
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
