"""The node of an approximate graph that does the most harm to the outputs.

Nearly every node of such a graph differs a little, so the first that does says nothing. Instead
the new graph is run up to some point, and the original takes over from there. The error of the
outputs rises as that point moves along, and where it leaps is the damage.
"""

from __future__ import annotations

import itertools
import math
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from ..executor.kernels.table import SMALL_FLOATS
from ..ir.graph import Node, Value, inner_nodes, needed_nodes
from ..ir.traits import CONVERSION_OPS, EXACT_OPS, PRODUCT_OPS
from ..ir.types import DType
from ..support.errors import WorkbenchError
from ..support.progress import report
from .accuracy import error_text, worst_error
from .error_bound import is_coarse
from .locate import Locator
from .runs import Probe
from .tolerance import is_inexact, limits, peak_of, widened
from .twins import find_twins, nodes_behind

_RUINED = 1.0  # past this error nothing is left to damage
_SUSPECTS = 4
_MAIN_SHARE = 0.1  # of the squared error: independent errors add up in squares


class Damage(NamedTuple):
    node: Node  # of the new graph
    sentence: str


def find_damage(locator: Locator) -> Damage | None:
    """None if the graphs have too little in common, or the original cannot take over."""
    report("Looking for the node that does the damage")
    try:
        return _Search(locator).damage()
    except WorkbenchError:
        return None


def range_text(peak: float, dtype: DType) -> str:
    """'reaches 1.3e7; float16 ends at 65,504'."""
    return f"reaches {size_text(peak)}; {dtype} ends at {size_text(float(limits(dtype).max))}"


def size_text(size: float) -> str:
    if 100 <= abs(size) < 1e5:
        return f"{size:,.0f}"
    return f"{size:.2g}".replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")


class _Search:
    def __init__(self, locator: Locator) -> None:
        self._locator, self._trial, self._new = locator, locator.trial, locator.new
        self._sample = self._trial.sample_for(self._new.graph)
        old = self._trial.old.graph
        needed = {v for node in needed_nodes(old.nodes, old.outputs) for v in node.outputs}
        self._twins = [pair for pair in find_twins(locator).items() if pair[0] in needed]
        self._error = cache(self._error_with)

    def damage(self) -> Damage | None:
        if not self._twins or not self._error(len(self._twins)):
            return None
        return self._overflow() or self._largest_leap()

    def _error_with(self, count: int) -> float:
        """The error of the outputs when the first `count` twins come from the new graph."""
        if not count:
            return 0.0
        old, twins = self._trial.old, dict(self._twins[:count])
        rest = needed_nodes(old.graph.nodes, old.graph.outputs, known=twins)
        read = {*old.graph.outputs, *(value for node in rest for value in node.reads)}
        handed = [value for value in twins if value in read]
        results = self._new.run(self._sample, wanted=[twins[value] for value in handed]).outputs
        known = {value: _as_type_of(value, x) for value, x in zip(handed, results, strict=True)}
        outputs = old.run(self._trial.sample, known=known).outputs
        return worst_error(self._trial.expected.outputs, outputs)

    def _share(self, low: int, high: int) -> float:
        """How much of the whole error comes in between two counts."""
        before, after, whole = (min(self._error(n), _RUINED) for n in (low, high, len(self._twins)))
        return (after**2 - before**2) / whole**2

    def _overflow(self) -> Damage | None:
        """The first node to make infinity or NaN, if that matters. In a mask it does not."""
        for node in list(self._breakdowns)[:_SUSPECTS]:
            place = self._place_of(node)
            if place is None or self._share(place, place + 1) < _MAIN_SHARE**2:
                continue
            if self._error(place + 1) > 2 * self._error(place):
                return self._broken_down(node, place)
        return None

    @cached_property
    def _breakdowns(self) -> dict[Node, float]:
        self._new.run(self._sample, probe := _Breakdowns())
        return probe.found

    def _broken_down(self, node: Node, place: int) -> Damage:
        dtype, peak = node.output.dtype, self._breakdowns[node]
        if node.op != "Cast":  # what it should have given is known only to the original
            wanted = [self._twins[place][0]]
            peak = peak_of(self._trial.old.run(self._trial.sample, wanted=wanted).outputs[0])
        why = "it turns finite numbers into infinity or NaN"
        if dtype is not None and dtype in SMALL_FLOATS and peak > float(limits(dtype).max):
            why = f"it overflows. It {range_text(peak, dtype)}"
        return Damage(node, f"{node.label} does the damage: {why}.")

    def _place_of(self, node: Node) -> int | None:
        """The first twin that the node has a part in."""
        reached = set[Value]()
        for other in self._new.graph.nodes:
            if other is node or node in inner_nodes(other) or not reached.isdisjoint(other.reads):
                reached.update(other.outputs)
        return next((i for i, (_, twin) in enumerate(self._twins) if twin in reached), None)

    def _largest_leap(self) -> Damage:
        """Split the span that holds most of the error. In the end, follow only the best."""
        spans, patience = [(0, len(self._twins))], 2 * math.log2(len(self._twins))
        for turn in itertools.count():
            low, high = best = max(spans, key=lambda span: self._share(*span))
            if high - low == 1:
                break
            others = [span for span in spans if span != best and turn < patience]
            spans = [*others, (low, (low + high) // 2), ((low + high) // 2, high)]
        node = self._main_node(low)
        if node in self._breakdowns:
            return self._broken_down(node, low)
        if self._share(low, high) < _MAIN_SHARE:
            return Damage(node, f"The error builds up over many nodes, such as {node.label}.")
        before, after = error_text(self._error(low)), error_text(self._error(high))
        leap = f"there the error of the outputs goes from {before} to {after}"
        return Damage(node, f"{node.label} does the most damage: {leap}.")

    def _main_node(self, place: int) -> Node:
        """Of the nodes that make one twin, the layer itself and not the conversions around it."""
        earlier = {twin for _, twin in self._twins[:place]}
        nodes = nodes_behind(self._new.graph, [self._twins[place][1]], earlier)
        if inner := {inside for node in nodes for inside in inner_nodes(node)}:
            errors = [(node, error) for node, error in self._locator.errors() if node in inner]
            rises = zip(errors, [0.0, *(error for _, error in errors)], strict=False)
            if errors:
                return max(rises, key=lambda rise: rise[0][1] - rise[1])[0][0]
        return max(reversed(nodes), key=_weight_in_blame)


def _weight_in_blame(node: Node) -> tuple[bool, ...]:
    """A product, a coarse op that rounds, a conversion that does, and then any other op."""
    converts = node.op_type in CONVERSION_OPS
    rounds = node.output.dtype in SMALL_FLOATS or node.op_type.endswith("QuantizeLinear")
    computes = is_coarse(node) and not converts and node.op not in EXACT_OPS
    return node.op in PRODUCT_OPS, computes, converts and rounds, not converts


def _as_type_of(value: Value, x: Any) -> Any:
    """A reference that computes in float32 takes small floats as they come."""
    is_converted = is_inexact(x) and value.dtype is not None and value.dtype not in SMALL_FLOATS
    return x.astype(value.dtype, copy=False) if is_converted else x


class _Breakdowns(Probe):
    """The nodes that give infinity or NaN for finite inputs, with the peak of their first input."""

    def __init__(self) -> None:
        self.found: dict[Node, float] = {}
        self._inputs: list[Any] = []

    def before(self, node: Node, inputs: list[Any]) -> None:
        self._inputs = inputs

    def after(self, node: Node, result: Any) -> Any:
        if not _is_finite(result) and all(map(_is_finite, self._inputs)):
            self.found.setdefault(node, peak_of(next(iter(self._inputs), None)))
        return result


def _is_finite(x: Any) -> bool:
    return not is_inexact(x) or bool(np.isfinite(widened(x)).all())
