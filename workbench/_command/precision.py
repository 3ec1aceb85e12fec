"""`workbench precision`: convert a model to a small float, or rank a quantised one's layers."""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from ..engine.costs import file_bytes
from ..engine.ir.graph import Graph
from ..engine.precision.mixed import mixed_precision
from ..engine.precision.sensitivity import Sensitivity, sensitivity
from ..engine.sampling.sampler import Inputs
from ..engine.support.errors import WorkbenchError, bytes_text, plural, quote
from ..renderers.precision_view import kept_text, layers_text
from .actions import DIFFERS, FINE, Result, node_data, verdict_data, verdict_text, write_model
from .parsing import open_model, read_inputs


def precision(given: Namespace) -> Result:
    """Convert to float16, or find the layers that int8 harms."""
    if given.quantised is None and given.restore is not None:
        raise WorkbenchError("--restore puts layers back into the model that --quantised names.")
    if given.quantised is not None and given.dtype is not None:
        raise WorkbenchError("--dtype converts a model, and --quantised ranks one: give only one.")
    graph = open_model(given.model)
    inputs = read_inputs(graph, given.inputs)
    return (_convert if given.quantised is None else _rank)(given, graph, inputs)


def _convert(given: Namespace, graph: Graph, inputs: Inputs) -> Result:
    options = {"tolerance": given.tolerance, "dtype": given.dtype}
    history = mixed_precision(graph, inputs, **{k: v for k, v in options.items() if v is not None})
    verdict = history.verdict
    lines = [kept_text(history.kept), "", verdict_text(verdict), _sizes(graph, history.graph)]
    data = verdict_data(verdict) | _size_data(graph, history.graph) | {"written": None}
    data["kept"] = [{**node_data(node), "reason": why} for node, why in history.kept.items()]
    if given.out is not None:
        data["written"], ending = write_model(history.graph, verdict, given)
        lines.append(ending)
    return Result(DIFFERS if verdict.status == "differs" else FINE, "\n".join(lines), data)


def _rank(given: Namespace, graph: Graph, inputs: Inputs) -> Result:
    wants_restoring = given.restore is not None or given.tolerance is not None
    if given.out is not None and not wants_restoring:
        raise WorkbenchError("To write a model, say how much to restore: --restore or --tolerance.")
    if given.restore is not None and given.tolerance is not None:
        raise WorkbenchError("--restore and --tolerance both say how much to restore: give one.")
    ranking = sensitivity(graph, open_model(given.quantised), inputs)
    lines = [layers_text(ranking)]
    data: dict[str, Any] = {"message": str(ranking), "relative_error": ranking.relative_error}
    data["layers"] = [{**row._asdict(), "node": node_data(row.node)} for row in ranking]
    if wants_restoring:
        more, data["restored"] = _restore(given, ranking)
        lines += ["", *more]
    if given.out is not None:
        lines.append(f"Wrote {quote(given.out)}.")
    return Result(FINE, "\n".join(lines), data | {"written": given.out})


def _restore(given: Namespace, ranking: Sensitivity) -> tuple[list[str], dict[str, Any]]:
    rows = ranking.worst(given.restore, tolerance=given.tolerance)
    mended, error = ranking.restore(rows), ranking.error_with(rows)
    if given.out is not None:
        mended.save(given.out)
    names = ranking.names([row for row in rows if row.node.name])
    lines = [f"With {plural(len(rows), 'layer')} restored, the relative error is {error:.2g}."]
    lines += [_sizes(ranking.approximate, mended), f"nodes_to_exclude={names!r}"]
    data = {"relative_error": error, "nodes_to_exclude": names}
    return lines, data | _size_data(ranking.approximate, mended)


def _sizes(old: Graph, new: Graph) -> str:
    return f"The model goes from {bytes_text(file_bytes(old))} to {bytes_text(file_bytes(new))}."


def _size_data(old: Graph, new: Graph) -> dict[str, Any]:
    return {"bytes_before": file_bytes(old), "bytes_after": file_bytes(new)}
