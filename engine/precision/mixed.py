"""`mixed_precision`: as much of a model in a small float as its outputs can bear."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..checks.accuracy import worst_error
from ..checks.blame import judge_whole
from ..checks.error_bound import checked_tolerance
from ..checks.history import History
from ..executor.allowance import Allowance
from ..files.loading import Source, load
from ..ir.graph import Graph, Node, all_nodes
from ..ir.types import DTYPES, DType, element_code
from ..passes.casts import cast_optimization
from ..passes.control import inline_functions
from ..rewriting.driver import Driver
from ..sampling.sampler import Inputs, Sample, given_feeds
from ..support.errors import WorkbenchError, plural, quote
from ..support.progress import report
from ..support.progress_bar import shown_progress
from .choice import Choice
from .conversion import conversion_passes
from .masks import bound_masks
from .survey import NO_INPUTS, Survey, samples_for

DEFAULT_TOLERANCE = 0.01
SMALL_FLOAT_NAMES = ("float16", "bfloat16")

_AIMS = (0.7, 0.35, 0.1)  # shares of the tolerance. The rest is for inputs that were not seen
_SEARCH_WORK, _FEWEST_RUNS, _MOST_RUNS = 15.0, 24, 1000
_HARMLESS = 1e-4  # the error that bounding the masks may cause
_KEPT_SHOWN = 12


@dataclass(frozen=True, eq=False, repr=False)
class PrecisionHistory(History):
    """`kept` maps each node of `graph` that still computes in float32 to the reason."""

    kept: Mapping[Node, str] = field(kw_only=True)

    def __repr__(self) -> str:
        lines = [f"  {node.label} {reason}." for node, reason in self.kept.items()]
        if len(lines) > _KEPT_SHOWN:
            lines[_KEPT_SHOWN:] = [f"  `.kept` has the other {len(lines) - _KEPT_SHOWN:,}."]
        heading = f"Kept in float32: {plural(len(self.kept), 'node')}."
        return "\n".join([super().__repr__(), heading, *lines])


def mixed_precision(
    graph: Source, inputs: Inputs, *, tolerance: float = DEFAULT_TOLERANCE, dtype: Any = "float16"
) -> PrecisionHistory:
    """The smallest model found whose outputs keep within a relative error of `tolerance`.

    It computes in `dtype`, "float16" or "bfloat16", and its inputs and outputs keep their types.
    `inputs` (a dict, or a list of them) should be real ones. The history's `kept` says which nodes
    stay float32, and why.

    >>> b = wb.Builder()
    >>> scores = b.MatMul(b.input("x", [1, 2]), b.weight([[1.0, 0.0], [0.0, 5.0]]))
    >>> history = wb.mixed_precision(b.build(b.Exp(scores)), {"x": [[1, 3]]})
    >>> [(node.op_type, reason) for node, reason in history.kept.items()]
    [('Exp', 'reaches 3.3e6; float16 ends at 65,504')]
    """
    tolerance, small = checked_tolerance(tolerance), _small_float(dtype)
    original = load(graph)
    given = given_feeds(original, inputs)
    with shown_progress():
        samples, avoided = samples_for(original, given), set[str]()
        for share in _AIMS:
            history = _attempt(original, given, samples, small, tolerance, share, avoided)
            # The search only simulates the rounding, so the real graph may come out worse.
            if not (history.verdict.is_lossy and history.verdict.node):
                break
            avoided.add(history.verdict.node.name)
    if history.verdict.status == "differs":
        warnings.warn(str(history.verdict), stacklevel=2)
    return history


def _small_float(dtype: Any) -> DType:
    name = getattr(dtype, "__name__", None) or str(dtype)
    if name not in SMALL_FLOAT_NAMES:
        raise WorkbenchError(f'`dtype` is "float16" or "bfloat16", not {quote(name)}.')
    return DTYPES[element_code(name)]


def _attempt(
    original: Graph,
    given: Sequence[Mapping[str, Any]],
    samples: Sequence[Sample],
    dtype: DType,
    tolerance: float,
    share: float,
    avoided: Collection[str],
) -> PrecisionHistory:
    report("Measuring the range of each value")
    driver, survey, work = _prepared(original, given, samples, dtype)
    runs = int(np.clip(_SEARCH_WORK / work, _FEWEST_RUNS, _MOST_RUNS))
    choice = Choice(survey, dtype, share * tolerance, runs, avoided)
    report(f"Converting to {dtype}")
    for pass_ in (*conversion_passes(choice), cast_optimization):
        driver.run(pass_)
    result = driver.graph
    verdict = judge_whole(original, result, list(enumerate(driver.steps)), given, tolerance)
    verdict = replace(verdict, notes=(*verdict.notes, *_advice(original, given)))
    kept = _kept_in(result, choice)
    return PrecisionHistory(original, result, driver.steps, verdict=verdict, kept=kept)


def _prepared(
    original: Graph, given: Sequence[Mapping[str, Any]], samples: Sequence[Sample], dtype: DType
) -> tuple[Driver, Survey, float]:
    """The graph made ready, what its values hold, and the work of one run on all the samples."""
    driver = _tidied(original)
    with Allowance([original], len(samples), given).in_force() as allowance:
        survey = Survey(driver.editor.graph(), samples)
    if driver.run(bound_masks(survey, dtype)):
        bounded = Survey(driver.editor.graph(), samples)
        if max(map(worst_error, survey.outputs, bounded.outputs)) <= _HARMLESS:
            return driver, bounded, allowance.spent
        driver = _tidied(original)
        survey = Survey(driver.editor.graph(), samples)
    return driver, survey, allowance.spent


def _tidied(graph: Graph) -> Driver:
    """Functions would hide their inner values, and Casts that do nothing would hide patterns."""
    driver = Driver(graph)
    driver.run(inline_functions)
    driver.run(cast_optimization)
    return driver


def _kept_in(result: Graph, choice: Choice) -> dict[Node, str]:
    reasons = {node.id: f"does not work in {choice.dtype}" for node in choice.nodes}
    reasons |= {node.id: reason for node, reason in choice.kept.items()}
    return {node: reasons[node.id] for node in all_nodes(result) if node.id in reasons}


def _advice(graph: Graph, given: Sequence[Mapping[str, Any]]) -> list[str]:
    notes = [] if given else [NO_INPUTS]
    if defaults := sum(v.default is not None and v.dtype == np.float32 for v in graph.inputs):
        count = plural(defaults, "input")
        notes.append(f"The defaults of {count} stay float32: run freeze_initializers first.")
    return notes
