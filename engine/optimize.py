"""Running passes, and checking their result."""

from __future__ import annotations

import warnings
from collections.abc import Iterable

from .checks.blame import judge
from .checks.error_bound import checked_tolerance
from .checks.history import History
from .files.loading import Source, load
from .passes import catalogue
from .passes.opsets import opset_pass
from .passes.pipeline import run_pipeline
from .rewriting.base import Pass
from .rewriting.driver import Driver
from .sampling.sampler import Inputs
from .support.errors import WorkbenchError, quote
from .support.gc_pause import without_garbage_collection
from .support.progress import report
from .support.progress_bar import shown_progress


def optimize(
    graph: Source,
    passes: Iterable[str | Pass] | str | Pass | None = None,
    *,
    inputs: Inputs = None,
    check: bool = True,
    opset: int | None = None,
    skip: Iterable[str | Pass] | str | Pass = (),
    tolerance: float | None = None,
    keep_quantize: bool = False,
) -> History:
    """Rewrite a graph, and check that the numbers held.

    `passes` run once each, in order; without them the default pipeline runs until nothing changes.
    `skip` names passes to leave out, and `opset` moves the graph there first. The check feeds
    `inputs` (a dict, or a list of them) and seeded samples, and warns if the outputs differ by
    more than rounding, or by more than a relative error of `tolerance`. A pass that fails raises an
    error whose `.graph` is the graph before that pass. `keep_quantize` leaves each weight's
    QuantizeLinear unfolded, as TensorRT needs.

    >>> b = wb.Builder()
    >>> x = b.input("x", ["N", 4])
    >>> history = wb.optimize(b.build(x * b.Sigmoid(x) + 0.0))
    >>> history.graph.ops, history.verdict.status
    (['Swish'], 'same')
    """
    tolerance = None if tolerance is None else checked_tolerance(tolerance)
    skipped = {pass_.name for pass_ in _find_all(skip)}
    wanted = catalogue.passes.default if passes is None else _find_all(passes)
    chosen = [pass_ for pass_ in wanted if pass_.name not in skipped]
    if keep_quantize:
        chosen = [p(keep_quantize=True) if "keep_quantize" in p.options else p for p in chosen]
    original = load(graph)
    driver = Driver(original)
    with shown_progress():
        if opset is not None:
            driver.run(opset_pass(original, opset))
        if passes is None:
            with without_garbage_collection():
                run_pipeline(driver, chosen)
        else:
            for index, pass_ in enumerate(chosen):
                report(pass_.name, index / len(chosen))
                driver.run(pass_)
        result = driver.graph
        verdict = judge(original, result, driver.steps, inputs, check, tolerance)
    if verdict.status == "differs" or verdict.step is not None:  # as with an opset that is refused
        warnings.warn(str(verdict), stacklevel=2)
    return History(original, result, driver.steps, verdict=verdict)


def _find_all(wanted: Iterable[str | Pass] | str | Pass) -> list[Pass]:
    if isinstance(wanted, str) or callable(wanted):
        return [catalogue.find_pass(wanted)]
    if not isinstance(wanted, Iterable):
        raise WorkbenchError(f"Passes are given as a list of names or passes, not {quote(wanted)}.")
    return [catalogue.find_pass(item) for item in wanted]
