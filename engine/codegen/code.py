"""A graph as the builder code that makes it."""

from __future__ import annotations

import keyword
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from onnx import FunctionProto, TypeProto

from ..builder.namespace import NameTable, scope_prefix
from ..files.atomic import as_path, write_atomically
from ..ir.graph import Graph, Node, Value, all_nodes
from ..ir.header import FunctionKey, function_key, nested_protos
from ..ir.schemas import COMPOSITE_DOMAIN, NEWEST_OPSET
from ..ir.tensor import Tensor
from ..ir.types import DTYPES, element_name
from ..support.errors import WorkbenchError, quote
from .archive import numpy_has, write_temporary, write_weights
from .recipes import Recipe, declared_outputs, is_rebuilt, literal_operands, recipe_for
from .spelling import INDENT, Spelt, Variables, array_text, declared, spelt, statement

# Tensors of more entries are read from a file. Without a file to hand, more is spelt out.
_SPELT_BESIDE_A_FILE = 64
_SPELT_AT_MOST = 1024

_TEMPORARY = (
    "# The .npy files go when the Python that wrote them ends. For code to keep, use\n"
    '# g.to_code(weights="weights.npz"), or save a .py file from the workbench.'
)
_UNMARKED = "# No output is marked yet, so these are the values that nothing reads."

_OPERATORS = {"Add": "+", "Sub": "-", "Mul": "*", "Div": "/", "MatMul": "@"}


def to_code(graph: Graph, weights: str | os.PathLike[str] | None = None) -> str:
    """Code that leaves the graph in `g`. Large weights go to `weights`, or to temporary files."""
    if weights is None:
        script = _Script(graph, has_archive=False)
        return script.text(_TEMPORARY) if script.stored else script.text()
    path = as_path(weights)
    if path.suffix.lower() != ".npz":
        raise WorkbenchError(f"The weights go to a .npz file, which {quote(path.name)} is not.")
    return _with_archive(graph, path, f"weights = np.load({spelt(str(path))})")


def save_code(graph: Graph, path: Path) -> None:
    """Write a script that runs from any folder, and pasted into a cell too."""
    archive = weights_beside(path)
    here = f'Path(globals().get("__file__", {spelt(str(path.absolute()))}))'
    reading = f"here = {here}\nweights = np.load(here.with_name({spelt(archive.name)}))"
    write_atomically(path, _with_archive(graph, archive, reading).encode())


def weights_beside(script: Path) -> Path:
    return script.with_suffix(".weights.npz")


def _with_archive(graph: Graph, path: Path, reading: str) -> str:
    script = _Script(graph, has_archive=True)
    if not script.stored:
        return script.text()
    write_weights(path, script.stored)
    return script.text(reading)


class _Script:
    def __init__(self, graph: Graph, has_archive: bool) -> None:
        if graph.captures:
            raise WorkbenchError(
                f"{quote(graph.name)} is a body; ask the whole graph for its code."
            )
        self.header = graph.header
        self.has_archive = has_archive
        self.lines: list[str] = []
        self.stored: dict[str, Tensor] = {}
        self.undefined: dict[FunctionKey, FunctionProto] = {}
        self.variables = Variables()
        self.names: dict[Value, str] = {}  # the variable that holds each value
        self.open_scope = ("", "")  # the builder and scope of the `with` that the last line is in
        self._model(graph)

    def text(self, *first_lines: str) -> str:
        text = "\n".join([*first_lines, *self.lines])
        imports = ["from pathlib import Path"] * ("Path(" in text)
        imports += ["import numpy as np"] * ("np." in text)
        if "text_format." in text:
            imports += ["import onnx", "from google.protobuf import text_format"]
        return "\n".join([*imports, "import workbench as wb", "", text, ""])

    def _model(self, graph: Graph) -> None:
        options = {"opset": self._opsets(), **({"strict": False} if self.header.draft else {})}
        self._call("b = wb.Builder", [], options)
        self.undefined = _functions_to_define(graph)
        self._graph("b", graph, NameTable())
        self._define(list(self.undefined))
        named = {"name": graph.name} if graph.name != "graph" else {}
        if outputs := graph.outputs or _unread(graph):
            self.lines += [] if graph.outputs else [_UNMARKED]
            self._call("g = b.build", [self.names[value] for value in outputs], named)

    def _define(self, keys: Iterable[FunctionKey]) -> None:
        """Define these functions and those that they call, unless that is done."""
        for key in keys:
            if (function := self.undefined.pop(key, None)) is not None:
                self._define(map(function_key, nested_protos(function.node)))
                self._call("b.define", [spelt(function)])

    def _opsets(self) -> Any:
        opsets = dict(self.header.opsets)
        if self.header.functions and list(opsets) == ["", COMPOSITE_DOMAIN]:
            del opsets[COMPOSITE_DOMAIN]  # the first composite brings it
        return opsets[""] if list(opsets) == [""] and 6 <= opsets[""] <= NEWEST_OPSET else opsets

    def _graph(self, b: str, graph: Graph, table: NameTable) -> None:
        for value in _in_file_order(graph):
            (self._weight if value.is_constant else self._input)(b, value)
            table.claim(value.name, table.values)
        reads = Counter((*graph.outputs, *(v for node in graph.nodes for v in node.reads)))
        waiting: list[Node] = []  # constants that the next op may write out as its operands
        for node in graph.nodes:
            if node.op == "Constant" and not node.name and reads[node.output] == 1:
                waiting.append(node)
            else:
                self._node(b, graph, node, waiting, table)
                waiting = []
        for node in waiting:
            self._node(b, graph, node, [], table)

    def _input(self, b: str, value: Value) -> None:
        variable, type_ = self._variable(value), declared(value.type)
        arguments, keywords = [spelt(value.name)], {}
        if isinstance(type_, TypeProto):
            keywords["dtype"] = type_
        elif type_ is not None:
            arguments += [spelt(type_[1])] + [spelt(type_[0])] * (type_[0] != "float32")
        if value.default is not None:
            arguments.append(f"default={self._tensor(value.default, variable)}")
        self._call(f"{variable} = {b}.input", arguments, keywords)

    def _weight(self, b: str, value: Value) -> None:
        assert value.tensor is not None
        variable = self._variable(value)
        arguments = [self._tensor(value.tensor, variable), spelt(value.name)]
        self._call(f"{variable} = {b}.weight", arguments)

    def _tensor(self, tensor: Tensor, key: str) -> str:
        dtype = DTYPES[tensor.proto.data_type]
        most = _SPELT_BESIDE_A_FILE if self.has_archive else _SPELT_AT_MOST
        if tensor.size <= most or dtype.kind == "O":
            return array_text(tensor.array(keep=False))
        self.stored[key] = tensor
        view = "" if numpy_has(dtype) else f".view({spelt(element_name(tensor.proto.data_type))})"
        if self.has_archive:
            return f'weights["{key}"]{view}'
        return f"np.load({spelt(str(write_temporary(tensor)))}){view}"

    def _variable(self, value: Value) -> str:
        self.names[value] = self.variables.fresh(value.name)
        return self.names[value]

    def _node(
        self, b: str, graph: Graph, node: Node, constants: list[Node], table: NameTable
    ) -> None:
        if b == "b" and self.undefined:  # a body knows the functions from before it was begun
            inner = (other for body in node.bodies.values() for other in all_nodes(body))
            self._define(other.function_key for other in (*inner, node))
        recipe, scope = recipe_for(node, self.header), _scope_of(node)
        operands = {} if node.bodies else literal_operands(node, recipe, constants, self.header)
        for constant in constants:
            if constant.output not in operands:
                self._node(b, graph, constant, [], table)
        if not table.would_name([v.name for v in operands], scope + "const"):
            for constant in constants[len(constants) - len(operands) :]:
                self._node(b, graph, constant, [], table)
            operands = {}
        for value in operands:
            table.claim(value.name, table.values)
        bodies = [self._body(b, key, body, table) for key, body in node.bodies.items()]
        inputs = [operands.get(v) or (self.names[v] if v else "None") for v in node.inputs]
        targets = ", ".join(self._variable(value) if value else "_" for value in node.outputs)
        keywords = {**recipe.keywords, **self._naming(graph, node, recipe, scope, table)}
        # In a body, an operator on outer values alone would add its op to the outer graph.
        has_operator = b == "b" and recipe.method in _OPERATORS and self.header.opset > 6
        is_simple = not keywords and len(operands) < 2 and not any(v.rank for v in operands)
        if has_operator and is_simple:
            self._write(f"{targets} = {f' {_OPERATORS[node.op_type]} '.join(inputs)}", b, scope)
            return
        arguments = [*map(spelt, recipe.leading), *inputs, *bodies]
        for key, tensor in recipe.tensors.items():
            keywords[key] = Spelt(self._tensor(tensor, self.variables.fresh(f"{targets}_{key}")))
        self._call(f"{targets or '_'} = {b}.{recipe.method}", arguments, keywords, b, scope)

    def _body(self, b: str, key: str, body: Graph, outer: NameTable) -> str:
        sub = self.variables.fresh(key)
        self._call(f"{sub} = {b}.subgraph", [spelt(body.name)])
        self._graph(sub, body, NameTable(outer=outer))
        self._write(f"{sub}.outputs = [{', '.join(self.names[v] for v in body.outputs)}]", sub, "")
        return _keyword(key, sub)

    def _naming(
        self, graph: Graph, node: Node, recipe: Recipe, scope: str, table: NameTable
    ) -> dict[str, Any]:
        """`name=` and `outputs=`, where the builder would not come to them by itself."""
        cut = len(scope)
        keywords: dict[str, Any] = {}
        if node.name != table.next_free(scope + node.op_type):
            keywords["name"] = node.name[cut:]
        stem, names = node.name or scope + node.op_type, [v.name for v in node.outputs]
        usual = [f"{stem}:{index}" if index else stem for index in range(len(names))]
        if (types := declared_outputs(node, graph, self.header)) and len(set(names)) == len(names):
            keywords["outputs"] = {n[cut:]: declared(t) for n, t in zip(names, types, strict=True)}
        elif names != usual or not table.values.isdisjoint(names):
            keywords["outputs"] = [name[cut:] for name in names]
        elif len(names) != recipe.usual_outputs:
            keywords["outputs"] = len(names)
        table.claim(node.name, table.nodes)
        for name in names:
            table.claim(name, table.values)
        return keywords

    def _call(
        self,
        start: str,
        arguments: Sequence[str],
        keywords: dict[str, Any] | None = None,
        b: str = "",
        scope: str = "",
    ) -> None:
        named = [_keyword(key, spelt(value)) for key, value in (keywords or {}).items()]
        self._write(statement(start, [*arguments, *named], INDENT * bool(scope)).lstrip(), b, scope)

    def _write(self, text: str, b: str, scope: str) -> None:
        if scope and self.open_scope != (b, scope):
            self.lines.append(f"with {b}.scope({spelt(scope[:-1])}):")
        self.open_scope = (b, scope)
        self.lines.append(INDENT * bool(scope) + text)


def _keyword(key: str, text: str) -> str:
    is_plain = key.isascii() and key.isidentifier() and not keyword.iskeyword(key)
    return f"{key}={text}" if is_plain and key != "__debug__" else f"**{{{spelt(key)}: {text}}}"


def _unread(graph: Graph) -> list[Value]:
    """The results that nothing reads or, before the first op, the inputs and weights."""
    read = {value for node in graph.nodes for value in node.reads}
    made = [value for node in graph.nodes for value in node.outputs if value and value not in read]
    return made or [*graph.inputs, *graph.weights]


def _scope_of(node: Node) -> str:
    """The scope of the node's name, as in 'block/', if its outputs are in it too."""
    scope = scope_prefix(node.name)
    names = [node.name, *(value.name for value in node.outputs if value)]
    return scope if scope != "/" and all(n.startswith(scope) and n != scope for n in names) else ""


def _in_file_order(graph: Graph) -> list[Value]:
    """Inputs in their order, with each weight ahead of the defaults that it is saved ahead of."""
    weights, ordered = list(graph.weights[::-1]), []
    for value in graph.inputs:
        while value.default is not None and weights and weights[-1].id < value.id:
            ordered.append(weights.pop())
        ordered.append(value)
    return [*ordered, *weights[::-1]]


def _functions_to_define(graph: Graph) -> dict[FunctionKey, FunctionProto]:
    """All but those that calls of built-in composites make again."""
    header = graph.header
    remade = {node.function_key for node in all_nodes(graph) if is_rebuilt(node, header)}
    others = (f for key, f in header.functions.items() if key not in remade)
    remade -= {function_key(node) for function in others for node in nested_protos(function.node)}
    return {key: f for key, f in header.functions.items() if key not in remade}
