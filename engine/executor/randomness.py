"""Which random numbers each node draws.

A node's stream depends on the run's seed, on its place among the graph's random nodes, and on the
loop iterations it is in. So a graph draws the same numbers after its other nodes are rewritten, its
functions are inlined or its dead nodes are removed, and whichever outputs are asked for.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..ir.graph import Graph, Node, needed_nodes, ruled_out_branch
from ..ir.header import Header
from ..ir.traits import RANDOM_OPS, is_random
from ..shapes.infer import function_body


def first_streams(graph: Graph, header: Header) -> dict[Node, int]:
    """For each node that draws, the number of its first stream. Dead nodes come last."""
    counts = {node: count for node in graph.nodes if (count := count_streams(node, header))}
    live = set(needed_nodes(graph.nodes, graph.outputs)) if counts else set()
    firsts, total = {}, 0
    for node in sorted(counts, key=lambda node: node not in live):
        firsts[node] = total
        total += counts[node]
    return firsts


def count_streams(node: Node, header: Header) -> int:
    if node.bodies:
        return sum(streams_by_body(node, header).values())
    if header.functions and _may_draw(header) and (body := function_body(node, header)):
        return _live_streams(body, body.header)
    return is_random(node)


def streams_by_body(node: Node, header: Header) -> dict[str, int]:
    """A branch that a known condition rules out has none, since a pass will remove it."""
    ruled_out = ruled_out_branch(node)
    return {
        name: 0 if name == ruled_out else _live_streams(body, header)
        for name, body in sorted(node.bodies.items())
    }


def stream(node: Node, seed: int, number: int, iteration: Sequence[int]) -> np.random.RandomState:
    """RandomState, because numpy promises that its numbers never change."""
    own = node.attributes.get("seed")
    if own is None:
        entropy = np.random.SeedSequence(seed, spawn_key=(number, *iteration))
        return np.random.RandomState(entropy.generate_state(4))
    own = int(own) % 2**32 if float(own).is_integer() else int(np.float32(own).view(np.uint32))
    return np.random.RandomState([own, *iteration] if iteration else own)


def _live_streams(graph: Graph, header: Header) -> int:
    return sum(count_streams(node, header) for node in needed_nodes(graph.nodes, graph.outputs))


def _may_draw(header: Header) -> bool:
    """Whether any local function might. Expanding each call to find out would be slow."""
    if header.calls.may_draw is None:
        header.calls.may_draw = any(
            node.op_type in (*RANDOM_OPS, "Dropout", "If", "Loop", "Scan", "SequenceMap")
            for function in header.functions.values()
            for node in function.node
        )
    return header.calls.may_draw
