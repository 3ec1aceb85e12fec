"""How large first pictures are, and how long they take: of the real models, and as graphs grow.

These stop at the finished SVG. `benchmarks.widget` goes on to the browser's paint, beside Netron.
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from xml.etree import ElementTree

import onnx
from onnx import TensorProto, helper

import workbench as wb
from tests.renderers.networks import transformer_gradients
from workbench.renderers.comparison import Comparison
from workbench.renderers.oplist import oplist_html
from workbench.renderers.picture import Picture
from workbench.renderers.scene import build_scene
from workbench.renderers.sides import compared_sides
from workbench.renderers.svg import scene_svg

from .measure import in_fresh_process, print_table
from .models import ALL_NAMES, NAMES, model_path

_SAMPLES = 12


def _seconds(work: Callable[[], object]) -> float:
    """One run, since a second would find its layout cached."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def _typical_and_worst(times: list[float]) -> str:
    return f"{statistics.median(times) * 1e3:.0f} / {max(times) * 1e3:.0f}" if times else "–"


def _open(graph: wb.Graph, key: str) -> str:
    return wb.draw(graph, open=key).svg


def _show(step: wb.Step) -> tuple[str, str]:
    comparison = Comparison.of(step)
    return Picture(compared_sides(comparison)).svg, oplist_html(comparison)


def _real_model(name: str) -> list[object]:
    """The first picture includes the start of Graphviz."""
    start = time.perf_counter()
    graph = wb.load(model_path(name))
    loading = time.perf_counter() - start
    drawing = _seconds(lambda: scene_svg(build_scene(graph)))
    cards = build_scene(graph).cards.values()
    keys = [card.scope for card in cards if card.scope][:_SAMPLES]
    opening = [_seconds(partial(_open, graph, key)) for key in keys]
    steps = wb.optimize(graph, check=False).steps
    stepping = [_seconds(partial(_show, step)) for step in steps[:: len(steps) // _SAMPLES + 1]]
    times = f"{loading:.2f}", f"{drawing:.2f}", *map(_typical_and_worst, (opening, stepping))
    return [name, f"{len(graph.nodes):,}", len(cards), *times]


def _pixels(graph: wb.Graph) -> str:
    svg = ElementTree.fromstring(wb.draw(graph).svg)
    return f"{int(svg.attrib['width']):,} × {int(svg.attrib['height']):,}"


def _sizes() -> Iterator[list[object]]:
    for name in ALL_NAMES:
        graph = wb.load(model_path(name))
        yield [name, _pixels(graph), _pixels(wb.optimize(graph, opset=24, check=False).graph)]
    yield ["the transformer example's gradients", _pixels(transformer_gradients()), ""]


def _residual_network(size: int, scoped: bool) -> onnx.ModelProto:
    nodes = []
    for i in range(size):
        op, inputs = ("Add", [f"v{i}", f"v{i - 9}"]) if i % 10 == 9 else ("Relu", [f"v{i}"])
        name = f"/layer.{i // 100}/block.{i // 10 % 10}/{op}_{i}" if scoped else ""
        nodes.append(helper.make_node(op, inputs, [f"v{i + 1}"], name))
    ends = ([helper.make_tensor_value_info(f"v{i}", TensorProto.FLOAT, [8])] for i in (0, size))
    graph = helper.make_graph(nodes, "residual", *ends)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def _growth() -> Iterator[list[object]]:
    scene_svg(build_scene(wb.examples.mlp()))  # starts Graphviz
    for scoped in (True, False):
        for size in (10_000, 30_000, 100_000):
            graph = wb.load(_residual_network(size, scoped))
            seconds = _seconds(lambda graph=graph: wb.draw(graph).svg)
            names = "scoped" if scoped else "none"
            yield [f"{size:,}", names, f"{seconds:.2f}", f"{seconds / size * 1e6:.1f}"]


def main() -> None:
    print_table("First pictures, in pixels", ["model", "as it came", "at opset 24"], _sizes())
    columns = ["model", "nodes", "cards", "load s", "first picture s", "scope ms", "step ms"]
    rows = (in_fresh_process(_real_model, name).result for name in NAMES)
    print_table("Pictures of real models (redraws: median / worst)", columns, rows)
    print_table("Pictures as graphs grow", ["nodes", "names", "s", "µs a node"], _growth())


if __name__ == "__main__":
    main()
