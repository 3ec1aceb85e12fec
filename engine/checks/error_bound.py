"""Holding outputs to the user's `tolerance`, in place of what rounding explains.

The user's inputs decide, or else the ordinary samples. The other samples are there to find faults,
so they are held to the bound as well, unless the new graph has less precision: float16 and int8
are meant for a range of inputs, and fail outside it by design. The verdict then only warns.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

from ..executor.kernels.table import SMALL_FLOATS
from ..ir.graph import Graph, Node, Value, all_nodes
from ..ir.traits import is_quantised
from ..ir.types import is_integer
from ..sampling.sampler import Sample
from ..support.errors import WorkbenchError, quote
from .accuracy import output_error
from .runs import Runner
from .tolerance import is_inexact, root_mean_square, widened


@dataclass
class ErrorBound:
    limit: float
    is_lenient: bool = False  # whether a sample that does not decide may pass the limit
    has_given: bool = False
    is_for_outputs: bool = True  # and not for a part that was cut out
    _usual: dict[Value, float] = field(default_factory=dict)  # each output's root mean square

    def decides(self, sample: Sample) -> bool:
        is_chosen = sample.given is not None if self.has_given else not sample.extreme
        return is_chosen and self.is_for_outputs

    def for_part(self) -> ErrorBound:
        return ErrorBound(self.limit, is_for_outputs=False)

    def error(self, output: Value, old: Any, new: Any, sample: Sample) -> float:
        """Inputs of zero give outputs near zero, which are held to the output's usual size."""
        error = output_error(old, new)
        if not (is_inexact(old) and old.size) or math.isinf(error):
            return error
        size = root_mean_square(old)
        if not sample.extreme:
            self._usual.setdefault(output, size)
        if not sample.extreme or size >= (usual := self._usual.get(output, 0)):
            return error
        return root_mean_square(widened(new) - widened(old)) / usual


def checked_tolerance(tolerance: object) -> float:
    if isinstance(tolerance, bool) or not isinstance(tolerance, Real):
        raise WorkbenchError(f"`tolerance` is a number such as 0.01, not {quote(tolerance)}.")
    if not 0 <= float(tolerance) < math.inf:
        raise WorkbenchError(f"`tolerance` is a relative error from 0 up, not {tolerance}.")
    return float(tolerance)


def loses_precision(old: Runner, new: Runner) -> bool:
    """Whether the new graph is coarser, or it is left to two backends how coarse they are."""
    if old.backend != new.backend and any(map(has_small_floats, all_nodes(new.graph))):
        return True
    return _coarse_nodes(new.graph) > _coarse_nodes(old.graph)


def has_small_floats(node: Node) -> bool:
    return any(value.dtype in SMALL_FLOATS for value in (*node.inputs, *node.outputs))


def is_coarse(node: Node) -> bool:
    """Whether it works on small floats or on quantised numbers."""
    if node.op == "Cast" and (codes := node.input(0)).tensor and is_integer(codes.dtype):
        return codes.dtype is not None and codes.dtype.itemsize == 1
    return has_small_floats(node) or is_quantised(node)


def _coarse_nodes(graph: Graph) -> int:
    return sum(map(is_coarse, all_nodes(graph)))
