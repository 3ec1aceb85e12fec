"""Which nodes compute in the small float, and which weights are stored in it."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any, TypeVar

import numpy as np

from ..checks.accuracy import error_text
from ..ir import traits
from ..ir.graph import Node, Value, all_graphs, all_nodes
from ..ir.header import Header
from ..ir.types import DType, element_code, is_float
from ..passes.kit import SMALL_BYTES, why_unrepeatable
from ..passes.small_floats import narrow_slots
from ..shapes.standard import allowed_elements
from ..support.errors import plural, quote
from .cast_count import CastCount
from .protection import Protection
from .search import Group, fewest_to_keep
from .simulation import Simulation
from .survey import Survey

T = TypeVar("T")

_FOR_WEIGHTS = 0.9  # of the aim. They come first, since they are the model's size
_SLACK = 1.1  # any other choice of nodes moves the error by chance


class Choice:
    """`kept` has the reason for each node that stays float32.

    `runs` bounds each search, and the nodes named in `avoided` stay in any case.
    """

    def __init__(
        self, survey: Survey, dtype: DType, aim: float, runs: int, avoided: Collection[str]
    ) -> None:
        self._survey, self.dtype, self._aim, self._runs = survey, dtype, aim, runs
        graph, protection = survey.graph, Protection(survey, dtype)
        self._all = [node for node in all_nodes(graph) if _computes_floats(node)]
        self._slots = {node: narrow_slots(node, graph.header, dtype) for node in self._all}
        self.kept = {
            node: reason
            for node in self._all
            if (reason := self._obstacle(node, graph.header) or protection.reasons.get(node))
        }
        for node in (node for node in self._all if node.name and node.name in avoided):
            self.kept.setdefault(node, f"did the most damage in a trial in {dtype}")
        large = self._large_weights()
        self.weights = [weight for weight in large if protection.may_round(weight)]
        self._simulation = Simulation(survey, dtype, self._slots, large)
        for weight in large.keys() - self.weights:
            self._keep_readers(weight, f"reads {quote(weight.name)}, which {dtype} cannot hold")
        self._choose_weights()
        self._choose_nodes()
        self._save_casts()

    @property
    def nodes(self) -> list[Node]:
        """Those that become narrow."""
        return [node for node in self._all if node not in self.kept]

    def _obstacle(self, node: Node, header: Header) -> str | None:
        if node.bodies:
            return "hands values to a body, whose own nodes are chosen one by one"
        if node not in self._survey.reached:
            return "is not reached by the inputs"
        if why_unrepeatable(node, header) or traits.is_quantised(node):
            return "is a random, a quantising or a custom op"
        if not _can_give(node, header, self.dtype, self._slots[node]):
            return f"has no {self.dtype} form at opset {header.opset}"
        return None

    def _large_weights(self) -> dict[Value, None]:
        """Small constants are not worth a Cast: each reader gets the type that it needs."""
        graphs = all_graphs(self._survey.graph)
        ports = {value for graph in graphs for value in graph.outputs}
        return dict.fromkeys(
            value
            for node in self._all
            if node in self._survey.reached and not traits.is_quantised(node)
            for value in node.inputs
            if value.tensor and value.dtype == np.float32 and value not in ports
            if value.tensor.nbytes > SMALL_BYTES
        )

    def _keep_readers(self, weight: Value, reason: str) -> None:
        for node in self._all:
            if weight in node.inputs:
                self.kept.setdefault(node, reason)

    def _choose_weights(self) -> None:
        error, weights = self._simulation.error, self.weights
        if error(self.nodes, weights) <= self._aim:
            self._runs = 0
            return
        kept = fewest_to_keep(
            weights,
            lambda some: error(weights=some),
            lambda kept: error(weights=_without(weights, kept)) <= _FOR_WEIGHTS * self._aim,
            lambda weight: weight.tensor.nbytes if weight.tensor else 0,
            self._runs,
        )
        self.weights = _without(weights, kept)
        for weight, group in kept.items():
            self._keep_readers(
                weight, f"has the weight {quote(weight.name)}, which {self._adds(group)}"
            )

    def _choose_nodes(self) -> None:
        error, nodes = self._simulation.error, self.nodes if self._runs else []
        kept = fewest_to_keep(
            nodes,
            error,
            lambda kept: error(_without(nodes, kept), self.weights) <= self._aim,
            lambda _: 1,
            self._runs,
        )
        self.kept |= {node: self._adds(group) for node, group in kept.items()}

    def _adds(self, group: Group[Any]) -> str:
        others = len(group.members) - 1
        company = f", with {plural(others, 'neighbour')}" * bool(others)
        return f"in {self.dtype} makes the error {error_text(group.error)}{company}"

    def _save_casts(self) -> None:
        count = CastCount(self._survey.graph, self.nodes, self.weights)
        widened = {
            node: f"lies among float32 nodes, and so saves {plural(saved, 'Cast')}"
            for nodes, saved in count.widen_where_cheaper(self.kept)
            for node in nodes
        }
        # More precision on one side of a difference can undo a cancellation.
        rest = _without(self.nodes, widened)
        if widened and self._simulation.error(rest, self.weights) <= _SLACK * self._aim:
            self.kept |= widened


def _without(items: Sequence[T], left_out: Collection[T]) -> list[T]:
    gone = set(left_out)
    return [item for item in items if item not in gone]


def _computes_floats(node: Node) -> bool:
    """A Cast between floats is no work of its own: those that remain are the ones needed."""
    if node.op == "Constant" or (node.op == "Cast" and is_float(node.input(0).dtype)):
        return False
    return node.outputs[:1] != () and node.output.dtype == np.float32


def _can_give(node: Node, header: Header, dtype: DType, slots: list[bool]) -> bool:
    """Whether its result can be narrow: by an attribute, or by following a narrow input."""
    schema = header.schema(node.op_type, node.domain)
    if schema is None or element_code(dtype) not in allowed_elements(schema.outputs[0]):
        return False
    formals = (
        schema.inputs[min(i, len(schema.inputs) - 1)] for i, slot in enumerate(slots) if slot
    )
    follows = any(formal.type_str == schema.outputs[0].type_str for formal in formals)
    return follows or node.op in ("Cast", "ConstantOfShape")
