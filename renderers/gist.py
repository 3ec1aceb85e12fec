"""What some ops do, in the few words that a paper's diagram would have: "Conv, Gelu, residual"."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ..engine.ir.graph import ABSENT, Graph, Node, Value, working_nodes
from ..engine.ir.index import index_of
from ..engine.ir.traits import family_of
from ..engine.support.errors import printable
from .roles import Roles

_WORDS = 4
# How much an op says of a model. From _POOL up it is a layer, which others gather around.
_GLUE, _LAYOUT, _ARITHMETIC, _NORM, _RESIDUAL, _ACTIVATION, _POOL, _LAYER, _MIXER = range(9)
_RANKS = {
    "layer": _LAYER,
    "custom": _LAYER,
    "activation": _ACTIVATION,
    "normalisation": _NORM,
    "layout": _LAYOUT,
    "shape": _LAYOUT,
    "type": _GLUE,
}
_HEARTS = {"Add", "Erf", "Gather", "HardSigmoid", "Sigmoid", "Softmax", "Sqrt", "Tanh"}
LAYER_WEIGHT = 5


class Word(NamedTuple):
    text: str
    rank: int


class Gist:
    """For the ops of one graph or body."""

    def __init__(self, graph: Graph) -> None:
        self._header, self.index, self._ops = graph.header, index_of(graph), working_nodes(graph)
        self.roles = Roles(graph, self._ops)
        self._by_op: dict[str, Word] = {}
        self._by_node: dict[Node, Word] = {}

    def plain_word(self, node: Node) -> Word:
        """By its op alone."""
        if node.op not in self._by_op:
            self._by_op[node.op] = _word_for(node.op_type, family_of(node, self._header))
        return self._by_op[node.op]

    def word(self, node: Node) -> Word:
        """An op that is the heart of something spelt out, as Erf is of Gelu, stands for that."""
        if node.op not in _HEARTS:
            return self.plain_word(node)
        if node not in self._by_node:
            self._by_node[node] = self._spelt_out(node) or self.plain_word(node)
        return self._by_node[node]

    def is_glue(self, node: Node) -> bool:
        return self.plain_word(node).rank == _GLUE

    def is_activation_or_glue(self, node: Node) -> bool:
        return self.plain_word(node).rank in (_ACTIVATION, _GLUE)

    def is_layer(self, node: Node) -> bool:
        if node.bodies:
            return any(gist_of(body).has_layers for body in node.bodies.values())
        word = self.word(node) if node.op == "Gather" else self.plain_word(node)
        return word.rank >= _POOL

    def weight(self, nodes: Iterable[Node]) -> int:
        """How much of the model they are: serving ops count for nothing, and layers for most."""
        total = 0
        for node in nodes:
            if node.bodies:
                total += 1 + sum(gist_of(body).whole_weight for body in node.bodies.values())
            elif node not in self.roles.serving:
                total += LAYER_WEIGHT if self.is_layer(node) else not self.is_glue(node)
        return total

    def words(self, nodes: Iterable[Node]) -> Counter[Word]:
        found = Counter[Word]()
        for node in nodes:
            if node not in self.roles.serving:
                found[self.word(node)] += 1
                for body in node.bodies.values():
                    found += gist_of(body).all_words
        return found

    @cached_property
    def has_layers(self) -> bool:
        return any(map(self.is_layer, self._ops))

    @cached_property
    def whole_weight(self) -> int:
        return self.weight(self._ops)

    @cached_property
    def all_words(self) -> Counter[Word]:
        return self.words(self._ops)

    def _spelt_out(self, node: Node) -> Word | None:
        first = node.input(0)
        match node.op:
            case "Add" if self._is_residual(node):
                return Word("residual", _RESIDUAL)
            case "Erf" if any(reader.op == "Add" for reader in self._readers(node)):
                return Word("Gelu", _ACTIVATION)
            case "Gather" if self.roles.is_weight(first) and first.rank == 2:
                return Word("embedding", _LAYER)
            case "Sigmoid" if any(r.op == "Mul" and first in r.inputs for r in self._readers(node)):
                return Word("Swish", _ACTIVATION)
            case "Sigmoid" | "HardSigmoid" if self._gates_by_a_mean(node):
                return Word("squeeze-excite", _POOL)
            case "Tanh" if self._follows_a_cube(first):
                return Word("Gelu", _ACTIVATION)
            case "Softmax" if self._weighs_values(node):
                return Word("attention", _MIXER)
            case "Sqrt" if any(maker.op == "ReduceMean" for maker in self._ancestors(first, 2)):
                return Word("norm", _NORM)
        return None

    def _is_residual(self, node: Node) -> bool:
        """It adds a layer's result to an activation that also went another way."""
        if len(node.reads) != 2 or not all(map(self.roles.is_signal, node.reads)):
            return False
        return any(
            self._forks(skip) and any(map(self.is_layer, self._ancestors(branch, 6, skip)))
            for skip, branch in (node.reads, node.reads[::-1])
        )

    def _forks(self, value: Value) -> bool:
        readers = (r for r in self.index.readers(value)[:8] if r not in self.roles.serving)
        return any(reader.op != "Add" for reader in readers)

    def _follows_a_cube(self, value: Value) -> bool:
        """As in tanh(c · (x + 0.044715 x³))."""
        sums = (maker for maker in self._ancestors(value, 2) if maker.op == "Add")
        terms = (term for node in sums for term in node.reads)
        return any(maker.op == "Pow" for term in terms for maker in self._ancestors(term, 2))

    def _gates_by_a_mean(self, node: Node) -> bool:
        means = ("GlobalAveragePool", "ReduceMean")
        return any(reader.op == "Mul" for reader in self._readers(node)) and any(
            maker.op in means for maker in self._ancestors(node.input(0), 10)
        )

    def _weighs_values(self, node: Node) -> bool:
        """Whether its result, perhaps masked or moved, is multiplied with an activation."""
        ring = [node]
        for _ in range(4):
            ring = [reader for near in ring[:4] for reader in self._readers(near)]
            products = [near for near in ring if near.op in ("MatMul", "Einsum")]
            if any(all(map(self.roles.is_signal, near.reads)) for near in products):
                return True
            ring = [near for near in ring if not self.is_layer(near)]
        return False

    def _readers(self, node: Node) -> list[Node]:
        return self.index.readers(node.output) if node.outputs else []

    def _ancestors(self, value: Value, steps: int, until: Value = ABSENT) -> Iterator[Node]:
        """Its maker, the maker of that one's first activation, and so on."""
        for _ in range(steps):
            if value is until or (maker := self.index.producer(value)) is None:
                return
            yield maker
            value = next(filter(self.roles.is_signal, maker.reads), ABSENT)


_gists: WeakKeyDictionary[Graph, Gist] = WeakKeyDictionary()


def gist_of(graph: Graph) -> Gist:
    return _gists.get(graph) or _gists.setdefault(graph, Gist(graph))


def _word_for(op: str, family: str) -> Word:
    if "Attention" in op and family in ("layer", "custom"):
        return Word("attention", _MIXER)
    if op in ("Dropout", "Identity"):
        return Word(op, _GLUE)
    if op in ("ConvTranspose", "GRU", "LSTM", "RNN", "Loop", "Scan"):
        return Word(op, _MIXER)
    if "Pool" in op or op in ("Resize", "Upsample"):
        return Word(op, _POOL)
    return Word(short_op(op), _RANKS.get(family, _ARITHMETIC))


def short_op(op: str) -> str:
    return printable(op.replace("Normalization", "Norm"), 20)


def phrase(words: Counter[Word]) -> str:
    """The most telling few, in the order that they first run in."""
    best = max((word.rank for word in words), default=_GLUE)
    if best == _GLUE:
        return "copies and casts" if words else "shapes and masks"
    least = _NORM if best >= _NORM else best
    telling = sorted((w for w in words if w.rank >= least), key=lambda w: (-w.rank, -words[w]))
    # The best of each rank go first, so that three kinds of layer leave room for their activation.
    firsts = list({word.rank: word for word in reversed(telling)}.values())[::-1]
    chosen = list(dict.fromkeys(firsts + telling))[:_WORDS]
    return ", ".join(word.text for word in words if word in chosen)
