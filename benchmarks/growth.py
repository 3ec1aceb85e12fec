"""How the optimiser's time grows with the graph, on shapes of graph that invite quadratic work."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from functools import partial

import onnx

import workbench as wb
from workbench.renderers.report import report_html

from .measure import cpu_time, in_fresh_process, print_table
from .optimizer import chain

SMALL, LARGE = 1000, 10_000
SHALLOW, DEEP = 3, 28


def _parsed(lines: list[str], outputs: str = "y", weights: str = "") -> wb.Graph:
    graph = f"g (float[2, 4] x) => ({outputs}) <{weights}> {{ {' '.join(lines)} }}"
    return wb.load(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> {graph}'))


def _names(stem: str, count: int) -> str:
    return ", ".join(f"{stem}{k}" for k in range(count))


def identities_into_a_sum(nodes: int) -> wb.Graph:
    return _parsed(
        [*(f"v{k} = Identity(x)" for k in range(nodes)), f"y = Sum({_names('v', nodes)})"]
    )


def identities_as_outputs(nodes: int) -> wb.Graph:
    lines = [f"a{k} = Elu<alpha = {k}.5>(x) v{k} = Identity(a{k})" for k in range(nodes // 2)]
    return _parsed(lines, _names("v", nodes // 2))


def constants_into_a_concat(nodes: int) -> wb.Graph:
    lines = [
        f"c{k} = Constant<value_floats = [{k}.5]>() v{k} = Neg(c{k})" for k in range(nodes // 2)
    ]
    joined = f"y = Concat<axis = 0>(flat, {_names('v', nodes // 2)})"
    return _parsed([*lines, "s = Constant<value_ints = [8]>() flat = Reshape(x, s)", joined])


def chain_of_concats(nodes: int) -> wb.Graph:
    lines = [f"v{k + 1} = Concat<axis = 0>(v{k}, x)" for k in range(nodes)]
    return _parsed(["v0 = Neg(x)", *lines], f"v{nodes}")


def identical_branches(nodes: int) -> wb.Graph:
    lines = [f"a{k} = Sin(x) v{k} = Tanh(a{k})" for k in range(nodes // 2)]
    return _parsed([*lines, f"y = Concat<axis = 0>({_names('v', nodes // 2)})"])


def parallel_matmuls(nodes: int) -> wb.Graph:
    weights = ", ".join(f"float[4, 1] w{k} = {{{k}, 1, 2, 3}}" for k in range(nodes))
    lines = [f"v{k} = MatMul(x, w{k})" for k in range(nodes)]
    return _parsed([*lines, f"y = Sum({_names('v', nodes)})"], weights=weights)


def nested_loops(depth: int) -> wb.Graph:
    """With one rewrite to make, in the innermost."""
    body = f"i = Identity(v{depth}) w{depth} = Sin(i)"
    for k in range(depth, 0, -1):
        ports = f"(int64 i{k}, bool c{k}, float[2, 4] v{k}) => (bool d{k}, float[2, 4] w{k})"
        inner = f"b{k} {ports} {{ d{k} = Identity(c{k}) {body} }}"
        body = f"w{k - 1} = Loop(n, , v{k - 1})<body = {inner}>"
    graph = f"g (float[2, 4] v0, int64 n) => (w0) {{ {body} }}"
    return wb.load(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> {graph}'))


SHAPES: list[Callable[[int], wb.Graph]] = [
    chain,
    identities_into_a_sum,
    identities_as_outputs,
    constants_into_a_concat,
    chain_of_concats,
    identical_branches,
    parallel_matmuls,
]
JOBS: dict[str, Callable[[wb.Graph], object]] = {
    "optimize": lambda graph: wb.optimize(graph, check=False),
    "with the check": lambda graph: wb.optimize(graph),
    "passes.applicable": lambda graph: wb.passes.applicable(graph),
}


def time_job(job: str, shape: Callable[[int], wb.Graph], nodes: int) -> float:
    JOBS[job](shape(10))  # so that imports are not counted
    return cpu_time(partial(JOBS[job], shape(nodes)))


def time_report(depth: int) -> float:
    report_html(wb.optimize(nested_loops(1), check=False))
    return cpu_time(partial(report_html, wb.optimize(nested_loops(depth), check=False)))


def _growth(measure: Callable[[int], float], *sizes: int) -> str:
    small, large = (in_fresh_process(measure, size).result for size in sizes)
    return f"{large:.2f} s, × {large / small:.0f}"


def rows(names: list[str]) -> Iterator[list[str]]:
    for shape in SHAPES:
        if not names or shape.__name__ in names:
            cells = [_growth(partial(time_job, job, shape), SMALL, LARGE) for job in JOBS]
            yield [shape.__name__.replace("_", " "), *cells]


def main(names: list[str]) -> None:
    title = f"CPU time at {LARGE:,} nodes, and its ratio to that at {SMALL:,}"
    print_table(title, ["Graph", *JOBS], rows(names))
    title = f"CPU time at depth {DEEP}, and its ratio to that at {SHALLOW}"
    print_table(title, ["Graph", "Report"], [["nested loops", _growth(time_report, SHALLOW, DEEP)]])


if __name__ == "__main__":
    main(sys.argv[1:])
