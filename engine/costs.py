"""What a graph costs: its ops, its parameters and the arithmetic of one run."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from typing import NamedTuple

from .ir import dims, traits
from .ir.graph import Graph, Node, Value, all_graphs, all_nodes
from .ir.header import Header
from .ir.tensor import TRACKED_ENTRIES
from .ir.types import is_float
from .shapes.infer import function_body


class Costs(NamedTuple):
    """A multiply-add is 2 FLOPs. A loop's body counts once, and an If counts its dearer branch."""

    ops: Counter[str]  # by op type, with those in bodies; Constants are not ops
    parameters: int
    weight_bytes: int
    flops: int
    assumed: bool  # some size is known only at run time, and was taken as 1
    uncounted: int  # nodes whose FLOPs are left out: of unknown rank, or custom ops


def costs(graph: Graph) -> Costs:
    ops = Counter(node.op_type for node in all_nodes(graph) if node.op != "Constant")
    constants = [value for inner in all_graphs(graph) for value in _constants(inner)]
    tensors = (value.tensor or value.default for value in constants)
    counter = _FlopCounter()
    flops = counter.of_graph(graph)
    weight_bytes = sum(tensor.nbytes for tensor in tensors if tensor)
    parameters = count_parameters(constants)
    return Costs(ops, parameters, weight_bytes, flops, counter.assumed, counter.uncounted)


def _constants(graph: Graph) -> list[Value]:
    held = (value for node in graph.nodes if node.op == "Constant" for value in node.outputs)
    return [*graph.weights, *held, *graph.inputs]


def count_parameters(values: Iterable[Value]) -> int:
    """The entries of the weights among `values`. Scalars, shapes and axes are not parameters."""
    total = 0
    for value in values:
        tensor = value.tensor or value.default
        if tensor is not None and tensor.shape and (dtype := value.dtype) is not None:
            is_index = dtype.itemsize > 2 and tensor.size <= TRACKED_ENTRIES
            total += tensor.size if not is_index or is_float(dtype) else 0
    return total


def file_bytes(graph: Graph) -> int:
    """About what the model takes on disk."""
    tensors = (v.tensor or v.default for inner in all_graphs(graph) for v in _constants(inner))
    protos = (*(node.proto for node in all_nodes(graph)), *graph.header.functions.values())
    held = sum(tensor.nbytes for tensor in tensors if tensor)
    return held + sum(proto.ByteSize() + _NAME_BYTES for proto in protos)


def flops_of(node: Node, header: Header) -> int:
    """For a node with plain sizes. 0 where they cannot be counted."""
    return _FlopCounter().of_graph(Graph("", (), (), (node,), (), header))


def work_of(nodes: int = 0, entries: int = 0, flops: int = 0) -> float:
    """The work of running nodes that read and write so many entries, in about seconds of a core."""
    return nodes * 1.5e-5 + entries * 6e-10 + flops * 2.5e-11


_NAME_BYTES = 32  # a built node's proto holds no names
_GROWTH = 2


class Workload:
    """What one run of a graph goes through, at any sizes."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        nodes = [node for node in all_nodes(graph) if node.op != "Constant"]
        self._nodes = len(nodes)
        computing = (node for node in nodes if traits.FLOPS_PER_ENTRY.get(node.op, 1))
        values = [v for node in computing for v in node.inputs]
        values += (value for node in nodes for value in node.outputs)
        self._shapes = Counter(value.dims for value in values if value.dims)
        self._inner = _symbols(self._shapes) - _symbols(value.dims or () for value in graph.inputs)

    def at(self, sizes: Mapping[str, int]) -> tuple[int, int, int]:
        """Its nodes, the entries that they read and write, and their FLOPs."""
        # A size that depends on the data, as the length of speech does, grows with the inputs.
        guess = _GROWTH * max(sizes.values(), default=0) or 1
        counter = _FlopCounter(dict.fromkeys(self._inner, guess) | dict(sizes))
        entries = (n * math.prod(map(counter.size, shape)) for shape, n in self._shapes.items())
        return self._nodes, sum(entries), counter.of_graph(self._graph)


def _symbols(shapes: Iterable[tuple[dims.MaybeDim, ...]]) -> set[str]:
    return set[str]().union(*map(dims.symbols_in, {dim for shape in shapes for dim in shape}))


class _UnknownRank(Exception):
    pass


class _FlopCounter:
    """A dimension is 1, unless `sizes` is given. Then it is each symbol left out that is 1."""

    def __init__(self, sizes: Mapping[str, int] | None = None) -> None:
        self._given = sizes
        self.size = cache(self._size)
        self.assumed = False
        self.uncounted = 0
        self._calls: dict[object, int] = {}

    def of_graph(self, graph: Graph) -> int:
        total = 0
        for node in graph.nodes:
            try:
                total += self._of_node(node, graph.header)
            except (_UnknownRank, IndexError):  # or too few inputs or axes, in a draft
                self.uncounted += 1
        return total

    def sizes(self, value: Value) -> list[int]:
        if value.dims is None:
            raise _UnknownRank
        self.assumed |= not all(isinstance(dim, int) for dim in value.dims)
        return list(map(self.size, value.dims))

    def _size(self, dim: dims.MaybeDim) -> int:
        if isinstance(dim, int) or self._given is None:
            return dim if isinstance(dim, int) else 1
        sizes = {symbol: self._given.get(symbol, 1) for symbol in dims.symbols_in(dim)}
        return max(dims.evaluate(dim, sizes) or 1, 1)

    def entries(self, value: Value) -> int:
        return math.prod(self.sizes(value))

    def _of_node(self, node: Node, header: Header) -> int:
        per_entry = traits.FLOPS_PER_ENTRY.get(node.op, 1)
        if not per_entry or (node.outputs and node.output.type.data is not None):
            return 0  # the second is arithmetic on shapes
        if node.bodies:
            return max(map(self.of_graph, node.bodies.values()))
        if node.function_key in header.functions:
            return self._of_call(node, header)
        if not node.problem and (formula := _FORMULAS.get(node.op)):
            return formula(self, node)
        if node.domain or node.problem:
            raise _UnknownRank
        return self.entries(node.output) * per_entry

    def _of_call(self, node: Node, header: Header) -> int:
        attributes = tuple(a.SerializeToString() for a in node.proto.attribute)
        key = node.function_key, attributes, tuple((v.shape, v.type.data) for v in node.inputs)
        if key not in self._calls:
            self._calls[key] = 0  # a function that calls itself ends here
            body = function_body(node, header)
            self._calls[key] = self.of_graph(body) if body else 0
        return self._calls[key]


def _conv(count: _FlopCounter, node: Node) -> int:
    weight, bias = (3, 8) if node.op == "QLinearConv" else (1, 2)
    # A transposed convolution spreads each input entry, where a plain one gathers for each output.
    places = node.inputs[0] if node.op == "ConvTranspose" else node.output
    products = count.entries(places) * math.prod(count.sizes(node.inputs[weight])[1:])
    has_bias = node.op != "ConvInteger" and bool(node.input(bias))
    return 2 * products + count.entries(node.output) * has_bias


def _matmul(count: _FlopCounter, node: Node) -> int:
    return 2 * count.entries(node.output) * count.sizes(node.inputs[0])[-1]


def _gemm(count: _FlopCounter, node: Node) -> int:
    inner = count.sizes(node.inputs[0])[-2:][0 if node.attributes.get("transA") else -1]
    return count.entries(node.output) * (2 * inner + bool(node.input(2)))


def _fused_matmul(count: _FlopCounter, node: Node) -> int:
    inner = count.sizes(node.inputs[0])[-2 if node.attributes.get("transA") else -1]
    return 2 * count.entries(node.output) * inner


def _pool(count: _FlopCounter, node: Node) -> int:
    return count.entries(node.output) * int(math.prod(node.attributes.get("kernel_shape", ())))


def _reduction(count: _FlopCounter, node: Node) -> int:
    return count.entries(node.inputs[0])


def _recurrent(count: _FlopCounter, node: Node) -> int:
    steps = math.prod(count.sizes(node.inputs[0])[:2])
    return 2 * steps * (count.entries(node.inputs[1]) + count.entries(node.inputs[2]))


def _attention(count: _FlopCounter, node: Node) -> int:
    """Queries times keys, then scores times values."""
    keys = count.sizes(node.inputs[1])[-2] + (
        count.sizes(node.input(4))[-2] if node.input(4) else 0
    )
    return 2 * keys * (count.entries(node.inputs[0]) + count.entries(node.output))


def _einsum(count: _FlopCounter, node: Node) -> int:
    terms = str(node.attributes.get("equation")).replace(" ", "").partition("->")[0].split(",")
    sizes: dict[str, int] = {}
    for term, value in zip(terms, node.inputs, strict=False):
        shape = count.sizes(value)
        batch = range(len(shape) - len(term.replace("...", "")), 0, -1)
        letters = term.replace("...", "".join(map(chr, batch)))  # aligned at their ends
        for letter, size in zip(letters, shape, strict=False):
            sizes[letter] = max(size, sizes.get(letter, 0))
    return len(terms) * math.prod(sizes.values())


_FORMULAS: dict[str, Callable[[_FlopCounter, Node], int]] = {
    **dict.fromkeys((*traits.CONV_OPS, "ConvTranspose"), _conv),
    **dict.fromkeys(traits.MATMUL_OPS, _matmul),
    **dict.fromkeys(traits.POOL_OPS, _pool),
    **dict.fromkeys(traits.RECURRENT_OPS, _recurrent),
    **dict.fromkeys((*traits.REDUCE_OPS, *traits.GLOBAL_POOL_OPS, "ArgMax", "ArgMin"), _reduction),
    "Attention": _attention,
    "Einsum": _einsum,
    "Gemm": _gemm,
    # onnxruntime's own products, in which a quantised or an optimised model does most of its work.
    "com.microsoft.FusedConv": _conv,
    "com.microsoft.FusedGemm": _gemm,
    "com.microsoft.FusedMatMul": _fused_matmul,
    **{
        f"com.microsoft.{op}": _matmul
        for op in ("DynamicQuantizeMatMul", "MatMulBnb4", "MatMulIntegerToFloat", "MatMulNBits")
    },
}
