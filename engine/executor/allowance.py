"""The work and the memory that folding or a check may take.

A few bytes of a model can ask for any amount of either. So each node's demand is estimated before
it runs, in loops and functions too, and held against limits that grow with the model's own size.
Nothing is timed: one model meets the same limits on every machine.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from ..costs import file_bytes, work_of
from ..ir.graph import Graph, Node
from ..ir.header import Header
from ..support.errors import WorkbenchError, bytes_text
from .demand import Demand, bytes_in, guessed_demand, inferred_demand, is_small, plain_demand

# For one run: what any model gets, and what each byte of it or of the user's inputs adds.
_LEAST_WORK, _WORK_PER_BYTE = 2.0, 3e-6
_LEAST_MEMORY, _MEMORY_PER_BYTE = 768 << 20, 32
_FOR_GIVEN = 5  # times the work, where the user has chosen inputs; and more runs for each set
_SMALL_MODEL_BYTES = 4 << 20

_COPIES = 4  # of a result, which a kernel or a probe may make on its way
_PORT_COPIES = 12  # of a run's inputs and outputs, which are also kept and compared
_PER_PORT_BYTE = 1e-8  # the work of drawing or comparing them
_TRACKED_BYTES = 1024  # the work runs out before smaller arrays add up to much
_PER_INFERENCE = work_of(nodes=8)
_LEAST_DEMAND = Demand(0, work_of(nodes=1))


class OverBudget(WorkbenchError):
    """A run would take more than it may. That says nothing against the graph."""

    def __init__(self, text: str, node: Node | None = None) -> None:
        super().__init__(text)
        self.node = node


class Allowance:
    """For all the runs of one job, which together may do the work of `runs` of the longest."""

    def __init__(
        self, graphs: Iterable[Graph], runs: float, given: Sequence[Mapping[str, Any]] = ()
    ) -> None:
        fed = max((sum(map(bytes_in, feeds.values())) for feeds in given), default=0)
        size = max(map(file_bytes, graphs)) + fed
        self.memory = _LEAST_MEMORY + _MEMORY_PER_BYTE * size
        self.per_run = (_LEAST_WORK + _WORK_PER_BYTE * size) * (_FOR_GIVEN if given else 1)
        self.total = self.per_run * (runs + _FOR_GIVEN * len(given))
        self.is_for_small_model = size < _SMALL_MODEL_BYTES
        self.spent = 0.0
        self.is_exhausted = False
        self._least_per_run = self.per_run / 16
        self._demands: dict[Hashable, Demand | None] = {}

    @contextmanager
    def in_force(self) -> Iterator[Allowance]:
        token = _current.set(self)
        try:
            yield self
        finally:
            _current.reset(token)

    def admit_ports(self, what: str, size: int, earlier: int = 0) -> None:
        """For the inputs that are about to be drawn for a run, or the outputs that it gave."""
        if (whole := earlier + size) > (most := self.memory // _PORT_COPIES):
            raise OverBudget(
                f"{what} take {bytes_text(whole)}, and the limit is {bytes_text(most)}."
            )
        self.spent += size * _PER_PORT_BYTE

    def demand(self, node: Node, header: Header, inputs: Sequence[Any]) -> Demand:
        if header.functions and node.function_key in header.functions:
            return _LEAST_DEMAND  # the nodes in it answer for themselves
        try:
            return plain_demand(node, inputs) or self._inferred(node, header, inputs)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            return _LEAST_DEMAND  # the inputs don't fit, as the kernel will say

    def _inferred(self, node: Node, header: Header, inputs: Sequence[Any]) -> Demand:
        """Shapes settle most ops, and they seldom change from one turn of a loop to the next."""
        if not all(x is None or (type(x) is np.ndarray and x.dtype.kind != "O") for x in inputs):
            return inferred_demand(node, header, inputs, True) or guessed_demand(inputs)
        key: Hashable = (node, *[None if x is None else x.shape for x in inputs])
        for by_entries in (False, True):
            if key not in self._demands:
                self._demands[key] = inferred_demand(node, header, inputs, by_entries)
                self.spent += _PER_INFERENCE
            if (demand := self._demands[key]) is not None:
                return demand
            key = (key, *[x.tobytes() for x in inputs if is_small(x)])
        return guessed_demand(inputs)

    def note_run(self, work: float, has_ended: bool) -> None:
        """A loop that never ends would do so on each sample, so each overrun halves the limit."""
        if has_ended:
            self._least_per_run = min(max(self._least_per_run, 4 * work), self.per_run)
        else:
            self.per_run = max(self.per_run / 2, self._least_per_run)

    def lift_total(self) -> None:
        """For what must not stop half-way, and has a bound of its own on its runs."""
        self.total = math.inf


_current: ContextVar[Allowance | None] = ContextVar("allowance", default=None)


def current_allowance() -> Allowance | None:
    return _current.get()


class Meter:
    """Holds one run to an allowance."""

    def __init__(self, allowance: Allowance) -> None:
        self._allowance = allowance
        self._work = 0.0
        self._live: dict[int, tuple[weakref.ref[Any], int]] = {}
        self._live_bytes = 0  # some of which may have been freed since

    def admit(self, node: Node, header: Header, inputs: Sequence[Any]) -> None:
        """Call before running a node."""
        size, work = self._allowance.demand(node, header, inputs)
        self._require(node, size)
        self._spend(node, work)

    def admit_turn(self, node: Node, gathered: int) -> None:
        """Call after each run of a body, with the bytes that the node has to join so far."""
        self._require(node, gathered)
        self._spend(node, _LEAST_DEMAND.work)

    def _require(self, node: Node, size: int) -> None:
        memory = self._allowance.memory
        if self._live_bytes + _COPIES * size > memory:
            self._live = {key: pair for key, pair in self._live.items() if pair[0]() is not None}
            self._live_bytes = sum(held for _, held in self._live.values())
        if self._live_bytes + _COPIES * size > memory:
            raise OverBudget(
                f"{node.label} would make {bytes_text(size)}, and with its copies and the values "
                f"before it that is past the limit of {bytes_text(memory)} for a run.",
                node,
            )

    def _spend(self, node: Node, work: float) -> None:
        allowance = self._allowance
        if self._work + work > allowance.per_run:
            allowance.note_run(self._work, has_ended=False)
            raise OverBudget(f"{node.label} would take the run past its limit of work.", node)
        if allowance.spent + work > allowance.total:
            allowance.is_exhausted = True
            raise OverBudget("The runs together have reached their limit of work.")
        self._work += work
        allowance.spent += work

    def held(self, results: Sequence[Any]) -> Sequence[Any]:
        """Count the memory of what a node gave, for as long as anything refers to it."""
        for x in results:
            if isinstance(x, list):
                self.held(x)
            elif isinstance(x, np.ndarray) and x.nbytes >= _TRACKED_BYTES:
                owner = x.base if isinstance(x.base, np.ndarray) else x
                if (known := self._live.get(id(owner))) is None or known[0]() is None:
                    self._live[id(owner)] = weakref.ref(owner), (size := bytes_in(owner))
                    self._live_bytes += size
        return results

    def finish(self, outputs: Iterable[Any]) -> None:
        self._allowance.note_run(self._work, has_ended=True)
        self._allowance.admit_ports("Its outputs", sum(map(bytes_in, outputs)))
