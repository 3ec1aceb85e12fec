"""Running passes, and checking their result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .files.loading import Source, load
from .history import History
from .passes.catalogue import default_pipeline, find_pass
from .rewriting.base import Pass
from .rewriting.driver import Driver


def optimize(
    graph: Source,
    passes: Sequence[str | Pass] | None = None,
    *,
    inputs: Mapping[str, Any] | None = None,
    check: bool = True,
    opset: int | None = None,
) -> History:
    """Rewrite a graph, and check that the numbers held."""
    from .checks.blame import judge

    original = load(graph)
    driver = Driver(original)
    if passes is None:
        while any([driver.run(pass_) for pass_ in default_pipeline()]):  # noqa: C419
            pass
    else:
        for pass_ in map(find_pass, passes):
            driver.run(pass_)
    result = driver.editor.graph()
    verdict = judge(original, result, driver.steps, inputs, check)
    return History(original, result, driver.steps, verdict=verdict)
