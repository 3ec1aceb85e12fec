"""How a node is spelt at an older opset that has its op. A Miss says why it cannot be."""

from __future__ import annotations

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ..ir.attributes import encode_attribute
from ..ir.graph import Node, Value
from ..ir.schemas import default_attributes, find_schema
from ..ir.traits import REDUCE_OPS
from ..ir.types import is_float
from ..rewriting.base import Miss
from ..support.errors import quote
from .opset_changes import OpsetChanges


@dataclass
class _Spelling:
    node: Node
    inputs: list[Value]
    attributes: dict[str, Any]  # with the defaults of the newer opset

    def constant(self, index: int) -> list[int] | None:
        """Take an input out, and give its entries. None if it is left out."""
        value = self.node.input(index)
        del self.inputs[index:]
        if value and value.type.ints is None and value.dims != (0,):
            raise Miss(f"{quote(value.name)} would have to be a constant")
        return value.type.ints or None


_SPELLERS = OpsetChanges[Callable[[_Spelling], None]]()
_changed_in = _SPELLERS.at


def respelt(node: Node, old: int, new: int) -> Node:
    if (schema := find_schema(node.op, "", new)) is None:
        raise Miss(node.problem or f"there is no {node.op}")
    defaults = default_attributes(node.op, "", old)
    given = node.attributes if node.op != "Constant" else {}
    work = _Spelling(node, list(node.inputs), {**defaults, **given})
    for _, speller in _SPELLERS.between(node.op, new, old):
        speller(work)
    if extra := next(filter(None, work.inputs[schema.max_input :]), None):
        raise Miss(f"it could not take the input {quote(extra.name)}")
    proto = copy.copy(node.proto)
    for name, value in {**given, **work.attributes}.items():
        was, now = given.get(name, defaults.get(name)), work.attributes.get(name)
        if name not in schema.attributes and now is not None and now != defaults.get(name):
            raise Miss(f"it could not have {name}={quote(value)}")
        if name not in schema.attributes or now is not was:
            _set(proto, name, now if name in schema.attributes else None)
    inputs = tuple(work.inputs[: schema.max_input])
    return (
        node
        if (proto, inputs) == (node.proto, node.inputs)
        else replace(node, proto=proto, inputs=inputs)
    )


def _set(proto: Any, name: str, value: Any) -> None:
    for index in reversed(range(len(proto.attribute))):
        if proto.attribute[index].name == name:
            del proto.attribute[index]
    if value is not None:
        proto.attribute.append(encode_attribute(name, value))


def has_spellings(op: str, old: int, new: int) -> bool:
    return bool(_SPELLERS.between(op, new, old))


def _new_choices(opset: int, op: str, name: str, *choices: str) -> None:
    @_changed_in(opset, op)
    def _(work: _Spelling) -> None:
        if work.attributes.get(name) in choices:
            raise Miss(f"it could not have {name}={quote(work.attributes[name])}")


_new_choices(19, "Pad", "mode", "wrap")
_new_choices(19, "Resize", "coordinate_transformation_mode", "half_pixel_symmetric")
_new_choices(18, "ScatterElements", "reduction", "max", "min")
_new_choices(18, "ScatterND", "reduction", "max", "min")
_new_choices(16, "RoiAlign", "coordinate_transformation_mode", "half_pixel")


@_changed_in(16, "RoiAlign")
def _no_pixel_shift(work: _Spelling) -> None:
    del work.attributes["coordinate_transformation_mode"]


@_changed_in(18, *REDUCE_OPS - {"ReduceSum"})
def _axes_attribute(work: _Spelling) -> None:
    work.attributes["axes"] = work.constant(1)


@_changed_in(18, "Split")
def _equal_parts(work: _Spelling) -> None:
    work.attributes.pop("num_outputs", None)


@_changed_in(19, "AveragePool")
@_changed_in(18, "LpPool")
def _no_dilation(work: _Spelling) -> None:
    if set(work.attributes.get("dilations", ())) <= {1}:
        work.attributes.pop("dilations", None)


@_changed_in(22, "AveragePool", "MaxPool")
def _no_window_of_padding(work: _Spelling) -> None:
    """Since opset 22, ceil_mode drops a last window that would start in the padding."""
    given, kernel = work.attributes, work.attributes["kernel_shape"]
    ones, pads = [1] * len(kernel), given.get("pads") or [0] * 2 * len(kernel)
    sizes = (work.inputs[0].dims or [None] * (len(kernel) + 2))[2:]
    for axis, size in enumerate(sizes if given.get("ceil_mode") else ()):
        stride, begin, end = given.get("strides", ones)[axis], pads[axis], pads[len(kernel) + axis]
        span = (kernel[axis] - 1) * given.get("dilations", ones)[axis] + 1
        overshoot = -(size + begin + end - span) % stride if isinstance(size, int) else stride - 1
        if overshoot + end >= span:
            raise Miss("with ceil_mode it could have one more window, of padding alone")


@_changed_in(19, "Cast", "CastLike", "QuantizeLinear")
def _only_for_float8(work: _Spelling) -> None:
    work.attributes.pop("saturate", None)


@_changed_in(24, "Cast", "CastLike")
def _only_for_float8e8m0(work: _Spelling) -> None:
    work.attributes.pop("round_mode", None)


@_changed_in(23, "DequantizeLinear")
def _type_of_the_scale(work: _Spelling) -> None:
    if work.node.output.dtype == work.inputs[1].dtype:
        work.attributes.pop("output_dtype", None)


@_changed_in(20, "DFT")
def _axis_attribute(work: _Spelling) -> None:
    (work.attributes["axis"],) = work.constant(2) or [-2]


@_changed_in(20, "GridSample")
def _modes_for_images(work: _Spelling) -> None:
    if work.inputs[0].rank != 4:
        raise Miss("it could take only images, of four axes")
    mode = work.attributes["mode"]
    work.attributes["mode"] = mode if mode == "nearest" else f"bi{mode}"


@_changed_in(28, "Mod")
def _floats_need_fmod(work: _Spelling) -> None:
    if is_float(work.node.output.dtype) and not work.attributes.get("fmod"):
        raise Miss("on floats it could only have fmod=1")


@_changed_in(29, "MeanVarianceNormalization")
def _explicit_axes(work: _Spelling) -> None:
    """ONNX's checker fails on the older op's default."""
    work.attributes["axes"] = list(work.attributes["axes"])


@_changed_in(29, "HammingWindow")
def _old_coefficients(work: _Spelling) -> None:
    alpha, beta = (work.attributes.pop(name) for name in ("alpha", "beta"))
    if max(abs(alpha - 25 / 46), abs(beta - 21 / 46)) > 1e-7:
        raise Miss("it could only have alpha=25/46 and beta=21/46")
