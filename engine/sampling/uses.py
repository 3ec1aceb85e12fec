"""Where the entries of each input end up: in an index, a size, a divisor or plain arithmetic."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from ..ir.graph import Graph, Node, Value
from ..ir.header import Header
from ..ir.index import CAPTURED, Index
from ..ir.traits import MOVING_OPS, SHAPE_READING_OPS
from ..shapes.infer import function_body
from ..support.progress import checkpoint

# These hand on the entries of their first input as they are.
_CARRIERS = MOVING_OPS | {"Cast", "CastLike"}

# By op, the inputs whose entries are indices, and those whose entries decide a size or a count.
INDEX_SLOTS = {
    **dict.fromkeys(("ai.onnx.ml.ArrayFeatureExtractor", "Gather", "GatherElements"), (1,)),
    **dict.fromkeys(("GatherND", "Scatter", "ScatterElements", "ScatterND"), (1,)),
    **dict.fromkeys(("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"), (1,)),
    "CumSum": (1,),
    "OneHot": (0,),
    "RoiAlign": (2,),
    "RotaryEmbedding": (3,),
    "SequenceAt": (1,),
}
SIZE_SLOTS = {
    **dict.fromkeys(("Expand", "OneHot", "Pad", "Reshape", "Tile", "TopK", "Upsample"), (1,)),
    **dict.fromkeys(("ConstantOfShape", "Loop"), (0,)),
    "Range": (0, 1, 2),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
}


class Use(NamedTuple):
    node: Node
    slot: int
    offset: int = 0  # what was added to the entries on their way here

    def is_among(self, slots: Mapping[str, tuple[int, ...]]) -> bool:
        return self.slot in slots.get(self.node.op, ())


class Flow:
    """The readers of every value, through bodies and function calls too."""

    def __init__(self, graph: Graph) -> None:
        self.index = Index()
        self.nodes: list[Node] = []
        self.aliases: dict[Value, list[Value]] = {}
        self._add(graph, graph.header)

    def uses(self, value: Value) -> Iterator[Use]:
        """The readers of the entries of `value`, also after they were moved about or shifted."""
        pending, seen = [(value, 0)], {value}
        while pending:
            value, offset = pending.pop()
            onward = [(alias, offset) for alias in self.aliases.get(value, ())]
            for node, slot in self.index.uses(value):
                if slot == CAPTURED:  # the reader in the body has its own turn
                    continue
                yield Use(node, slot, offset)
                if (shift := _shift(node, slot)) is not None:
                    onward += [(output, offset + shift) for output in node.outputs]
            pending += [item for item in onward if item[0] not in seen]
            seen.update(item[0] for item in onward)

    def reaching(self, slots: Mapping[str, tuple[int, ...]]) -> set[Value]:
        """The values whose entries have any bearing on these inputs of these ops."""
        sources: dict[Value, list[Value]] = {}
        for value, aliases in self.aliases.items():
            for alias in aliases:
                sources.setdefault(alias, []).append(value)
        pending = [v for n in self.nodes for i in slots.get(n.op, ()) if (v := n.input(i))]
        found = set(pending)
        while pending:
            maker = self.index.producer(value := pending.pop())
            read = maker.reads if maker and maker.op not in SHAPE_READING_OPS else ()
            new = {*read, *sources.get(value, ())} - found
            found |= new
            pending += new
        return found

    def origin(self, value: Value) -> Node | None:
        """The node that computed these entries, before any moved them about."""
        while (maker := self.index.producer(value)) and maker.op in _CARRIERS:
            value = maker.input(0)
        return maker

    def _add(self, graph: Graph, header: Header) -> None:
        checkpoint()
        for node in graph.nodes:
            if header.functions and not node.problem and (body := function_body(node, header)):
                self._add(body, body.header)
                self._join(body.outputs, node.outputs)
                continue
            self.nodes.append(node)
            self.index.link(node)
            for body in node.bodies.values():
                self._add(body, header)
                first = {"If": len(node.inputs), "Loop": 2}.get(node.op, 0)
                self._join(node.inputs[first:], body.inputs[first:])
                self._join(body.outputs[node.op == "Loop" :], node.outputs)

    def _join(self, sources: tuple[Value, ...], targets: tuple[Value, ...]) -> None:
        for source, target in zip(sources, targets, strict=False):
            self.aliases.setdefault(source, []).append(target)


def _shift(node: Node, slot: int) -> int | None:
    """What the node adds to the entries of this input; None if it does anything else to them."""
    if node.op == "Concat" or (node.op in _CARRIERS and slot == 0) or (node.op == "Where" and slot):
        return 0
    if node.op == "Add" or (node.op == "Sub" and slot == 0):
        other = set(node.input(1 - slot).type.data or ())
        if len(other) == 1 and isinstance(number := other.pop(), int):
            return number if node.op == "Add" else -number
    return None
