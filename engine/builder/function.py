"""Composite ops: a builder function, stored as a model-local function and called by one node."""

from __future__ import annotations

import functools
import hashlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, overload

import numpy as np
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, helper, numpy_helper

from ..files.writer import to_model
from ..ir.attributes import decode_attribute
from ..ir.graph import Graph, Value, all_nodes, rewired
from ..ir.schemas import COMPOSITE_DOMAIN
from ..ir.types import DTYPES, is_float
from ..support.errors import WorkbenchError, plural, quote, suggest
from .arguments import attribute_proto, free_attribute, input_values
from .bodies import merged_header, results_of, spliced, trace, wants_builder
from .calls import NO_OPTIONS, Options, add_node, blaming
from .declarations import Output
from .emitter import Emitter, emitter_of, is_builder
from .forms import ANY_OP, ENDLESS, AttributeForm, InputForm, OpForm
from .handle import Handle, flattened, innermost, one_or_all, unwrap

# The composites that come with the product, and those that users define: each is a method by name.
BUILT_IN: dict[str, Composite] = {}
DEFINED: dict[str, Composite] = {}

# onnxruntime takes a node with one of these names for the standard op, whatever its domain, and
# may abort the process.
_RESERVED_NAMES = ("Add", "Sub", "Mul", "Div", "Constant", "Gather", "Size", "Squeeze", "Unsqueeze")

_KINDS = {bool: "int", int: "int", float: "float", str: "string"}


class Composite:
    """Calling it adds one node, whose body is what the function builds from those inputs."""

    def __init__(self, build: Callable[..., Any], name: str, built_in: bool = False) -> None:
        functools.update_wrapper(self, build)
        self._build = build
        self.name = name
        self._built_in = built_in
        self._takes_builder = wants_builder(build)
        parameters = list(inspect.signature(build).parameters.values())[self._takes_builder :]
        self.__signature__ = inspect.Signature(parameters)
        # Passes know the built-in ones by domain and name, so a namesake must not pass for one.
        is_namesake = not built_in and name in BUILT_IN
        self.domain = f"{COMPOSITE_DOMAIN}.user" if is_namesake else COMPOSITE_DOMAIN

    def __call__(self, *given: Any, **keywords: Any) -> Any:
        if given and is_builder(given[0]):
            return self.method(*given, **keywords)
        items = flattened([*given, *keywords.values()])
        handles = [item for item in items if isinstance(item, Handle)]
        if not handles:
            raise WorkbenchError(
                f"{self.name} needs a value of a builder among its inputs, or the builder as its "
                "first argument."
            )
        return self.method(innermost(handles[0].emitter, handles), *given, **keywords)

    def __repr__(self) -> str:
        return f"<Composite {self.name}{self.__signature__}>"

    @functools.cached_property
    def method(self) -> Callable[..., Any]:
        def method(b: Any, /, *given: Any, **keywords: Any) -> Any:
            return emitter_of(b).atomically(self._add, given, keywords)

        maker = inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)
        shown = [p.replace(annotation=p.empty) for p in self.__signature__.parameters.values()]
        method.__signature__ = inspect.Signature([maker, *shown])  # type: ignore[attr-defined]
        method.__name__, method.__doc__ = self.name, self.form.doc
        return method

    @functools.cached_property
    def form(self) -> OpForm:
        inputs, attributes = [], {}
        for p in self.__signature__.parameters.values():
            if p.kind is p.VAR_KEYWORD:
                continue
            if p.kind is p.KEYWORD_ONLY or not (p.default is p.empty or p.default is None):
                attributes[p.name] = _attribute_form(p)
            else:
                inputs.append(InputForm(p.name, p.default is None, p.kind is p.VAR_POSITIONAL))
        least = sum(not formal.optional for formal in inputs)
        most = ENDLESS if any(formal.variadic for formal in inputs) else len(inputs)
        doc = inspect.getdoc(self._build) or self.name
        return OpForm(self.name, self.domain, tuple(inputs), attributes, doc, least, most, ("y",))

    def _add(self, b: Emitter, given: Sequence[Any], keywords: dict[str, Any]) -> Any:
        with blaming(self.name, given):
            own = {k: keywords.pop(k) for k in list(keywords) if k in self.__signature__.parameters}
            options = Options.take(keywords)
            bound = self._bound(given, own | keywords)
            slots = [(p, at) for p in bound.arguments for at in self._inputs_in(bound, p, own)]
            items = [_item(bound, *slot) for slot in slots]
            inputs = input_values(b, self._input_form(slots), items)
            attributes = self._attributes(bound, {parameter for parameter, _ in slots})

            def write(sub: Emitter, *handles: Handle) -> Any:
                for (parameter, at), handle in zip(slots, handles, strict=True):
                    _put(bound, parameter, at, handle)
                builder = sub if self._built_in else sub.dialect.sub_builder(sub)
                return self._build(*[builder] * self._takes_builder, *bound.args, **bound.kwargs)

            names = [parameter for parameter, _ in slots]
            key = (self.domain, self.name)
            return add_composite(b, key, write, names, inputs, attributes, options)

    def _bound(self, given: Sequence[Any], keywords: dict[str, Any]) -> inspect.BoundArguments:
        parameters = self.__signature__.parameters
        if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
            for key in keywords.keys() - parameters.keys():
                hint = suggest(key, parameters) or f" It takes ({', '.join(parameters)})."
                raise WorkbenchError(f"it has no attribute {quote(key)}.{hint}")
        if self.form.max_inputs == ENDLESS and len(given) == 1:
            given = flattened(given)
        try:
            bound = self.__signature__.bind(*given, **keywords)
        except TypeError as error:
            takes = ", ".join(parameters)
            hint = "" if self._takes_builder else " To be given a builder, name it `b`."
            raise WorkbenchError(f"it takes ({takes}), but: {error}.{hint}") from None
        for formal in self.form.inputs if self._built_in else ():
            if not (formal.optional or formal.variadic) and bound.arguments[formal.name] is None:
                raise WorkbenchError(f"input {formal.name} is needed, but is left out.")
        bound.apply_defaults()
        return bound

    def _inputs_in(
        self, bound: inspect.BoundArguments, name: str, by_name: Mapping[str, Any]
    ) -> Sequence[int | None]:
        """Which parts of an argument are inputs: None for the whole, or places in a list."""
        item, parameter = bound.arguments[name], self.__signature__.parameters[name]
        if isinstance(item, Handle | Value):
            if self._built_in and name in self.form.attributes:
                raise WorkbenchError(f"{name} is an attribute, so it cannot be the value {item!r}.")
            return [None]
        has_values = any(isinstance(entry, Handle | Value) for entry in flattened([item]))
        if parameter.kind is parameter.VAR_POSITIONAL or (has_values and not self._built_in):
            return range(len(item))
        if item is None or name in self.form.attributes or parameter.kind is parameter.VAR_KEYWORD:
            return []
        is_setting = isinstance(item, str) or (name in by_name and not isinstance(item, np.ndarray))
        return [] if is_setting and not self._built_in else [None]

    def _input_form(self, slots: Sequence[tuple[str, int | None]]) -> OpForm:
        """Literals take the first value's dtype, but for the built-in inputs that hold indices."""
        indices = (np.dtype(np.int64),)
        formals = [
            InputForm(name, dtypes=indices)
            if self._built_in and name in ("labels", "begin", "end", "strides")
            else InputForm(name, group="T" if self._built_in else None)
            for name, _ in slots
        ]
        return self.form._replace(inputs=tuple(formals))

    def _attributes(self, bound: inspect.BoundArguments, inputs: set[str]) -> dict[str, Any]:
        found = {}
        for name, item in bound.arguments.items():
            kind = self.__signature__.parameters[name].kind
            if kind is inspect.Parameter.VAR_KEYWORD:
                found.update(item)
            elif name not in inputs and kind is not inspect.Parameter.VAR_POSITIONAL:
                if self._built_in and name in self.form.attributes:
                    item = bound.arguments[name] = _setting(self.form.attributes[name], item)
                found[name] = item
        return {name: item for name, item in found.items() if item is not None}


def _item(bound: inspect.BoundArguments, name: str, at: int | None) -> Any:
    return bound.arguments[name] if at is None else bound.arguments[name][at]


def _put(bound: inspect.BoundArguments, name: str, at: int | None, handle: Handle) -> None:
    whole = bound.arguments[name]
    bound.arguments[name] = handle if at is None else [*whole[:at], handle, *whole[at + 1 :]]


def _attribute_form(parameter: inspect.Parameter) -> AttributeForm:
    name, default = parameter.name, parameter.default
    if default is parameter.empty:
        return AttributeForm(
            name, "ints" if "[int]" in str(parameter.annotation) else "float", True
        )
    choices = ("mean", "sum", "none") if (name, default) == ("reduction", "mean") else ()
    kind = _KINDS.get(type(default), "ints")
    return AttributeForm(name, kind, False, None if default == () else default, choices)


def _setting(form: AttributeForm, item: Any) -> Any:
    """An attribute of a built-in composite, checked and in the one form in which it is saved."""
    if form.choices:
        item = str(item).lower()  # so None is "none"
    elif item is None or (isinstance(item, tuple | list) and not item):
        return form.default
    if form.name.endswith("_mask") and isinstance(item, int | np.integer) and item >= 0:
        item = [int(item) >> bit & 1 for bit in range(int(item).bit_length())]
    return decode_attribute(attribute_proto(form, item))


def add_composite(
    b: Emitter,
    key: tuple[str, str],
    write: Callable[..., Any],
    names: Sequence[str],
    inputs: tuple[Value, ...],
    attributes: Mapping[str, Any],
    options: Options = NO_OPTIONS,
) -> Any:
    """Trace `write` on values typed like `inputs`, and add a node that calls the result."""
    domain, name = key
    protos = [free_attribute(*item) for item in attributes.items()]

    def write_outputs(sub: Emitter, *handles: Handle) -> list[Value]:
        return _own_outputs(sub, results_of(write(sub, *handles), "the function"))

    body = trace(b.for_body(name, closed=True), write_outputs, names, [v.type for v in inputs])
    count = len(body.outputs)
    if options.outputs is not None and len(options.outputs) != count:
        raise WorkbenchError(f"it gives {plural(count, 'output')}, not {len(options.outputs)}.")
    if b.in_function:  # onnxruntime loses the overload of a call inside a function
        return one_or_all(spliced(b, body, inputs))
    # What the function read from around it is handed in after its own inputs.
    inputs += tuple(b.visible(value) for value in body.captures)
    handed = {value: Value(value.name, value.type) for value in body.captures}
    nodes = tuple(rewired(node, handed) for node in body.nodes)
    body = replace(body, inputs=(*body.inputs, *handed.values()), nodes=nodes)
    function = _function(body, key, protos)
    b.header = merged_header(b.header, body.header).with_function(function)
    proto = NodeProto(op_type=name, domain=domain, overload=function.overload, attribute=protos)
    return add_node(
        b, proto, inputs, options._replace(outputs=options.outputs or [Output()] * count)
    )


def _own_outputs(sub: Emitter, results: Sequence[Any]) -> list[Value]:
    """Each result as a value of its own that a node of the body makes, as a function needs them."""
    made: list[Value] = []
    for value in input_values(sub, ANY_OP, results):
        is_own = value not in made and sub.transaction.producer(value) is not None
        made.append(value if is_own else unwrap(sub.Identity(value)))
    return made


def _function(
    body: Graph, key: tuple[str, str], attributes: Sequence[AttributeProto]
) -> FunctionProto:
    """The body as a function. Its overload follows from its contents: equal bodies are one."""
    graph = to_model(replace(body, header=replace(body.header, draft=False, functions={}))).graph
    used = sorted({"", *(node.domain for node in all_nodes(body))})
    function = FunctionProto(
        domain=key[0],
        name=key[1],
        input=[info.name for info in graph.input],
        output=[info.name for info in graph.output],
        attribute=[attribute.name for attribute in attributes],
        node=[*_constants(graph, body.opset), *graph.node],
        opset_import=[helper.make_opsetid(domain, body.header.opsets[domain]) for domain in used],
        value_info=graph.value_info,
    )
    digest = hashlib.sha256(function.SerializeToString(deterministic=True)).hexdigest()
    function.overload = f"v{digest[:12]}"
    return function


def _constants(graph: GraphProto, opset: int) -> list[NodeProto]:
    """A function has no weights. Before opset 9 a Constant held only floats, so others are cast."""
    nodes = []
    for tensor in graph.initializer:
        name, dtype = tensor.name, DTYPES[tensor.data_type]
        if opset >= 9 or is_float(dtype):
            nodes.append(helper.make_node("Constant", [], [name], value=tensor))
        else:
            wide = numpy_helper.from_array(numpy_helper.to_array(tensor).astype(np.float64))
            nodes.append(helper.make_node("Constant", [], [f"{name}:wide"], value=wide))
            nodes.append(helper.make_node("Cast", [f"{name}:wide"], [name], to=tensor.data_type))
    return nodes


def built_in(build: Callable[..., Any]) -> Composite:
    BUILT_IN[build.__name__] = Composite(build, build.__name__, built_in=True)
    return BUILT_IN[build.__name__]


@overload
def function(build: Callable[..., Any], *, name: str | None = None) -> Composite: ...
@overload
def function(
    build: str | None = None, *, name: str | None = None
) -> Callable[[Callable[..., Any]], Composite]: ...
def function(build: Any = None, *, name: str | None = None) -> Any:
    """Turn a builder function into a composite op: one node, saved with its body.

    The function takes a builder `b` (if it needs one), then its inputs, then its attributes, which
    are the parameters with a default or after `*`. Call the op directly, or as `b.Name(...)`.

    >>> @wb.function
    ... def Gate(b, x, slope=1.0):
    ...     return x * b.Sigmoid(slope * x)
    >>> b = wb.Builder()
    >>> g = b.build(Gate(b.input("x", [4]), slope=2.0))
    >>> g.ops, g.nodes[0].attributes
    (['Gate'], {'slope': 2.0})
    """
    if build is None or isinstance(build, str):
        return functools.partial(function, name=build or name)
    if not callable(build) or inspect.isbuiltin(build) or isinstance(build, np.ufunc):
        raise WorkbenchError(f"wb.function takes a function written in Python, not {quote(build)}.")
    if name is None:
        name = getattr(build, "__name__", "function").strip("<>")
    if not isinstance(name, str) or not name.isidentifier():
        raise WorkbenchError(f"An op's name is letters, digits and _, unlike {quote(name)}.")
    if name in _RESERVED_NAMES:
        raise WorkbenchError(
            f"onnxruntime would take an op named {name} for ONNX's own; name it My{name}, say."
        )
    DEFINED[name] = Composite(build, name)
    return DEFINED[name]
