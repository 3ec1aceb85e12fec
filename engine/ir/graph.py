"""The frozen records that a graph is made of: Value, Node and Graph.

Records compare by identity. An edit makes a new record with the old one's `id`, so that "the same
node, rewired" can be told from "another node". Names are only labels.
"""

from __future__ import annotations

import itertools
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Literal

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, ValueInfoProto

from ..support.display import Drawn
from ..support.errors import listed, plural, printable, quote
from ..support.ordering import in_running_order
from . import metadata
from .attributes import decode_attribute
from .dims import MaybeDim
from .header import FunctionKey, Header
from .metadata import read_annotations
from .schemas import plain_domain
from .sources import exported_source
from .tensor import Tensor
from .types import Array, DType, Shape, Type

if TYPE_CHECKING:
    from ..executor.trace import Trace

new_id = itertools.count(1).__next__

# The bytes of values that a trace holds on to, unless it is told otherwise.
TRACE_MEMORY = 256 << 20

NO_BODIES: Mapping[str, Graph] = MappingProxyType({})


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Value:
    """A graph input, a weight, or an output of a node."""

    name: str
    type: Type
    tensor: Tensor | None = None  # the contents of a weight or of a Constant's output
    default: Tensor | None = None  # what an input holds when the caller gives nothing
    info: ValueInfoProto | None = None  # how the file declared it
    learnable: bool = False  # a float scalar from `b.weight`, so no constant of an exporter's
    id: int = field(default_factory=new_id)

    @property
    def shape(self) -> Shape | None:
        """Each size as a number, a name or None; None itself when the rank is unknown."""
        return self.type.shape

    @property
    def dims(self) -> tuple[MaybeDim, ...] | None:
        """Like `shape`, with a symbol for each unknown size: equal dims are equal in every run."""
        return self.type.dims

    @property
    def rank(self) -> int | None:
        return None if self.type.dims is None else len(self.type.dims)

    @property
    def dtype(self) -> DType | None:
        return self.type.dtype

    @property
    def is_constant(self) -> bool:
        """True for a weight or a Constant's output; false for an input with a default."""
        return self.tensor is not None

    @property
    def array(self) -> Array | None:
        """The entries of a constant, read-only; None for any other value."""
        return None if self.tensor is None else self.tensor.array()

    def __bool__(self) -> bool:
        return self is not ABSENT

    def __repr__(self) -> str:
        return f"{printable(self.name)}: {self.type}" if self else "(absent)"


# Stands where an optional input or output is left out, as the empty name does in ONNX. It is falsy.
ABSENT = Value("", Type())


def constant(name: str, array: Array) -> Value:
    """A new weight, holding a copy of `array`."""
    tensor = Tensor.from_array(array)
    return Value(name, tensor.type(), tensor)


ProblemKind = Literal["dtype", "misfit", "name", "opset"]  # a Cast would solve the first


class Problem(str):
    """A sentence that says what is wrong. `node` is where, for one of a graph's `problems`."""

    kind: ProblemKind
    node: Node | None

    def __new__(cls, text: str, kind: ProblemKind = "misfit", node: Node | None = None) -> Problem:
        problem = super().__new__(cls, text)
        problem.kind, problem.node = kind, node
        return problem


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Node:
    """One op in a graph."""

    name: str
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    # Holds the op, attributes and metadata, and whatever we don't model. It is never changed, and
    # the names in it may be stale: the fields above are the truth.
    proto: NodeProto
    bodies: Mapping[str, Graph] = field(default_factory=lambda: NO_BODIES)
    built_at: str | None = None  # "file:line: code" of the builder call that made it
    problem: Problem | None = None  # why its inputs or attributes don't fit the op
    id: int = field(default_factory=new_id)
    op: str = field(init=False)  # "Conv", or "domain.Name" for an op outside the standard domain
    reads: tuple[Value, ...] = field(init=False)  # the inputs it has, then what its bodies capture

    def __post_init__(self) -> None:
        domain, op_type = self.domain, self.proto.op_type
        object.__setattr__(self, "op", f"{domain}.{op_type}" if domain else op_type)
        reads = self.inputs
        if ABSENT in reads:
            reads = tuple(filter(None, reads))
        if self.bodies:
            reads += tuple(dict.fromkeys(v for g in self.bodies.values() for v in g.captures))
        object.__setattr__(self, "reads", reads)

    @property
    def op_type(self) -> str:
        return self.proto.op_type

    @property
    def domain(self) -> str:
        return plain_domain(self.proto.domain)

    @property
    def attributes(self) -> dict[str, Any]:
        """The attributes that the node gives, as Python values. Subgraphs are in `bodies`."""
        is_constant = self.op == "Constant" and self.outputs and self.outputs[0].is_constant
        if is_constant and self.proto.attribute[0].name == "value":
            return {"value": self.outputs[0].array}  # its bytes may be in a weights file
        given = self.proto.attribute
        return {a.name: decode_attribute(a) for a in given if a.type != AttributeProto.GRAPH}

    @property
    def annotations(self) -> dict[str, Any]:
        return read_annotations(self.proto)

    @property
    def source(self) -> str | None:
        """The line of code that made it, as "file:line: code": an exporter's or a builder's."""
        return exported_source(self.proto) or self.built_at

    @property
    def broadcast(self) -> str:
        """A binary op's broadcast mode: "numpy", "none", "explicit" or "pdpd"."""
        return metadata.broadcast_mode(self.proto)

    @property
    def iteration(self) -> dict[str, Any] | None:
        """For a Loop that `iterate` made, the descriptions of its "inputs" and "outputs"."""
        return metadata.iteration(self.proto)

    @property
    def output(self) -> Value:
        """The first output."""
        return self.outputs[0]

    def input(self, index: int) -> Value:
        """An input that may have been left out; it is falsy then."""
        return self.inputs[index] if index < len(self.inputs) else ABSENT

    @property
    def label(self) -> str:
        """How messages refer to the node: its op, with its name or else its output's."""
        name = self.name or next((value.name for value in self.outputs if value), "")
        return f"{printable(self.op_type)} {quote(name)}" if name else printable(self.op_type)

    @property
    def function_key(self) -> FunctionKey:
        return self.proto.domain, self.proto.op_type, self.proto.overload

    def __repr__(self) -> str:
        inputs = ", ".join(printable(value.name) for value in self.inputs)
        return f"<{self.label} ({inputs}) -> {', '.join(map(repr, self.outputs))}>"


@dataclass(frozen=True, eq=False, repr=False)
class Graph(Drawn):
    """An immutable graph with ONNX's meaning. It draws itself in a notebook cell.

    >>> b = wb.Builder()
    >>> g = b.build(b.Relu(b.input("x", [2])))
    >>> g.ops
    ['Relu']
    """

    name: str
    inputs: tuple[Value, ...]
    outputs: tuple[Value, ...]
    nodes: tuple[Node, ...]  # each after the nodes that it reads; Constant nodes included
    weights: tuple[Value, ...]
    header: Header
    proto: GraphProto | None = None  # the source graph, less its nodes and weights
    # Set by the reader alone, and dropped by every edit: the file's declarations still hold.
    as_loaded: bool = field(default=False, init=False)

    @property
    def ops(self) -> list[str]:
        """The op types of the top level, in order. Constants are not listed."""
        return [node.op_type for node in self.nodes if node.op != "Constant"]

    @property
    def opset(self) -> int:
        return self.header.opset

    @property
    def problems(self) -> list[Problem]:
        """What keeps this graph from being valid ONNX. Empty for all but drafts and bad files."""
        from .problems import find_problems

        return find_problems(self)

    def to_onnx(self) -> ModelProto:
        """A new ModelProto that holds the whole graph, weights included."""
        from ..files.writer import to_model

        return to_model(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph in the format that the extension names. A failure loses nothing."""
        from ..files.saving import save

        save(self, path)

    def to_code(self, weights: str | os.PathLike[str] | None = None) -> str:
        """Builder code that makes this graph.

        Large weights are written to the .npz file `weights`, and the code reads them from it.
        Without `weights` they go to temporary files, which last until Python ends.
        """
        from ..codegen.code import to_code

        return to_code(self, weights)

    def run(
        self,
        feeds: Mapping[str, Any] | None = None,
        outputs: Iterable[str] | None = None,
        backend: str = "numpy",
        *,
        seed: int | None = None,
        max_iterations: int | None = None,
        providers: Sequence[Any] | None = None,
    ) -> dict[str, Any]:
        """The graph's outputs by name or, if `outputs` names them, any values inside it.

        Only what they need is computed. `seed` makes random ops repeat, and a Loop that passes
        `max_iterations` is an error. `providers` go with `backend="onnxruntime"`.

        >>> b = wb.Builder()
        >>> g = b.build(b.Relu(b.input("x", [2])))
        >>> list(g.run({"x": [-1, 2]}).values())
        [array([0., 2.], dtype=float32)]
        """
        from ..executor.running import compute, find_values

        limits: dict[str, Any] = {"seed": seed, "max_iterations": max_iterations}
        wanted = self.outputs if outputs is None else find_values(self, outputs)
        results = compute(self, feeds, wanted, backend, providers=providers, **limits)
        return {value.name: result for value, result in zip(wanted, results, strict=True)}

    def trace(
        self,
        feeds: Mapping[str, Any] | None = None,
        backend: str = "numpy",
        *,
        stop_at_nan: bool = False,
        paused: bool = False,
        memory: int = TRACE_MEMORY,
        seed: int | None = None,
        max_iterations: int | None = None,
        providers: Sequence[Any] | None = None,
    ) -> Trace:
        """Run and keep every value by name, with its statistics and its node's time.

        A node that fails ends the trace and is its `.error`. `stop_at_nan` pauses at the first NaN
        or infinity, and `paused` before the first node: go on with `.step()` or `.resume()`.
        Values beyond `memory` bytes are computed again when they are asked for.

        >>> b = wb.Builder()
        >>> g = b.build(b.Relu(b.Sqrt(b.input("x", [2]))))
        >>> g.trace({"x": [-1, 4]}).first_nan.node.op_type
        'Sqrt'
        """
        from ..executor.trace import Trace

        limits: dict[str, Any] = {"seed": seed, "max_iterations": max_iterations, "memory": memory}
        trace = Trace(self, feeds, backend, providers=providers, **limits)
        return trace if paused else trace.resume(stop_at_nan)

    @cached_property
    def captures(self) -> tuple[Value, ...]:
        """The values of enclosing graphs that this one reads."""
        own = set(own_values(self))
        read = itertools.chain(*(node.reads for node in self.nodes), self.outputs)
        return tuple(dict.fromkeys(value for value in read if value not in own))

    def __deepcopy__(self, memo: object = None) -> Graph:
        return self  # it never changes

    __copy__ = __deepcopy__

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickled as its model, so that it can go to another process."""
        from ..files.loading import load

        return load, (self.to_onnx(),)

    def __repr__(self) -> str:
        inputs, outputs = (listed(map(repr, side), 6) for side in (self.inputs, self.outputs))
        ops = plural(count_ops(self), "op")
        return f"<Graph {quote(self.name)}: {ops}, ({inputs}) -> ({outputs})>"


def own_values(graph: Graph) -> Iterator[Value]:
    """The values that `graph` defines, those in its nodes' bodies apart."""
    yield from graph.inputs
    yield from graph.weights
    for node in graph.nodes:
        yield from filter(None, node.outputs)


def all_graphs(graph: Graph) -> Iterator[Graph]:
    """`graph` and the bodies in it, at any depth."""
    yield graph
    for node in graph.nodes:
        for body in node.bodies.values():
            yield from all_graphs(body)


def all_values(graph: Graph) -> Iterator[Value]:
    """The values that `graph` defines, and those in its bodies."""
    return (value for inner in all_graphs(graph) for value in own_values(inner))


def all_nodes(graph: Graph) -> Iterator[Node]:
    """Every node, each followed by those in its bodies."""
    for node in graph.nodes:
        yield node
        for body in node.bodies.values():
            yield from all_nodes(body)


def inner_nodes(node: Node) -> list[Node]:
    """The nodes in its bodies, at any depth."""
    return [inner for body in node.bodies.values() for inner in all_nodes(body)]


def count_ops(graph: Graph) -> int:
    """The count that people are shown: with the ops in bodies, and without Constants."""
    return sum(node.op != "Constant" for node in all_nodes(graph))


def sorted_nodes(nodes: Sequence[Node]) -> list[Node]:
    """Each node after those that it reads. An order that already works is kept."""
    return in_running_order(
        nodes, lambda n: n.reads, lambda n: filter(None, n.outputs), lambda n: n.label
    )


def needed_nodes(
    nodes: Sequence[Node], wanted: Iterable[Value], known: Collection[Value] = ()
) -> list[Node]:
    """The nodes that `wanted` depends on, in order. None is needed for a value that is `known`."""
    needed, found = {value for value in wanted if value and value not in known}, []
    for node in reversed(nodes):
        if not needed.isdisjoint(node.outputs):
            needed.update([v for v in node.reads if v not in known] if known else node.reads)
            found.append(node)
    return found[::-1]


def values_read(nodes: Iterable[Node], outputs: Iterable[Value] = ()) -> set[Value]:
    """What these nodes read, and the outputs, which a caller reads."""
    return {*outputs, *(value for node in nodes for value in node.reads)}


def copied_from(graph: Graph, value: Value) -> Value:
    """The value that Identity nodes hand on as `value`; itself, if it is no copy."""
    for node in reversed(graph.nodes):
        if node.op == "Identity" and node.outputs == (value,):
            value = node.input(0)
    return value


def ruled_out_branch(node: Node) -> str | None:
    """The body that an If never runs, if its condition is known."""
    condition = node.input(0).type.data if node.op == "If" else None
    return "then_branch" if condition == (0,) else "else_branch" if condition == (1,) else None


def rewired(node: Node, changes: Mapping[Value, Value]) -> Node:
    """`node` with values swapped wherever it reads or makes them, in its bodies too."""
    bodies = {name: _rewired_graph(body, changes) for name, body in node.bodies.items()}
    return Node(
        node.name,
        tuple([changes.get(value, value) for value in node.inputs]),
        tuple([changes.get(value, value) for value in node.outputs]),
        node.proto,
        bodies or node.bodies,
        node.built_at,
        node.problem,
        node.id,
    )


def _rewired_graph(graph: Graph, changes: Mapping[Value, Value]) -> Graph:
    if not any(value in changes for value in graph.captures):
        return graph
    nodes = (rewired(n, changes) if any(v in changes for v in n.reads) else n for n in graph.nodes)
    outputs = (changes.get(value, value) for value in graph.outputs)
    return replace(graph, nodes=tuple(nodes), outputs=tuple(outputs))


def is_constant(node: Node) -> bool:
    """True for a Constant node, unless it is broken."""
    return node.op == "Constant" and len(node.outputs) == 1 and node.output.is_constant


def working_nodes(graph: Graph) -> list[Node]:
    """All but the Constant nodes, which count as weights."""
    return [node for node in graph.nodes if not is_constant(node)]
