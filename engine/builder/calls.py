"""One call of an op, from its arguments to a checked node."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto, NodeProto

from ..ir.graph import ABSENT, NO_BODIES, Graph, Node, Problem, Value
from ..ir.metadata import write_annotations
from ..ir.types import Type, shape_text, type_from_proto, with_symbols
from ..shapes.call import Misfit
from ..shapes.infer import infer
from ..shapes.reader import constant_tensor
from ..shapes.refinement import conflict
from ..support.errors import WorkbenchError, listed, printable, quote
from .annotations import checked_annotations
from .arguments import (
    attribute_protos,
    check_input_count,
    check_required,
    count_text,
    input_values,
    is_plain,
    refuse_misfit,
    sort_arguments,
)
from .bodies import check_retyped, typed_bodies, without_bodies
from .declarations import Output, checked_name, read_outputs
from .emitter import Emitter
from .forms import ENDLESS, OpForm
from .handle import Handle

_OPTIONS = ("name", "outputs", "device", "annotations", "metadata")
OPTION_NAMES = frozenset(_OPTIONS)
_ONE_OUTPUT = (Output(),)


class Options(NamedTuple):
    """The keywords that every op takes."""

    name: str | None = None
    outputs: Sequence[Output] | None = None
    annotations: Mapping[str, Any] | None = None
    metadata: Mapping[str, str] | None = None

    @staticmethod
    def take(keywords: dict[str, Any]) -> Options:
        name, outputs, device, annotations, metadata = (keywords.pop(k, None) for k in _OPTIONS)
        annotations = checked_annotations({} if annotations is None else annotations)
        if device is not None:
            if not isinstance(device, int | np.integer) or isinstance(device, bool) or device < 0:
                raise WorkbenchError(f"device is {quote(device)}, but must be 0, 1, 2, ...")
            annotations["device"] = int(device)
        if metadata is not None and not isinstance(metadata, Mapping):
            raise WorkbenchError(f"metadata must be a dict of strings, not {quote(metadata)}.")
        return Options(
            None if name is None else checked_name(name),
            None if outputs is None else read_outputs(outputs),
            annotations,
            metadata and {checked_name(k): checked_name(v) for k, v in metadata.items()},
        )


NO_OPTIONS = Options()


def mistake(op_type: str, given: Sequence[Any], error: Exception) -> WorkbenchError:
    """The same error, led by the op and its typed inputs. Its traceback still leads into a body."""
    error = error if isinstance(error, WorkbenchError) else WorkbenchError(f"{error}.")
    text = str(error)
    if text[:2].istitle() and text.split()[0] in ("A", "An", "The", "This", "There", "No"):
        text = text[0].lower() + text[1:]
    led = type(error)(f"{printable(op_type)}({listed(map(_shown, given), 8)}): {text}")
    return led.with_traceback(error.__traceback__)


@contextmanager
def blaming(op_type: str, given: Sequence[Any]) -> Iterator[None]:
    try:
        yield
    except (WorkbenchError, Misfit) as error:
        raise mistake(op_type, given, error) from None


def _shown(item: Any) -> str:
    if isinstance(item, np.ndarray) and item.size > 8:
        return f"{item.dtype}{shape_text(item.shape)}"
    text = repr(item.tolist() if isinstance(item, np.ndarray) else item)
    return text if isinstance(item, Handle | Value) else printable(text, 60)


def call_op(b: Emitter, form: OpForm, given: Sequence[Any], keywords: dict[str, Any]) -> Any:
    """Add an op that ONNX defines. Gives its output, or a tuple of them."""
    try:
        options = Options.take(keywords) if not OPTION_NAMES.isdisjoint(keywords) else NO_OPTIONS
        if form.name == "Constant" and len(given) == 1 and not keywords:
            keywords, given = {"value": given[0]}, []
        if form.max_outputs == ENDLESS:
            given = without_bodies(form, given, keywords)
        given = sort_arguments(form, given, keywords)
        if form.name == "Loop":  # its two leading inputs are optional, but must hold their places
            given += [None] * (2 - len(given))
        check_input_count(b, form, given)
        given = inputs = input_values(b, form, given)
        key = _call_key(form, inputs, keywords) if not any(options[1:]) else None
        if key in b.earlier_calls:
            proto, types = b.earlier_calls[key]
            return _place(b, proto, inputs, options.name, _ONE_OUTPUT, types)
        bodies = typed_bodies(b, form, inputs, keywords) if form.max_outputs == ENDLESS else {}
        outputs = _outputs(form, inputs, keywords, bodies, options.outputs)
        proto = NodeProto(op_type=form.name)
        if form.domain:
            proto.domain = form.domain
        if form.attributes or keywords:
            proto.attribute.extend(attribute_protos(b, form, keywords))
            check_required(form, {**keywords, **bodies})
        return add_node(b, proto, inputs, options._replace(outputs=outputs), bodies, key=key)
    except (WorkbenchError, Misfit) as error:
        raise mistake(form.name, given, error) from None


def _call_key(form: OpForm, inputs: Sequence[Value], keywords: dict[str, Any]) -> Hashable:
    """All that a call's proto and types follow from; None if that is not simple to say.

    Networks repeat their calls, and a repeat then costs a look-up.
    """
    if form.max_outputs > 1 or not inputs or not all(map(is_plain, keywords.values())):
        return None
    # A list of floats, such as the scales of a Resize, may decide a shape.
    given = [(v.type, v.tensor if v.tensor and len(v.dims or ()) < 2 else bool(v)) for v in inputs]
    return form.name, repr(keywords) if keywords else "", *given


def _outputs(
    form: OpForm,
    inputs: Sequence[Value],
    keywords: dict[str, Any],
    bodies: Mapping[str, Graph],
    given: Sequence[Output] | None,
) -> Sequence[Output]:
    if given is None and form.max_outputs == 1:
        return _ONE_OUTPUT
    outputs = given or _ONE_OUTPUT * max(_implied_count(form, inputs, keywords, bodies), 1)
    if not form.min_outputs <= len(outputs) <= form.max_outputs:
        gives = count_text(max(form.min_outputs, 1), form.max_outputs, "output")
        raise WorkbenchError(
            f"it gives {gives} ({', '.join(form.outputs)}), but is asked for {len(outputs)}."
        )
    needs_count = "num_outputs" in form.attributes and len(inputs) == 1
    if needs_count and keywords.setdefault("num_outputs", len(outputs)) != len(outputs):
        raise WorkbenchError("num_outputs and outputs disagree; give one of them.")
    return outputs


def _implied_count(
    form: OpForm, inputs: Sequence[Value], keywords: dict[str, Any], bodies: Mapping[str, Graph]
) -> int:
    if bodies:
        return len(next(iter(bodies.values())).outputs) - (form.name == "Loop")
    if form.name == "BatchNormalization" and keywords.get("training_mode"):
        return 3
    if form.name != "Split":
        return form.min_outputs
    sizes = inputs[1].type.static_shape if len(inputs) > 1 else np.shape(keywords.get("split", 0))
    if keywords.get("num_outputs") is None and not sizes:
        raise WorkbenchError("say how many parts with outputs=, or give their sizes with split=.")
    return len(read_outputs(sizes[0] if sizes else keywords["num_outputs"]))


def add_node(
    b: Emitter,
    proto: NodeProto,
    inputs: tuple[Value, ...],
    options: Options,
    bodies: Mapping[str, Graph] = NO_BODIES,
    checked: bool = True,
    key: Hashable = None,
) -> Any:
    """Finish `proto`, work out the node's types, and add it unless something does not fit."""
    wanted = options.outputs or _ONE_OUTPUT
    proto.output.extend(["" if output.name == "" else "output" for output in wanted])
    if bodies:
        present = {attribute.name for attribute in proto.attribute}
        for name in sorted(bodies.keys() - present):
            proto.attribute.add(name=name, type=AttributeProto.GRAPH)
    if options.annotations or options.metadata:
        for name, text in (options.metadata or {}).items():
            proto.metadata_props.add(key=name, value=text)
        if options.annotations:
            write_annotations(proto, options.annotations)
        b.header = b.header.with_metadata()
    if checked and proto.op_type == "ConstantOfShape" and not proto.domain:
        _give_fill_one_axis(proto)
    declared = [output.declared for output in wanted]
    types, typed, problem = infer(proto, inputs, bodies or NO_BODIES, b.header, declared)
    if checked:
        refuse_misfit(b, problem)
        for name, body in typed.items():
            check_retyped(b, name, bodies[name], body)
        for type_, info in zip(types, declared, strict=True):
            _check_declared(type_, info)
    if key is not None and not problem:
        b.earlier_calls[key] = proto, types
    return _place(b, proto, inputs, options.name, wanted, types, typed, problem)


def _place(
    b: Emitter,
    proto: NodeProto,
    inputs: tuple[Value, ...],
    name: str | None,
    wanted: Sequence[Output],
    types: Sequence[Type],
    bodies: Mapping[str, Graph] = NO_BODIES,
    problem: Problem | None = None,
) -> Any:
    """Name the node and its outputs, and add it."""
    op_type = proto.op_type
    names, scope = b.names, b.scope
    if name != "":  # an empty name is kept
        name = names.node_name(scope + (name or op_type), chosen=name is not None)
    tensor = constant_tensor(proto) if op_type == "Constant" else None
    outputs = []
    for index, output in enumerate(wanted):
        if output.name is None:
            stem = name or scope + op_type
            label = names.output_name(f"{stem}:{index}" if index else stem)
        else:
            label = output.name and names.value_name(scope + output.name, chosen=True)
        type_ = with_symbols(types[index]) if tensor is None else tensor.type()
        outputs.append(Value(label, type_, tensor, info=output.declared) if label else ABSENT)
    b.add([Node(name, inputs, tuple(outputs), proto, bodies, b.source(), problem)])
    return b.wire(outputs[0]) if len(outputs) == 1 else tuple(b.handles(outputs))


def _give_fill_one_axis(proto: NodeProto) -> None:
    for attribute in proto.attribute:
        if math.prod(attribute.t.dims) != 1:
            raise WorkbenchError("value must be a single number; Expand repeats an array.")
        if attribute.type == AttributeProto.TENSOR and not attribute.t.dims:
            attribute.t.dims.append(1)


def _check_declared(found: Type, info: Any) -> None:
    if info is not None and conflict(declared := type_from_proto(info.type), found):
        raise WorkbenchError(f"an output is declared as {declared}, but comes out as {found}.")
