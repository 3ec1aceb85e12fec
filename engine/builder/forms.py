"""What each op takes: read from its schema once, for calls, help and the widget's forms."""

from __future__ import annotations

import inspect
import keyword
import re
import textwrap
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, cast

from onnx.defs import OpSchema

from ..ir.attributes import decode_attribute
from ..ir.schemas import find_schema
from ..ir.types import DTYPES, DType
from ..shapes.standard import allowed_elements

ENDLESS = 2**31 - 1  # how a schema says "any number"

_REDUCTIONS = ("none", "add", "mul", "max", "min", "mean")
# Schemas give these words only in prose, and the checker takes any. An opset has those that
# its prose mentions.
_CHOICES = {
    ("BitShift", "direction"): ("LEFT", "RIGHT"),
    ("DepthToSpace", "mode"): ("DCR", "CRD"),
    ("SpaceToDepth", "mode"): ("DCR", "CRD"),
    ("Gelu", "approximate"): ("none", "tanh"),
    ("Pad", "mode"): ("constant", "reflect", "edge", "wrap", "symmetric"),
    ("Resize", "mode"): ("nearest", "linear", "cubic"),
    ("Resize", "nearest_mode"): ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    ("Resize", "keep_aspect_ratio_policy"): ("stretch", "not_larger", "not_smaller"),
    ("Resize", "coordinate_transformation_mode"): (
        *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners"),
        *("asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"),
    ),
    ("RoiAlign", "mode"): ("avg", "max"),
    ("ScatterElements", "reduction"): _REDUCTIONS,
    ("ScatterND", "reduction"): _REDUCTIONS,
    **{(op, "direction"): ("forward", "reverse", "bidirectional") for op in ("RNN", "GRU", "LSTM")},
    **{
        (op, "reduction"): ("none", "sum", "mean")
        for op in ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
    },
}
_DTYPE_ATTRIBUTES = frozenset(
    {"to", "dtype", "output_dtype", "output_datatype", "output_type", "stash_type"}
    | {"precision", "softmax_precision"}
)


class InputForm(NamedTuple):
    name: str
    optional: bool = False
    variadic: bool = False
    dtypes: tuple[DType, ...] = ()  # those it may have; empty when that is not stated
    group: str | None = None  # inputs of one group share a dtype
    doc: str = ""


class AttributeForm(NamedTuple):
    name: str
    kind: str  # "int", "ints", "float", "string", "tensor", "graph", ... or "dtype"
    required: bool = False
    default: Any = None
    choices: tuple[str, ...] = ()
    doc: str = ""


class OpForm(NamedTuple):
    name: str
    domain: str
    inputs: tuple[InputForm, ...]
    attributes: dict[str, AttributeForm]
    doc: str
    min_inputs: int = 0
    max_inputs: int = ENDLESS
    outputs: tuple[str, ...] = ()
    min_outputs: int = 1
    max_outputs: int = 1
    deprecated: bool = False

    def input(self, index: int) -> InputForm:
        """The last input stands for all that follow it."""
        return self.inputs[min(index, len(self.inputs) - 1)]

    def describe(self, method: Any) -> Callable[..., Any]:
        """Give a method this op's name, signature and help."""
        method.__name__ = method.__qualname__ = self.name
        method.__signature__, method.__doc__ = self._signature(), self._help()
        return cast(Callable[..., Any], method)

    def _signature(self) -> inspect.Signature:
        make = inspect.Parameter
        found = [make("self", make.POSITIONAL_ONLY)]
        defaulted = False
        for formal in self.inputs:
            defaulted |= formal.optional
            if formal.variadic:
                found.append(make(_identifier(formal.name), make.VAR_POSITIONAL))
            else:
                default = None if defaulted else make.empty
                found.append(
                    make(_identifier(formal.name), make.POSITIONAL_OR_KEYWORD, default=default)
                )
        keywords = {
            a.name: make.empty if a.required else a.default for a in self.attributes.values()
        }
        keywords |= {
            "name": None,
            **({"outputs": None} if self.max_outputs > self.min_outputs else {}),
        }
        taken = {parameter.name for parameter in found}
        found += [
            make(_identifier(name), make.KEYWORD_ONLY, default=default)
            for name, default in keywords.items()
            if name not in taken
        ]
        return inspect.Signature(found)

    def _help(self) -> str:
        parts = [self.doc]
        for title, entries in (("Inputs", self.inputs), ("Attributes", self.attributes.values())):
            lines = [_help_line(entry.name, entry.doc) for entry in entries]
            parts += ["\n".join([f"{title}:", *lines])] if lines else []
        return "\n\n".join([*parts, f"Outputs: {', '.join(self.outputs)}"])


# For an op of which nothing is known.
ANY_OP = OpForm("", "", (InputForm("input", optional=True, variadic=True),), {}, "")


def _identifier(name: str) -> str:
    return f"{name}_" if keyword.iskeyword(name) else name.replace(" ", "_")


def _help_line(name: str, doc: str) -> str:
    text = f"{name}: {' '.join(doc.split())}"
    return textwrap.fill(text, 96, initial_indent=" " * 4, subsequent_indent=" " * 8)


@cache
def schema_form(op_type: str, domain: str, version: int) -> OpForm | None:
    schema = find_schema(op_type, domain, version)
    if schema is None:
        return None
    return OpForm(
        op_type,
        domain,
        tuple(map(_input_form, schema.inputs)),
        {name: _attribute_form(schema, a) for name, a in schema.attributes.items()},
        inspect.cleandoc(schema.doc or op_type),
        schema.min_input,
        schema.max_input,
        tuple(formal.name for formal in schema.outputs),
        schema.min_output,
        schema.max_output,
        schema.deprecated,
    )


def _input_form(formal: OpSchema.FormalParameter) -> InputForm:
    return InputForm(
        formal.name,
        formal.option == OpSchema.FormalParameterOption.Optional,
        formal.option == OpSchema.FormalParameterOption.Variadic,
        tuple(DTYPES[code] for code in allowed_elements(formal)),
        formal.type_str if formal.is_homogeneous else None,
        formal.description,
    )


def _attribute_form(schema: OpSchema, attribute: OpSchema.Attribute) -> AttributeForm:
    name, default = attribute.name, attribute.default_value
    kind = str(attribute.type).rpartition(".")[2].lower()
    prose = re.findall(r"\w+", attribute.description)
    return AttributeForm(
        name,
        "dtype" if kind == "int" and name in _DTYPE_ATTRIBUTES else kind,
        attribute.required,
        decode_attribute(default) if default.type else None,
        tuple(word for word in _CHOICES.get((schema.name, name), ()) if word in prose),
        attribute.description,
    )
