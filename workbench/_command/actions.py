"""What each command does. Its docstring is its line in `workbench --help`."""

from __future__ import annotations

import os
from argparse import Namespace
from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from .. import _references
from ..engine import optimize as optimizing
from ..engine.checks.diff import Diff
from ..engine.checks.diff import diff as find_diff
from ..engine.checks.history import History
from ..engine.checks.verdict import Verdict
from ..engine.executor.stats import summarise
from ..engine.files.arrays import save_outputs
from ..engine.files.atomic import as_path, write_atomically
from ..engine.ir.graph import Graph, Node
from ..engine.passes.catalogue import passes as catalogue
from ..engine.sampling.sampler import given_feeds
from ..engine.sampling.seeded import draw_inputs
from ..engine.support.errors import WorkbenchError, plural, quote
from ..renderers import picture
from ..renderers.catalogue_table import catalogue_text
from ..renderers.markup import table_text
from ..renderers.precision_view import outputs_text
from ..renderers.report import report_html
from ..renderers.summaries import costs_line, passes_text
from ..renderers.verdict_view import largest_rises, shows_rises
from .parsing import open_model, open_reference, read_inputs, read_passes

FINE, DIFFERS, BAD_INPUT = 0, 1, 2

_ENTRIES_IN_JSON = 10_000
_ENTRIES_IN_TEXT = 24


class Result(NamedTuple):
    status: int
    text: str
    data: dict[str, Any]  # for --json
    verbatim: bool = False  # the text is a file's content: escaped already, and in UTF-8


def optimize(given: Namespace) -> Result:
    """Run passes, check the outputs, and write the model."""
    passes = None if given.passes is None else read_passes(given.passes)
    _check_report_name(given.report)
    graph = open_model(given.model)
    history = optimizing.optimize(
        graph,
        passes,
        inputs=read_inputs(graph, given.inputs),
        check=not given.no_check,
        opset=given.opset,
        skip=read_passes(given.skip),
        keep_quantize=given.keep_quantize,
        tolerance=given.tolerance,
    )
    verdict, lines = history.verdict, [costs_line(history.original, history.graph)]
    lines += [passes_text(history.steps), ""] if history.steps else []
    lines += [verdict_text(verdict), *_write_report(given.report, history)]
    written, ending = write_model(history.graph, verdict, given)
    lines.append(ending)
    data = {
        **verdict_data(verdict),
        "written": written,
        "ops_before": len(history.original.ops),
        "ops_after": len(history.graph.ops),
        "steps": dict(Counter(step.name for step in history.steps)),
        "report": given.report,
    }
    return Result(DIFFERS if verdict.status == "differs" else FINE, "\n".join(lines), data)


def compare(given: Namespace) -> Result:
    """Find where a model parts from another, from a recording, or from Python code."""
    a, b = open_reference(given.a), None if given.b is None else open_model(given.b)
    backends = given.backends and given.backends.split(",")
    graph = a if isinstance(a, Graph) else b
    inputs = graph and read_inputs(graph, given.inputs)
    verdict = _references.compare(a, b, inputs, backends=backends, tolerance=given.tolerance)
    lines, data = [verdict_text(verdict)], verdict_data(verdict)
    if verdict.status == "differs":
        data["errors"] = [{**node_data(n), "error": error} for n, error in verdict.errors]
        rises = largest_rises(verdict.errors) if shows_rises(verdict) else []
        if rows := [(node.label, f"{was:.2g}", f"{now:.2g}") for node, was, now in rises]:
            lines += ["", table_text(("where the error grows most", "from", "to"), rows, (1, 2))]
    status = {"same": FINE, "differs": DIFFERS, "unchecked": BAD_INPUT}[verdict.status]
    return Result(status, "\n".join(lines), data)


def diff(given: Namespace) -> Result:
    """List the nodes that were added, removed and changed."""
    _check_report_name(given.report)
    found = replace(find_diff(open_model(given.a), open_model(given.b)), files=(given.a, given.b))
    changes = found.changes.items()
    data = {
        "status": "differs" if found else "same",
        "added": [node_data(node) for node in found.added],
        "removed": [node_data(node) for node in found.removed],
        "changed": [{**node_data(n), "kinds": how.kinds, "how": how.text} for n, how in changes],
        "notes": found.notes,
        "report": given.report,
    }
    text = "\n".join([str(found), *_write_report(given.report, found)])
    return Result(DIFFERS if found else FINE, text, data)


def draw(given: Namespace) -> Result:
    """Draw a model."""
    options = {"direction": given.direction, "open": given.open, "around": given.around}
    drawn, out = picture.draw(open_model(given.model), **options), given.out or given.output
    if out is None:
        return Result(FINE, drawn.svg, {"svg": drawn.svg}, verbatim=True)
    drawn.save(out)
    return Result(FINE, f"Wrote {quote(out)}.", {"written": out})


def run(given: Namespace) -> Result:
    """Run a model, and summarise its outputs."""
    graph = open_model(given.model)
    sets = read_inputs(graph, given.inputs)
    if len(sets) > 1:
        raise WorkbenchError("`run` takes one file of inputs.")
    if given.seed < 0:
        raise WorkbenchError(f"--seed is a whole number from 0 up, not {given.seed}.")
    feeds = next(iter(given_feeds(graph, sets)), {})
    missing = [v.name for v in graph.inputs if v.name not in feeds and v.default is None]
    if missing:
        feeds = draw_inputs(graph, given.seed, feeds=feeds)
    outputs = graph.run(feeds, given.outputs, given.backend, seed=given.seed)
    lines = [f"Drew {', '.join(map(quote, missing))} from seed {given.seed}."] if missing else []
    lines += [_output_text(name, value) for name, value in outputs.items()]
    if given.save is not None:
        save_outputs(given.save, outputs)
        lines.append(f"Wrote {quote(given.save)}.")
    data = {"outputs": {name: _output_data(value) for name, value in outputs.items()}}
    return Result(FINE, "\n".join(lines), {**data, "drawn": missing, "written": given.save})


def passes(given: Namespace) -> Result:
    """List the passes."""
    counts = None if given.model is None else catalogue.applicable(open_model(given.model))
    default = {pass_.name for pass_ in catalogue.default}
    data = [
        {"name": p.name, "kind": p.kind, "default": p.name in default, "summary": p.summary}
        | {"options": dict(p.options)}
        | ({} if counts is None else {"rewrites": counts[p.name]})
        for p in catalogue
        if counts is None or p.name in counts
    ]
    if counts is None:
        return Result(FINE, catalogue_text(catalogue), {"passes": data})
    rows = [(name, catalogue[name].kind, plural(n, "rewrite")) for name, n in counts.items()]
    text = table_text(("pass", "kind", "would make"), rows) if rows else "No pass would change it."
    return Result(FINE, text, {"passes": data})


def _check_report_name(name: str | None) -> None:
    """Refused before the work starts. It also keeps a report from overwriting a model."""
    if name is None:
        return
    path = as_path(name)
    if path.suffix.lower() not in (".html", ".htm"):
        raise WorkbenchError(f"A report is an .html file, not {quote(name)}.")
    if not os.path.isdir(path.parent):
        raise WorkbenchError(f"Cannot write {quote(name)}: its folder does not exist.")


def _write_report(name: str | None, subject: History | Diff) -> list[str]:
    if name is None:
        return []
    write_atomically(name, report_html(subject).encode())
    return [f"Wrote the report {quote(name)}."]


def write_model(graph: Graph, verdict: Verdict, given: Namespace) -> tuple[str | None, str]:
    """Unless its outputs differ. Gives the file's name if it was written, and a line to say so."""
    if verdict.status == "differs" and not given.force:
        return None, "No model was written. --force writes it all the same."
    graph.save(given.out)
    endings = {"same": "", "differs": ", although its outputs differ", "unchecked": ", UNCHECKED"}
    return given.out, f"Wrote {quote(given.out)}{endings[verdict.status]}."


def verdict_text(verdict: Verdict) -> str:
    has_table = verdict.is_about_error and verdict.outputs
    return f"{verdict}\n\n{outputs_text(verdict.outputs)}\n" if has_table else str(verdict)


def verdict_data(verdict: Verdict) -> dict[str, Any]:
    step = verdict.step and {"name": verdict.step.name, "reason": verdict.step.reason}
    return {
        "status": verdict.status,
        "message": str(verdict),
        "max_difference": verdict.largest,
        "tolerance": verdict.tolerance,
        "relative_error": verdict.relative_error,
        "outputs": {name: found._asdict() for name, found in verdict.outputs.items()},
        "step": step,
        "node": verdict.node and node_data(verdict.node) | {"source": verdict.node.source},
        "module": verdict.module,
        "cause": verdict.cause,
    }


def node_data(node: Node) -> dict[str, Any]:
    return {"name": node.name, "op": node.op, "outputs": [v.name for v in node.outputs if v]}


def _output_text(name: str, value: Any) -> str:
    stats = summarise(value)
    facts = [stats.type]
    if isinstance(value, np.ndarray) and value.size <= _ENTRIES_IN_TEXT:
        facts.append(" ".join(np.array2string(value, precision=5, separator=", ").split()))
    elif stats.mean is not None:
        facts.append(f"min {stats.min:.5g}  mean {stats.mean:.5g}  max {stats.max:.5g}")
    counts = {"NaN": stats.nans, "infinite": stats.infinities}
    facts += [f"{count:,} {what}" for what, count in counts.items() if count]
    return f"{quote(name)}: {'  '.join(facts)}"


def _output_data(value: Any) -> dict[str, Any]:
    data = summarise(value)._asdict()
    if isinstance(value, np.ndarray):
        data |= {"shape": value.shape, "dtype": data["type"].partition("[")[0]}
        data["values"] = value.tolist() if value.size <= _ENTRIES_IN_JSON else None
    return data
