"""A cut or a join as a step of a history, with a check of its own.

Neither keeps the graph's inputs and outputs, so the two graphs cannot be run on the same feeds.
A cut must give what the whole model holds at its ends, and a join what the two give in turn.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..checks.blame import Given
from ..checks.compare import RUNS
from ..checks.runs import Runner
from ..checks.verdict import Verdict
from ..executor.allowance import Allowance, OverBudget
from ..ir.graph import Graph, Value, own_values
from ..references.agreement import GraphRun, Swamped
from ..rewriting.base import Pass
from ..sampling.sampler import Sample, Sampler
from ..shapes.constraints import separate_sizes
from ..support.errors import Unsupported, WorkbenchError, listed, plural, quote
from .cutting import cut_between, what_is_undeclared
from .joining import Joined, Links, joined

# From a sample of one graph: the feeds for the new graph, and the outputs that it must give.
_Case = Callable[[Sample], tuple[Mapping[str, Any], Sequence[Any]]]


def cut_pass(inputs: Sequence[Value], outputs: Sequence[Value]) -> Pass:
    def cut(graph: Graph) -> Graph:
        by_id = {value.id: value for value in own_values(graph)}
        return cut_between(graph, *([by_id[v.id] for v in side] for side in (inputs, outputs)))

    ends = listed((quote(value.name) for value in outputs), 4)
    return Pass(
        "extract", f"Only what computes {ends} stays.", "interface", whole=cut, check=_check_cut
    )


def join_pass(first: Graph, second: Graph, links: Links) -> Pass:
    made = joined(first, second, links)
    fed = listed(map(quote, made.sources), 4)
    summary = (
        f"{quote(second.name)} is joined on, at its {fed}."
        if fed
        else "The graphs stand side by side."
    )
    check = partial(_check_join, second, made._replace(graph=second))
    return Pass("join", summary, "interface", whole=lambda _: made.graph, check=check)


def _check_cut(whole: Graph, part: Graph, given: Given, tolerance: float | None) -> Verdict:
    by_id, old, new = {value.id: value for value in own_values(whole)}, Runner(whole), Runner(part)
    numbers = {node.id: number for number, node in enumerate(old.random_nodes, 1)}
    for runner in (old, new):
        runner.streams = {node: numbers[node.id] for node in runner.random_nodes}

    def case(sample: Sample) -> tuple[Mapping[str, Any], Sequence[Any]]:
        held = old.run(sample, wanted=[by_id[v.id] for v in (*part.inputs, *part.outputs)]).outputs
        feeds = dict(zip((value.name for value in part.inputs), held, strict=False))
        return feeds, held[len(feeds) :]

    verdict = _verdict(whole, new, case, given, "the whole model holds there")
    return replace(verdict, notes=(*verdict.notes, *filter(None, [what_is_undeclared(part)])))


def _check_join(
    second: Graph, made: Joined, first: Graph, both: Graph, given: Given, tolerance: float | None
) -> Verdict:
    runners = Runner(first), Runner(second)
    new, numbers = Runner(both), itertools.count(1)
    for runner in runners:
        runner.streams = dict(zip(runner.random_nodes, numbers, strict=False))
    new.streams = dict(zip(new.random_nodes, itertools.count(1), strict=False))

    def case(sample: Sample) -> tuple[Mapping[str, Any], Sequence[Any]]:
        feeds = {v.name: sample.feeds[v.name] for v in first.inputs if v.name in sample.feeds}
        results = runners[0].run(sample._replace(feeds=feeds)).outputs
        known = feeds | dict(zip((value.name for value in first.outputs), results, strict=True))
        later = {port: known[name] for port, name in made.sources.items() if name in known}
        later |= {port: sample.feeds[n] for port, n in made.new_names.items() if n in sample.feeds}
        ends = runners[1].run(sample._replace(feeds=later)).outputs
        return sample.feeds, [*(known[name] for name in made.kept), *ends]

    return _verdict(both, new, case, given, "the two models give in turn")


def _verdict(sampled: Graph, new: Runner, case: _Case, given: Given, reference: str) -> Verdict:
    if problems := new.graph.problems:
        return Verdict(
            "differs", f"The new graph is not valid ONNX. {problems[0]}", node=problems[0].node
        )
    sampler, agreed, why = Sampler(separate_sizes(sampled)), 0, "rounding hides too much"
    with np.errstate(all="ignore"), Allowance((sampled,), RUNS, given).in_force():
        for draw in (partial(sampler.given, given), sampler.ordinary):
            try:
                for sample in draw():
                    feeds, expected = case(sample)
                    if fault := _fault(new, sample._replace(feeds=feeds), expected):
                        finding = f"On {sample.title}, {fault}, against what {reference}."
                        return Verdict("differs", finding, inputs=dict(feeds))
                    agreed += 1
            except Swamped:
                continue
            except WorkbenchError as error:
                why = str(error).rstrip(".")
    if not agreed:
        return Verdict("unchecked", f"The outputs were not checked: {why}.")
    finding = f"The outputs are what {reference}, on {plural(agreed, 'sample')}."
    return Verdict("same", finding, notes=("This is a test on samples, not a proof.",))


def _fault(new: Runner, sample: Sample, expected: Sequence[Any]) -> str | None:
    try:
        run = GraphRun(new, sample, new.graph.outputs)
    except (OverBudget, Unsupported):
        raise
    except WorkbenchError as error:
        return f"the new graph fails ({str(error).rstrip('.')})"
    for value, array in zip(new.graph.outputs, expected, strict=False):
        if text := run.difference(value, array):
            return f"the output {quote(value.name)} {text}"
    return None
