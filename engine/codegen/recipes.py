"""Which builder call makes a given node."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from onnx import AttributeProto

from ..builder.annotations import checked_annotations
from ..builder.arguments import LIST_INPUTS, is_refused, needed_dtype
from ..builder.calls import OPTION_NAMES
from ..builder.forms import ENDLESS, OpForm, schema_form
from ..builder.function import BUILT_IN
from ..ir.attributes import decode_attribute
from ..ir.graph import Graph, Node, Value
from ..ir.header import Header
from ..ir.metadata import ANNOTATION_PREFIX, BROADCAST_KEY, ITERATION_KEY, broadcast_mode
from ..ir.schemas import COMPOSITE_DOMAIN, ML_DOMAIN
from ..ir.tensor import Tensor
from ..ir.types import DTYPES, Type, element_name, type_from_proto
from ..shapes.infer import infer
from ..shapes.refinement import conflict
from ..support.errors import WorkbenchError
from .spelling import entries, is_spelt_exactly, spelt

_CUSTOM_KEYWORDS = OPTION_NAMES | {"domain", "version", "overload", "attributes", "inputs"}
_OPERAND_ENTRIES = 16


class Recipe(NamedTuple):
    method: str
    leading: tuple[str, ...]  # the arguments before the inputs
    keywords: dict[str, Any]
    tensors: dict[str, Tensor]  # attributes that may be large
    form: OpForm | None  # of the op, if the method is that of an op that ONNX defines
    usual_outputs: int  # how many it gives without `outputs=`; 0 if it must be told


def is_rebuilt(node: Node, header: Header) -> bool:
    """Whether the node is a composite whose method makes its body again."""
    has_method = node.op_type in BUILT_IN or broadcast_mode(node.proto) != "numpy"
    return node.domain == COMPOSITE_DOMAIN and has_method and not is_refused(node.problem, header)


def recipe_for(node: Node, header: Header) -> Recipe:
    form = schema_form(node.op_type, node.domain, header.opsets.get(node.domain, 0))
    attributes, tensors = _attributes(node, form)
    notes = _notes(node)
    if is_rebuilt(node, header):
        given = {key: value for key, value in attributes.items() if key != "broadcast"}
        return Recipe(node.op_type, (), given | notes, {}, None, 1)
    if form is not None and _method_takes(node, form, attributes, header):
        count = _usual_outputs(node, form, attributes)
        return Recipe(node.op_type, (), attributes | notes, tensors, form, count)
    if mode := notes.pop("broadcast", None):
        notes["metadata"] = {**notes.get("metadata", {}), BROADCAST_KEY: mode}
    keywords = {"domain": node.proto.domain}
    if node.proto.overload:
        keywords["overload"] = node.proto.overload
    clashing = {key: attributes.pop(key) for key in sorted(_CUSTOM_KEYWORDS & attributes.keys())}
    clashing |= {key: tensors.pop(key).array() for key in sorted(_CUSTOM_KEYWORDS & tensors.keys())}
    rest = {**attributes, **({"attributes": clashing} if clashing else {}), **notes}
    return Recipe("custom", (node.op_type,), keywords | rest, tensors, None, 0)


def _usual_outputs(node: Node, form: OpForm, attributes: dict[str, Any]) -> int:
    is_single = len(node.outputs) == 1 and form.max_outputs < ENDLESS
    if node.bodies or (is_single and "training_mode" not in attributes):
        return len(node.outputs)
    return 0 if form.max_outputs > 1 and form.min_outputs != form.max_outputs else len(form.outputs)


def _method_takes(node: Node, form: OpForm, attributes: dict[str, Any], header: Header) -> bool:
    """Whatever the op's own method would refuse goes through `custom`, which does not check."""
    given = {attribute.name for attribute in node.proto.attribute}
    return (
        not is_refused(node.problem, header)
        and node.proto.domain in ("", ML_DOMAIN)
        and node.function_key not in header.functions
        and not form.deprecated
        and form.min_inputs <= len(node.inputs) <= form.max_inputs
        and form.min_outputs <= len(node.outputs) <= form.max_outputs
        and all(value or form.input(at).optional for at, value in enumerate(node.inputs))
        and given <= form.attributes.keys()
        and all(a.name in given for a in form.attributes.values() if a.required)
        and all(
            attributes.get(a.name, a.choices[0]) in a.choices
            for a in form.attributes.values()
            if a.choices
        )
    )


def _attributes(node: Node, form: OpForm | None) -> tuple[dict[str, Any], dict[str, Tensor]]:
    plain, tensors = {}, {}
    for attribute in node.proto.attribute:
        name = attribute.name
        if attribute.type == AttributeProto.TENSOR:
            held = node.output.tensor if node.op == "Constant" and node.outputs else None
            tensors[name] = held or Tensor(attribute.t)
            plain[name] = tensors[name]  # holds its place in the order
        elif name not in node.bodies:
            plain[name] = _plain(attribute, form)
    return plain, tensors


def _plain(attribute: AttributeProto, form: OpForm | None) -> Any:
    """The attribute as a Python value, or as its proto if no such value would give it back."""
    kind = AttributeProto.AttributeType.Name(attribute.type).lower()
    wanted = (
        form.attributes[attribute.name].kind if form and attribute.name in form.attributes else None
    )
    value = decode_attribute(attribute)
    if wanted == "dtype" and kind == "int":
        return element_name(value) if value in DTYPES else attribute
    if kind.removesuffix("s") not in ("int", "float", "string") or wanted not in (None, kind):
        return attribute
    if wanted is None and value == [] and kind != "ints":
        return attribute
    return entries(np.array(value, np.float32)) if kind.startswith("float") else value


def _notes(node: Node) -> dict[str, Any]:
    """The keywords for a node's broadcast mode, annotations and `iterate` descriptions."""
    if not node.proto.metadata_props:
        return {}
    metadata = {entry.key: entry.value for entry in node.proto.metadata_props}
    notes: dict[str, Any] = {"broadcast": metadata.get(BROADCAST_KEY)}
    prefixes: tuple[str, ...] = (ITERATION_KEY, ANNOTATION_PREFIX)
    with suppress(WorkbenchError):  # if another tool edited one, it goes back as it is
        notes["annotations"], prefixes = checked_annotations(node.annotations), prefixes[:1]
    notes["metadata"] = {key: text for key, text in metadata.items() if key.startswith(prefixes)}
    return {key: note for key, note in notes.items() if note}


def literal_operands(
    node: Node, recipe: Recipe, constants: Sequence[Node], header: Header
) -> dict[Value, str]:
    """Source for those of the `constants` just before `node` that it can have as plain operands."""
    made = [constant.output for constant in constants]
    values = [value for value in node.inputs if value in made]
    form = recipe.form
    if form is None or not values or made[len(made) - len(values) :] != values:
        return {}
    arrays = {value: value.array for value in values if _can_be_operand(value, node, form)}
    if len(arrays) < len(values) or any(c.proto.metadata_props for c in constants[-len(values) :]):
        return {}
    for written in ({value: entries(array) for value, array in arrays.items()}, arrays):  # type: ignore[arg-type]
        items = [written.get(value, value) for value in node.inputs]
        places = (at for at, value in enumerate(node.inputs) if value in written)
        if all(
            needed_dtype(form, items, at, header.draft) == node.inputs[at].dtype for at in places
        ):
            return {value: spelt(item) for value, item in written.items()}
    return {}


def _can_be_operand(value: Value, node: Node, form: OpForm) -> bool:
    tensor = value.tensor
    if tensor is None or not 0 < tensor.size <= _OPERAND_ENTRIES or value.dtype == object:
        return False
    is_list = form.input(node.inputs.index(value)).name in LIST_INPUTS
    return bool(tensor.shape or not is_list) and is_spelt_exactly(tensor.array())


def declared_outputs(node: Node, graph: Graph, header: Header) -> list[Type] | None:
    """The types that a node's outputs are declared with, if they say what inference does not."""
    if not any(value.info is not None for value in node.outputs) or node.output.is_constant:
        return None
    inferred = infer(node.proto, node.inputs, node.bodies, header).types
    types, is_needed = [], False
    for value, found in zip(node.outputs, inferred, strict=True):
        stated = value.type if value.info is None else type_from_proto(value.info.type)
        if not stated.is_known or conflict(stated, found) or conflict(stated, value.type):
            stated = value.type
        is_needed |= value.type.is_known and not found.is_known
        is_needed |= found.dims is None and value.dims is not None
        is_needed |= (
            value in graph.outputs and stated.dims is not None and stated.shape != found.shape
        )
        types.append(stated)
    return types if is_needed else None
