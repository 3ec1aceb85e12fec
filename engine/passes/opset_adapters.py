"""How each op's form or meaning changed between opsets, and how a node is brought along."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto, helper, numpy_helper

from ..ir.attributes import decode_attribute, encode_attribute
from ..ir.graph import Value
from ..ir.schemas import RUNTIME_OPS
from ..ir.traits import BINARY_OPS, RECURRENT_OPS, REDUCE_OPS
from ..ir.types import Type
from ..support.errors import WorkbenchError, printable
from ..support.names import Names
from .opset_changes import OpsetChanges


class _Old:
    """A node that is being adapted, with the nodes that it gains before and after."""

    def __init__(self, node: NodeProto, names: Names, values: Sequence[Value], target: int) -> None:
        self.node = node
        self.names = names
        self.values = values  # its inputs; none inside a function, where each call has others
        self.target = target
        self.op = node.op_type  # as it was
        self.before: list[NodeProto] = []
        self.after: list[NodeProto] = []

    def type(self, index: int = 0) -> Type:
        return self.values[index].type if index < len(self.values) else Type()

    def take(self, name: str) -> AttributeProto | None:
        for index, attribute in enumerate(self.node.attribute):
            if attribute.name == name:
                taken = copy.deepcopy(attribute)
                del self.node.attribute[index]
                return taken
        return None

    def get(self, name: str, default: Any = None) -> Any:
        for attribute in self.node.attribute:
            if attribute.name == name:
                self.require(
                    not attribute.ref_attr_name, f"its {name} is given by a function's call"
                )
                return decode_attribute(attribute)
        return default

    def set(self, name: str, value: Any) -> None:
        self.take(name)
        self.node.attribute.append(encode_attribute(name, value))

    def require(self, condition: object, why: str) -> None:
        if not condition:
            raise WorkbenchError(f"{printable(self.node.op_type)} cannot be upgraded: {why}.")

    def prepare(self, op: str, *inputs: str, **attributes: Any) -> str:
        """Add a node before this one, and give the name of its output."""
        name = self.names.fresh(f"{self.node.output[0]}_{op.lower()}")
        self.before.append(helper.make_node(op, inputs, [name], **attributes))
        return name

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        return self.prepare("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def like_input(self, value: Any) -> str:
        if self.type().dtype is not None:
            return self.constant(value, self.type().dtype)
        self.require(self.target >= 15, "the dtype of its input is not known")
        return self.prepare("CastLike", self.constant(value, np.float32), self.node.input[0])

    def feed(self, index: int, name: str) -> None:
        self.node.input.extend([""] * (index + 1 - len(self.node.input)))
        self.node.input[index] = name

    def to_input(self, name: str, index: int) -> None:
        """Turn a list of integers from an attribute into an input."""
        attribute = self.take(name)
        if attribute is not None and attribute.ref_attr_name:
            self.feed(index, self.prepare("Constant"))
            attribute.name = "value_ints"
            self.before[-1].attribute.append(attribute)
        elif attribute is not None:
            self.feed(index, self.constant(attribute.ints))


_ADAPTERS = OpsetChanges[Callable[[_Old], None]]()
_changed_in = _ADAPTERS.at


def adapt(
    node: NodeProto, old: int, new: int, names: Names, values: Sequence[Value]
) -> list[NodeProto] | None:
    """Nodes that do at opset `new` what `node`, which is edited, did at `old`. None: it does."""
    work, original = _Old(node, names, values, new), node.SerializeToString()
    version = old
    while due := _ADAPTERS.between(node.op_type, version, new):
        version, adapter = min(due, key=lambda pair: pair[0])
        adapter(work)
    return None if node.SerializeToString() == original else [*work.before, node, *work.after]


def has_adapter(op: str, old: int, new: int) -> bool:
    return bool(_ADAPTERS.between(op, old, new))


def _moved_to_inputs(opset: int, ops: Iterable[str], *names: str) -> None:
    @_changed_in(opset, *ops)
    def _(old: _Old) -> None:
        for index, name in enumerate(names, 1):
            old.to_input(name, index)


_moved_to_inputs(10, ["Slice"], "starts", "ends", "axes")
_moved_to_inputs(13, ["Squeeze", "Unsqueeze", "ReduceSum"], "axes")
_moved_to_inputs(13, ["Split"], "split")
_moved_to_inputs(18, REDUCE_OPS - {"ReduceSum"}, "axes")


@_changed_in(7, *BINARY_OPS, "Gemm")
def _numpy_broadcasting(old: _Old) -> None:
    axis, first, second = old.get("axis"), old.type(0).dims, old.type(1).dims
    if old.get("broadcast") and axis is not None:
        old.require(first and second is not None, "the ranks of its inputs are not known")
        assert first and second is not None
        if missing := len(first) - axis % len(first) - len(second):
            shape = old.constant([0] * len(second) + [1] * missing)
            old.feed(1, old.prepare("Reshape", old.node.input[1], shape))
    old.take("axis")
    old.take("broadcast")


@_changed_in(7, "PRelu")
def _slope_per_channel(old: _Old) -> None:
    x, slope = old.type(0).dims, old.type(1).dims
    old.require(x is not None and slope is not None, "the ranks of its inputs are not known")
    if x and slope and len(slope) == 1 and len(x) > 2:
        shape = old.constant([-1] + [1] * (len(x) - 2))
        old.feed(1, old.prepare("Reshape", old.node.input[1], shape))


@_changed_in(7, "BatchNormalization", "Dropout")
def _no_is_test(old: _Old) -> None:
    old.require(old.get("is_test") or len(old.node.output) == 1, "it is in training mode")
    old.take("is_test")


@_changed_in(7, *RECURRENT_OPS)
def _no_output_sequence(old: _Old) -> None:
    old.take("output_sequence")


@_changed_in(9, "BatchNormalization")
def _always_spatial(old: _Old) -> None:
    old.require(old.get("spatial", 1), "spatial=0 no longer exists")
    old.take("spatial")


@_changed_in(14, "BatchNormalization")
def _inference_only(old: _Old) -> None:
    old.require(len(old.node.output) == 1, "its training outputs changed their meaning")


@_changed_in(9, "Scan")
def _no_batch_axis(old: _Old) -> None:
    old.require(False, "it lost its batch axis in opset 9")


@_changed_in(9, "Upsample")
def _scales_input(old: _Old) -> None:
    old.feed(1, old.constant(old.get("scales"), np.float32))
    old.take("scales")


@_changed_in(10, "Upsample")
def _upsample_to_resize(old: _Old) -> None:
    old.node.op_type = "Resize"


@_changed_in(11, "Resize")
def _resize_modes(old: _Old) -> None:
    scales = old.node.input[1]
    old.feed(1, old.constant([], np.float32))
    old.feed(2, scales)
    old.set("coordinate_transformation_mode", "asymmetric")
    if old.get("mode", "nearest") == "nearest":
        # The old op rounds down where it enlarges, and up where it shrinks.
        factors = old.values[1].array if len(old.values) > 1 else None
        enlarges = old.op == "Upsample" or (factors is not None and (factors >= 1).all())
        shrinks = factors is not None and (factors <= 1).all()
        old.require(enlarges or shrinks, "its scales may enlarge one axis and shrink another")
        old.set("nearest_mode", "floor" if enlarges else "ceil")


@_changed_in(13, "Resize")
def _resize_without_tf_mode(old: _Old) -> None:
    mode = old.get("coordinate_transformation_mode")
    old.require(mode != "tf_half_pixel_for_nn", "tf_half_pixel_for_nn no longer exists")
    if len(old.node.input) > 3 and old.node.input[3]:  # an empty tensor stood for "no scales"
        old.feed(2, "")


@_changed_in(10, "TopK")
def _k_input(old: _Old) -> None:
    old.feed(1, old.constant([old.get("k")]))
    old.take("k")


@_changed_in(10, "Dropout")
def _bool_mask(old: _Old) -> None:
    if len(old.node.output) > 1 and old.node.output[1]:
        element, mask = old.type().element, old.node.output[1]
        old.require(element, "the dtype of its mask is not known")
        old.node.output[1] = old.names.fresh(mask)
        old.after.append(helper.make_node("Cast", [old.node.output[1]], [mask], to=element))


@_changed_in(12, "Dropout")
def _ratio_input(old: _Old) -> None:
    if (ratio := old.get("ratio")) is not None:
        old.feed(1, old.constant(ratio, np.float32))
        old.take("ratio")


@_changed_in(11, "Clip")
def _limit_inputs(old: _Old) -> None:
    for index, name in enumerate(("min", "max"), 1):
        if (limit := old.get(name)) is not None:
            with np.errstate(over="ignore"):
                old.feed(index, old.like_input(limit))
            old.take(name)


@_changed_in(11, "Pad")
def _pads_input(old: _Old) -> None:
    old.to_input("pads", 1)
    if value := old.get("value"):
        old.feed(2, old.like_input(value))
    old.take("value")


@_changed_in(11, "Scatter")
def _scatter_elements(old: _Old) -> None:
    old.node.op_type = "ScatterElements"


@_changed_in(13, "Softmax", "LogSoftmax", "Hardmax")
def _along_one_axis(old: _Old) -> None:
    """Before, these worked on all the axes from `axis` on, taken as one."""
    axis, sizes, node = old.get("axis", 1), old.type().dims, old.node
    if axis == -1 or (sizes and all(size == 1 for size in sizes[axis:][1:])):
        old.set("axis", axis)
        return
    shape, result = old.prepare("Shape", node.input[0]), node.output[0]
    old.feed(0, old.prepare("Flatten", node.input[0], axis=axis))
    old.set("axis", -1)
    node.output[0] = old.names.fresh(result)
    keep_zeros: dict[str, Any] = {"allowzero": 1} if old.target >= 14 else {}
    old.after.append(helper.make_node("Reshape", [node.output[0], shape], [result], **keep_zeros))


@_changed_in(16, "RoiAlign")
def _no_pixel_shift(old: _Old) -> None:
    old.set("coordinate_transformation_mode", "output_half_pixel")


@_changed_in(18, "Split")
def _number_of_outputs(old: _Old) -> None:
    if not any(old.node.input[1:]):
        old.set("num_outputs", len(old.node.output))


@_changed_in(20, "DFT")
def _axis_input(old: _Old) -> None:
    old.feed(2, old.constant(old.get("axis", 1)))
    old.take("axis")


@_changed_in(20, "GridSample")
def _modes_for_any_rank(old: _Old) -> None:
    old.set("mode", old.get("mode", "linear").removeprefix("bi"))


@_changed_in(21, "GroupNormalization")
def _scale_per_channel(old: _Old) -> None:
    channels, groups = (old.type().dims or (None, None))[1], old.get("num_groups")
    old.require(isinstance(channels, int), "its number of channels is not known")
    group_of = old.constant(np.repeat(np.arange(groups), channels // groups))
    for index in (1, 2):
        old.feed(index, old.prepare("Gather", old.node.input[index], group_of))


@_changed_in(24, "Attention")
def _mask_for_every_key(old: _Old) -> None:
    """A mask with one column used to be broadcast over the keys. Now it is padded with -inf."""
    _, keys, _, mask, past = [*old.node.input, "", ""][:5]
    columns, length = (old.type(3).dims or [None])[-1], (old.type(1).dims or [None] * 2)[-2]
    is_whole = columns is not None and columns == length and not past
    if not mask or is_whole or (isinstance(columns, int) and columns != 1):
        return
    lengths = [old.prepare("Shape", x, start=-2, end=-1) for x in (keys, past) if x]
    total = old.prepare("Add", *lengths) if past else lengths[0]
    old.feed(3, old.prepare("Expand", mask, total))


@_changed_in(29, "HammingWindow")
def _old_coefficients(old: _Old) -> None:
    old.set("alpha", 25 / 46)
    old.set("beta", 21 / 46)


# onnxruntime's own ops. Its LayerNormalization and ThresholdedRelu became ONNX's as they were.


@_changed_in(9, "MeanVarianceNormalization")
def _normalised_axes(old: _Old) -> None:
    old.require(old.get("normalize_variance", 1), "normalize_variance=0 no longer exists")
    old.set("axes", [0, 1, 2, 3] if old.get("across_channels") else [0, 2, 3])
    old.take("normalize_variance")
    old.take("across_channels")


@_changed_in(10, "ImageScaler")
def _scale_and_shift(old: _Old) -> None:
    old.feed(0, old.prepare("Mul", old.node.input[0], old.like_input(old.get("scale", 1.0))))
    old.feed(1, old.like_input(np.reshape(old.get("bias", 0.0), (-1, 1, 1))))
    old.node.op_type = "Add"
    del old.node.attribute[:]


@_changed_in(10, *(op for op, end in RUNTIME_OPS.items() if end == 10))
def _dropped(old: _Old) -> None:
    old.require(old.op == "ThresholdedRelu", "it is onnxruntime's own op, and ends with opset 9")
