"""Which of our nodes each of onnxruntime's kernels does the work of.

onnxruntime fuses nodes, drops some and adds others. It is handed a copy in which every node and
value has a tag for a name, and the tags survive in three ways: a kernel keeps a node's name, gives
one of our values, or has a name that is made from one of those.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ..editing.cloning import Cloner
from ..ir.graph import Graph, Node, Value, all_nodes
from ..ir.traits import BINARY_OPS, UNARY_OPS, fixed_values
from .survey import Survey

_TAG = re.compile(r"<\d+>")


class Kernel(NamedTuple):
    name: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


class Tagged(Cloner):
    def __init__(self, graph: Graph) -> None:
        tags = (f"<{number}>" for number in itertools.count())
        super().__init__(graph.header.without_training(), lambda _: next(tags))
        self.original = graph
        self.nodes: dict[str, Node] = {}  # by its own tag, and by those of its outputs
        self.copy = replace(self.graph(graph), proto=None)

    def node(self, node: Node, name: str) -> Node:
        copy = super().node(node, self.fresh_name(name))
        self.nodes |= dict.fromkeys([copy.name, *(v.name for v in copy.outputs if v)], node)
        return copy


def covered_nodes(
    kernels: Sequence[Kernel], tagged: Tagged, survey: Survey
) -> dict[str, list[Node]]:
    """By kernel name. One that only converts a layout or a type goes with its neighbour's nodes."""
    claims = _Claims(tagged, survey)
    for kernel in kernels:
        claims.take(kernel, tagged.nodes.get(kernel.name))
    for kernel in kernels:
        for tag in _TAG.findall(kernel.name):
            claims.take(kernel, tagged.nodes.get(tag))
    for kernel in reversed(kernels):  # of two products that a sum follows, the later one adds
        if not any(name in tagged.nodes for name in kernel.outputs):
            claims.take_what_follows(kernel)
    for kernel in kernels:
        for name in kernel.outputs:
            claims.take(kernel, tagged.nodes.get(name))
    for kernel in kernels:
        claims.take_what_precedes(kernel)
    return _with_neighbours(kernels, claims.nodes)


class _Claims:
    """Each node belongs to one kernel at most."""

    def __init__(self, tagged: Tagged, survey: Survey) -> None:
        self._tagged = tagged
        nodes = [node for node in all_nodes(tagged.original) if survey.runs[node]]
        self._makers = {value: node for node in nodes for value in node.outputs if value}
        self._readers: dict[Value, list[Node]] = {}
        self._free, fixed = set(nodes), fixed_values(tagged.original)
        for node in nodes:
            for value in dict.fromkeys(node.inputs):
                self._readers.setdefault(value, []).append(node)
        self._fixed = {node for node in nodes if node.output in fixed}  # these are folded
        self.nodes: dict[str, list[Node]] = {}

    def take(self, kernel: Kernel, node: Node | None) -> bool:
        if node is None or node not in self._free:
            return False
        self._free.remove(node)
        self.nodes.setdefault(kernel.name, []).append(node)
        return True

    def take_what_follows(self, kernel: Kernel) -> None:
        """A kernel for a product also does the sum and the activation after it."""
        own = self.nodes.get(kernel.name, [])
        while own and len(readers := self._readers.get(own[-1].output, [])) == 1:
            is_entrywise = readers[0].op in UNARY_OPS or readers[0].op in BINARY_OPS
            if not (is_entrywise and self.take(kernel, readers[0])):
                return

    def take_what_precedes(self, kernel: Kernel) -> None:
        """All that no other kernel has, back to the kernel's inputs."""
        waiting = list(self.nodes.get(kernel.name, ()))
        while waiting:
            for value in waiting.pop().inputs:
                maker, is_input = (
                    self._makers.get(value),
                    self._tagged.find(value).name in kernel.inputs,
                )
                if maker and not is_input and maker not in self._fixed and self.take(kernel, maker):
                    waiting.append(maker)


def _with_neighbours(
    kernels: Sequence[Kernel], nodes: dict[str, list[Node]]
) -> dict[str, list[Node]]:
    found = dict(nodes)
    for order, hears, tells in (
        (kernels[::-1], "outputs", "inputs"),
        (kernels, "inputs", "outputs"),
    ):
        told: dict[str, list[Node]] = {}
        for kernel in order:
            heard = (told[name] for name in getattr(kernel, hears) if name in told)
            if own := found.get(kernel.name) or next(heard, None):
                found[kernel.name] = own
                told |= dict.fromkeys(filter(None, getattr(kernel, tells)), own)
    return found
