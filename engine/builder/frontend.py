"""The methods that builders share. They check their arguments, and hand the work to an emitter."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from types import MethodType
from typing import Any

from onnx import FunctionProto

from ..ir.graph import Graph, Node, Value
from ..support.errors import WorkbenchError, quote
from . import iterate as loops
from .annotations import added_annotations, read_annotation, with_annotations
from .custom import add_custom, define_function
from .declarations import NOT_GIVEN, checked_name, declared_input
from .emitter import Dialect, Emitter
from .handle import Handle, Handles, one_or_all
from .listings import ListedOutputs, ListedValues
from .literals import literal
from .op_methods import method_for, op_forms
from .operators import apply_operator


class OpBuilder:
    """Every op as a method. Each call adds all that it needs, or nothing."""

    _emitter: Emitter

    @property
    def opset(self) -> int:
        """The version of ONNX's standard ops that this graph uses."""
        return self._emitter.opset

    def weight(self, array: Any, name: Any = None, dtype: Any = None) -> Handle:
        """A constant that holds a copy of `array`. Python's floats become float32.

        >>> wb.Builder().weight([1.0, 2.0], "w")
        w: float32[2]
        """
        if isinstance(array, str) and not isinstance(name, str | None):
            array, name = name, array
        return self._emitter.atomically(Emitter.add_weight, literal(array, dtype), name)

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        """Prefix the names of all that is made inside.

        >>> b = wb.Builder()
        >>> with b.scope("block"):
        ...     b.Relu(b.input("x", [2])).name
        'block/Relu'
        """
        b = self._emitter.active
        outer = b.scope
        b.scope = f"{outer}{name}/" if checked_name(name) else outer
        try:
            yield
        finally:
            b.scope = outer

    def subgraph(self, name: str = "body") -> SubBuilder:
        """A builder for a body of If, Loop, Scan or `iterate`. It may read this graph's values.

        >>> b = wb.Builder()
        >>> x, then = b.input("x", [2]), b.subgraph("then")
        >>> _ = then.output(then.Relu(x))
        >>> b.If(b.input("c", [], "bool"), then_branch=then, else_branch=lambda: -x).shape
        (2,)
        """
        return SubBuilder(self._emitter.active.for_body(checked_name(name)))

    def custom(self, op_type: str, /, *inputs: Any, **keywords: Any) -> Any:
        """An op that ONNX does not define. It is drawn and saved, and `wb.kernel` makes it run.

        `outputs=` lists (dtype, shape) for each output. `domain=` and `version=` say whose op it
        is. Other keywords are attributes, as is all in the dict `attributes=`.

        >>> b = wb.Builder()
        >>> b.custom("Scale", b.input("x", [2]), domain="my", outputs=[("float32", [2])], by=3.0)
        Scale: float32[2]
        """
        return self._emitter.atomically(add_custom, op_type, inputs, keywords)

    def define(self, function: FunctionProto) -> None:
        """Add one of ONNX's own model-local functions, which `custom` then calls by name."""
        if not isinstance(function, FunctionProto):
            raise WorkbenchError(f"define takes an onnx.FunctionProto, not {quote(function)}.")
        self._emitter.atomically(define_function, function)

    def iterate(
        self, body: Any, *inputs: Any, outputs: Any = None, count: Any = None, **options: Any
    ) -> Any:
        """Run `body` once for each part of the sliced inputs, or else `count` times.

        Each input is `sliced(...)`, `carried(...)` or a plain value, which is invariant; the body
        gets one value for each. `outputs` lists `last(...)` and `concatenated(...)` of what the
        body returns, by default the last of each.

        >>> b = wb.Builder()
        >>> x = b.input("x", [6])
        >>> sums = b.iterate(
        ...     lambda part, total: total + part,
        ...     b.sliced(x, part_size=2),
        ...     b.carried([0.0, 0.0]),
        ...     outputs=[b.concatenated(0)],
        ... )
        >>> b.build(sums).run({"x": [1, 2, 3, 4, 5, 6]})[sums.name].tolist()
        [1.0, 2.0, 4.0, 6.0, 9.0, 12.0]
        """
        given = options.pop("inputs", inputs)
        if len(given) == 1 and isinstance(given[0], list | tuple):
            given = given[0]
        return self._emitter.atomically(loops.add_loop, body, given, outputs, count, options)

    sliced = staticmethod(loops.sliced)
    carried = staticmethod(loops.carried)
    invariant = staticmethod(loops.invariant)
    last = staticmethod(loops.last)
    concatenated = staticmethod(loops.concatenated)

    def wire(self, value: Value) -> Handle:
        """A value of a Graph, as one that takes Python's operators."""
        return self._emitter.wire(value)

    def __getattr__(self, op_type: str) -> Callable[..., Handle]:
        if op_type.startswith("_"):
            raise AttributeError(op_type)
        return MethodType(method_for(op_type, self._emitter.header), self)

    def __dir__(self) -> Iterable[str]:
        return [*super().__dir__(), *op_forms(self._emitter.header)]


class GraphBuilder(OpBuilder):
    """What a `Builder` and a sub-builder share: inputs, outputs, annotations and finding by name.

    Wherever a method takes a node, it also takes the node's name or a value that it makes.
    """

    def __init__(self, emitter: Emitter) -> None:
        self._emitter = emitter
        self._transaction = emitter.transaction

    def input(
        self, name: Any = None, shape: Any = NOT_GIVEN, dtype: Any = NOT_GIVEN, default: Any = None
    ) -> Handle:
        """An input, float32 unless `dtype` says otherwise.

        Each size is a number, a name, or None when it is unknown; `shape=None` leaves the rank
        unknown. With a `default` array, a caller may leave the input out.

        >>> wb.Builder().input("x", ["N", 3], "int64")
        x: int64[N,3]
        """
        if isinstance(name, list | tuple):  # the name is left out
            name, shape, dtype = None, name, dtype if shape is NOT_GIVEN else shape
        type_, tensor = declared_input(shape, dtype, default)
        if not type_.is_known and not self._emitter.outer:
            raise WorkbenchError(
                f"The input {quote(name or 'input')} has no type, which only a subgraph's input "
                "may lack. Give its shape (None if even the rank is unknown), and its dtype "
                "unless that is float32."
            )
        if self._emitter.inner:
            raise WorkbenchError("A body that is a function has its parameters as its only inputs.")
        return self._emitter.atomically(Emitter.add_input, name, type_, tensor)

    def output(self, *values: Any) -> Any:
        """Mark values as outputs, after those marked before, and give them back."""
        self._transaction.add_outputs(self._as_outputs(values))
        return one_or_all(values)

    @property
    def inputs(self) -> Handles:
        return self._listed("inputs", self._transaction.signature.inputs)

    @property
    def outputs(self) -> Handles:
        """The values marked as outputs. Change this list, or assign another."""
        return ListedOutputs(self, map(self.wire, self._transaction.signature.outputs))

    @outputs.setter
    def outputs(self, values: Sequence[Any]) -> None:
        self._transaction.set_outputs(self._as_outputs([values]))

    @property
    def weights(self) -> Handles:
        return self._listed("weights", self._transaction.graph().weights)

    @property
    def values(self) -> Handles:
        """What the ops have made, in order."""
        ops = (node for node in self.nodes if node.name or node.op != "Constant")
        return self._listed("values", (value for node in ops for value in node.outputs if value))

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self._transaction.graph().nodes

    def value(self, name: str) -> Handle:
        """The input, weight or inner value of this name. Any op also takes a name for a value."""
        return self.wire(self._emitter.active.named(name))

    def node(self, node: Any) -> Node:
        """The node as it is now, given its name, a value it makes, or an older record of it."""
        return self._emitter.active.find_node(node)

    def annotate(self, node: Any, name: Any = None, value: Any = None, /, **more: Any) -> None:
        """Add annotations: each an int, a float, a string, or a list of one of them.

        >>> b = wb.Builder()
        >>> y = b.Relu(b.input("x", [2]), device=1)
        >>> b.annotate(y, "cost", 0.5)
        >>> b.annotations(y)
        {'device': 1, 'cost': 0.5}
        """
        found = self.node(node)
        self._set_annotations(
            found, found.annotations | added_annotations(found, name, value, more)
        )

    def annotation(self, node: Any, name: str, type: Any = None) -> Any:
        """One annotation. With `type` (int, float, str, list[int], ...), another is an error."""
        return read_annotation(self.node(node), name, type)

    def annotations(self, node: Any) -> dict[str, Any]:
        """All of a node's annotations, by name."""
        return self.node(node).annotations

    def has_annotation(self, node: Any, name: str) -> bool:
        """Whether the node has an annotation of this name."""
        return checked_name(name) in self.annotations(node)

    def remove_annotation(self, node: Any, name: str) -> None:
        """Remove an annotation. It is an error if there is none of this name."""
        self.annotation(node, name)
        found = self.node(node)
        self._set_annotations(found, {k: v for k, v in found.annotations.items() if k != name})

    def _set_annotations(self, node: Node, annotations: dict[str, Any]) -> None:
        b = self._emitter.active
        b.header = b.header.with_metadata()
        b.transaction.update(with_annotations(node, annotations), f"annotate {node.label}")

    def _listed(self, what: str, values: Iterable[Value]) -> Handles:
        return ListedValues(what, map(self.wire, values))

    def _as_outputs(self, given: Sequence[Any]) -> list[Value]:
        values = self._emitter.find_values(given)
        self._emitter.check_at_top("output")
        return values


class SubBuilder(GraphBuilder):
    """Builds a body, which may read the values around it. `Builder.subgraph` makes one.

    The graph around it does not change until an op takes the body, and then takes a copy.
    """

    def build(self, *outputs: Any, name: str | None = None) -> Graph:
        """The body, with these outputs or else the marked ones."""
        body = self._transaction.graph()
        values = tuple(self._emitter.find_values(outputs)) or body.outputs
        if not values:
            raise WorkbenchError(
                f"The body {quote(body.name)} has no outputs; mark them with output."
            )
        return replace(body, outputs=values, name=body.name if name is None else checked_name(name))

    def __repr__(self) -> str:
        return f"<Builder of the body {self._transaction.graph()!r}>"


DIALECT = Dialect(method_for, apply_operator, SubBuilder)
