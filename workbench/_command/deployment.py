"""`workbench extract`, `join` and `profile`."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from ..engine.checks.history import History
from ..engine.checks.verdict import Verdict
from ..engine.ir.graph import Graph
from ..engine.optimize import optimize
from ..engine.profiling import profile as profiling
from ..engine.rewriting.base import Pass
from ..engine.surgery import cutting
from ..engine.surgery.links import read_links
from ..engine.surgery.steps import cut_pass, join_pass
from ..renderers.profile_view import profile_text
from ..renderers.summaries import costs_line
from .actions import DIFFERS, FINE, Result, node_data, verdict_data, write_model
from .parsing import open_model, read_inputs


def extract(given: Namespace) -> Result:
    """Cut a part out of a model."""
    graph = open_model(given.model)
    part = cutting.extract(graph, given.start, given.end, scope=given.scope)
    return _checked(
        graph, cut_pass(part.inputs, part.outputs), read_inputs(graph, given.inputs), given
    )


def join(given: Namespace) -> Result:
    """Feed one model's outputs to another, as one model."""
    first, second = open_model(given.first), open_model(given.second)
    step = join_pass(first, second, read_links(first, second, given.link))
    return _checked(first, step, read_inputs(first, given.inputs), given)


def _checked(graph: Graph, step: Pass, inputs: Any, given: Namespace) -> Result:
    history = optimize(graph, [step], inputs=inputs, check=not given.no_check)
    result, verdict = history.graph, history.verdict
    written, ending = write_model(result, verdict, given)
    lines = [repr(result), costs_line(graph, result), str(verdict), ending]
    ports = {"inputs": [v.name for v in result.inputs], "outputs": [v.name for v in result.outputs]}
    data = {key: verdict_data(verdict)[key] for key in ("status", "message")}
    status = DIFFERS if verdict.status == "differs" else FINE
    return Result(
        status, "\n".join(lines), data | ports | {"written": written, "ops": len(result.ops)}
    )


def profile(given: Namespace) -> Result:
    """Show where the time and the memory of a run go."""
    first = open_model(given.model)
    last = first if given.after is None else open_model(given.after)
    subject = (
        first if given.after is None else History(first, last, (), verdict=Verdict("unchecked", ""))
    )
    options = {"backend": given.backend, "providers": given.provider}
    found = profiling.profile(subject, read_inputs(last, given.inputs), **options).sorted_by(
        given.sort
    )
    data = _profile_data(found) | {"before": found.before and _profile_data(found.before)}
    return Result(FINE, profile_text(found), data)


def _profile_data(found: profiling.Profile) -> dict[str, Any]:
    return {
        **{
            name: getattr(found, name) for name in ("seconds", "run_seconds", "flops", "peak_bytes")
        },
        "nodes": [row._asdict() | {"node": node_data(row.node)} for row in found.nodes],
        "ops": [total._asdict() for total in found.ops],
        "scopes": [total._asdict() for total in found.scopes],
    }
