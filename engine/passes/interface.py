"""Passes that change the names, types or shapes of a graph's inputs and outputs."""

from __future__ import annotations

import copy
import numbers
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from onnx import ValueInfoProto

from ..builder.change_builder import ChangeBuilder
from ..builder.handle import unwrap
from ..editing.editor import Change, Editor
from ..ir import dims
from ..ir.graph import Value, rewired
from ..ir.tensor import Tensor
from ..ir.types import DTYPES, Array, DType, Type, element_code, is_float, is_integer, shape_text
from ..rewriting.base import Miss, graph_pass
from ..shapes.call import differ
from ..shapes.refinement import with_type
from ..support.errors import WorkbenchError, listed, quote, suggest
from .kit import can_hold


def port_named(name: str, values: Iterable[Value], what: str) -> Value:
    by_name = {value.name: value for value in values}
    if name not in by_name:
        hint = (
            suggest(str(name), by_name) or f" It has: {', '.join(map(quote, by_name)) or 'none'}."
        )
        raise WorkbenchError(f"the graph has no {what} {quote(name)}.{hint}")
    return by_name[name]


def _at_the_start(editor: Editor) -> ChangeBuilder:
    return ChangeBuilder(editor, next(iter(editor.nodes()), None))


@graph_pass(
    kind="interface",
    example='(float[4] "x/0") => (float[4] "out/1") { "out/1" = Relu("x/0") }',
)
def sanitize_input_output_names(editor: Editor) -> Iterator[Change]:
    """Make the names of inputs and outputs identifiers: x/0 becomes x_0. Inner names stay."""
    for value in dict.fromkeys((*editor.inputs, *editor.outputs)):
        plain = re.sub(r"^(?=\d)", "var_", re.sub(r"\W", "_", value.name, flags=re.ASCII))
        if plain != value.name:
            renamed = replace(value, name=editor.value_names.fresh(plain))
            reason = f"{quote(value.name)} is now {quote(renamed.name)}."
            yield Change(reason, editor.producer(value), swap={value: renamed}, same_values=True)


@graph_pass(
    kind="interface",
    example="(float[4] a, float[4] b) => (float[4] y) { y = Sub(a, b) }",
    example_options={"inputs": ["b"]},
)
def reorder_io(
    editor: Editor, *, inputs: Sequence[str] | None = None, outputs: Sequence[str] | None = None
) -> Iterator[Change]:
    """Put the inputs or the outputs in another order, for callers that go by position.

    Those that are named come first, in that order, and the others follow as they were.
    """
    orders: dict[str, Any] = {}
    for side, names in (("inputs", inputs), ("outputs", outputs)):
        ports, wanted = getattr(editor, side), [names] if isinstance(names, str) else names or ()
        first = dict.fromkeys(port_named(name, ports, side[:-1]) for name in wanted)
        if (order := (*first, *(value for value in ports if value not in first))) != ports:
            orders[side] = order
    if orders:
        lists = (
            f"The {s} are now {listed((quote(v.name) for v in o), 6)}." for s, o in orders.items()
        )
        yield Change(" ".join(lists), **orders, same_values=True, sweep=False)


@graph_pass(
    kind="interface",
    example="(int64[4] x) => (double[4] y) { size = Abs(x) y = Cast<to = 11>(size) }",
)
def adjust_io_to_supported_types(
    editor: Editor, *, supported: Collection[Any] = ("float32", "int32")
) -> Iterator[Change | Miss]:
    """Give inputs and outputs the nearest of the `supported` dtypes, by way of Casts."""
    given = [supported] if isinstance(supported, str | type | np.dtype) else supported
    dtypes = [DTYPES[element_code(dtype)] for dtype in given]
    for side, adjust in (("inputs", _adjust_input), ("outputs", _adjust_output)):
        for index in range(len(getattr(editor, side))):
            value = getattr(editor, side)[index]
            if value.dtype is None or value.dtype in dtypes:
                continue
            if dtype := _nearest(value.dtype, dtypes):
                change = adjust(editor, value, element_code(dtype))
                reason = (
                    f"{quote(value.name)} is now {dtype}, since {value.dtype} is not supported."
                )
                yield replace(change, reason=reason, same_values=True)
            else:
                yield Miss(f"no supported dtype can stand for {value!r}", editor.producer(value))


def _nearest(dtype: DType, supported: Sequence[DType]) -> DType | None:
    numeric = sorted((d for d in supported if d.kind not in "Obc"), key=lambda d: d.itemsize)
    alike = [d for d in numeric if is_float(d) == is_float(dtype)] or list(
        filter(is_float, numeric)
    )
    if not alike or dtype.kind in "Oc":
        return None
    return next((d for d in alike if can_hold(d, dtype)), alike[-1])


def _as_port(value: Value, element: int) -> Value:
    """A new value that takes the name and the declared shape of `value`, with another dtype."""
    info = _copy(value.info)
    if info is not None:
        info.type.tensor_type.elem_type = element
    default = value.default and Tensor.from_array(value.default.array().astype(DTYPES[element]))
    return Value(value.name, Type(element, value.dims), default=default, info=info)


def _copy(info: ValueInfoProto | None) -> ValueInfoProto | None:
    if info is None or not info.type.HasField("tensor_type"):
        return None
    return copy.deepcopy(info)


def _adjust_input(editor: Editor, value: Value, element: int) -> Change:
    b, port = _at_the_start(editor), _as_port(value, element)
    inside = b.Cast(port, to=value.type.element)
    inputs, outputs = (
        [port if other is value else other for other in side]
        for side in (editor.inputs, editor.outputs)
    )
    return b.change("", {value: inside}, inputs=inputs, outputs=outputs)


def _adjust_output(editor: Editor, value: Value, element: int) -> Change:
    b, port, maker = ChangeBuilder(editor), _as_port(value, element), editor.producer(value)
    outputs = [port if other is value else other for other in editor.outputs]
    # Where the output is itself cast to a wider float, that Cast can go straight to the new type.
    old, new = DTYPES[value.type.element], DTYPES[element]
    narrows = is_float(new) and is_float(old) and can_hold(old, new)
    if maker and maker.op == "Cast" and narrows and not editor.reader_count(value):
        b.Cast(maker.inputs[0], to=element)
        cast = replace(b.nodes[0], outputs=(port,))
        return Change(at=maker, add=[cast], remove=[maker], outputs=outputs)
    b.Cast(value, to=element)
    inner = replace(value, name=editor.value_names.fresh(value.name), info=None)
    return Change(add=[replace(b.nodes[0], outputs=(port,))], outputs=outputs, swap={value: inner})


# For each layout, the channel axis and the number of channels that it implies.
_LAYOUTS = {
    **dict.fromkeys(("NCHW", "CHW"), (-3, None)),
    **dict.fromkeys(("NHWC", "HWC"), (-1, None)),
    **dict.fromkeys(("RGB", "BGR"), (-3, 3)),
    **dict.fromkeys(("G", "GRAYSCALE"), (-3, 1)),
}


@graph_pass(
    kind="interface",
    example="(float[1,3,4,4] image) => (float[1,3,4,4] y) { y = Relu(image) }",
    example_options={"scale": 1 / 255, "bias": [-0.485, -0.456, -0.406]},
)
def insert_image_preprocessing_ops(
    editor: Editor,
    *,
    input: str | None = None,
    scale: float | Sequence[float] = 1.0,
    bias: float | Sequence[float] | None = None,
    layout: str = "NCHW",
) -> Iterator[Change | Miss]:
    """Compute image · scale + bias inside the graph, so that it takes raw pixels.

    `input` names the image; without it, that is the first input. `scale` and `bias` are one number,
    or one for each channel in the image's own order. `layout` is NCHW or NHWC; RGB, BGR and G mean
    NCHW with that many channels.
    """
    if str(layout).upper() not in _LAYOUTS:
        raise WorkbenchError(f"layout is one of {', '.join(_LAYOUTS)}, not {quote(layout)}.")
    image = port_named(input, editor.inputs, "input") if input else next(iter(editor.inputs), None)
    if image is None or (input is None and np.all(np.equal(scale, 1)) and bias is None):
        return
    channels = _channels_of(image, layout)
    scope = f"preprocess_{image.name}"
    if done := next((n for n in editor.readers(image) if n.name.startswith(f"{scope}/")), None):
        yield Miss(f"{quote(image.name)} is already preprocessed", done)
        return
    b = ChangeBuilder(editor)
    result = b.wire(image)
    for op, what, given, neutral in (("Mul", "scale", scale, 1), ("Add", "bias", bias, 0)):
        array = _per_channel(image, what, neutral if given is None else given, channels)
        if (array != neutral).any():
            trailing = [1] * (-1 - _LAYOUTS[layout.upper()][0])
            shaped = array.reshape((-1, *trailing) if array.size > 1 else ())
            result = getattr(b, op)(result, b.weight(shaped, what), name=f"{scope}/{what}")
    if b.nodes and editor.reader_count(image):
        readers = [rewired(node, {image: unwrap(result)}) for node in editor.readers(image)]
        change = b.change(f"{quote(image.name)} is now scaled and shifted first.", update=readers)
        yield replace(change, at=editor.nodes()[0], same_values=True)


def _channels_of(image: Value, layout: str) -> dims.MaybeDim:
    if not is_float(image.dtype) or image.dims is None or len(image.dims) < 3:
        raise WorkbenchError(f"the image {image!r} must be of floats, with at least three axes.")
    axis, implied = _LAYOUTS[layout.upper()]
    if differ(implied, image.dims[axis]):
        raise WorkbenchError(f"the image {image!r} does not have {layout}'s {implied} channels.")
    return implied or image.dims[axis]


def _per_channel(image: Value, what: str, given: Any, channels: dims.MaybeDim) -> Array:
    array = np.asarray(given, image.dtype).ravel()
    if array.size != 1 and (not array.size or differ(array.size, channels)):
        raise WorkbenchError(f"{what} has {array.size} numbers for {channels} channels.")
    return array


@graph_pass(
    kind="interface",
    example="""(float[2] x, float[2] gain) => (float[2] y) <float[2] gain = {2, 3}> {
        y = Mul(x, gain)
    }""",
)
def freeze_initializers(
    editor: Editor, *, names: Collection[str] | None = None, integers_only: bool = False
) -> Iterator[Change]:
    """Turn inputs that have a default into constants, so that other passes can fold them.

    That is all of them, or those in `names`; with `integers_only`, only the integer ones.
    """
    chosen = [value for value in editor.inputs if value.default is not None]
    if names is not None:
        frozen = {weight.name for weight in editor.weights}
        wanted = [names] if isinstance(names, str) else dict.fromkeys(names)
        chosen = [
            port_named(n, chosen, "input with a default named") for n in wanted if n not in frozen
        ]
    weights = {
        value: Value(value.name, value.default.type(), value.default)
        for value in chosen
        if value.default and (not integers_only or is_integer(value.dtype))
    }
    if weights:
        shown = listed((quote(value.name) for value in weights), 4)
        yield Change(
            f"Callers can no longer override {shown}.",
            inputs=[value for value in editor.inputs if value not in weights],
            add_weights=list(weights.values()),
            swap=weights,
            sweep=False,
        )


@graph_pass(
    kind="interface",
    example="(float[N,4] x) => (float[N,4] y) { y = Relu(x) }",
    example_options={"shapes": {"x": [2, 4]}},
)
def fix_input_shapes(
    editor: Editor, *, shapes: Mapping[str, Any] | None = None
) -> Iterator[Change]:
    """Make dynamic sizes of the inputs fixed, so that more shapes can be folded.

    `shapes` gives an input's name its shape, or a size's name its number: {"x": [1, 4], "N": 1}.
    A named size is fixed in every input that has it. None in a shape leaves that size as it is.
    """
    sizes, given = _requested(editor, shapes or {})
    fixed: dict[Value, Value] = {}
    for value in editor.inputs:
        numbered = [sizes.get(dims.by_name(dim), dim) for dim in value.dims or ()]
        shape = given.get(value) if value.dims is None else numbered
        if shape is not None and tuple(shape) != value.dims:
            fixed[value] = _declared(with_type(value, value.type._replace(dims=tuple(shape))))
    if fixed:
        yield Change(f"The inputs are now {', '.join(map(repr, fixed.values()))}.", swap=fixed)
        outputs = {v: now for v in editor.outputs if (now := _declared(v)) is not v}
        if outputs:
            reason = f"So the outputs are {', '.join(map(repr, outputs))}."
            yield Change(reason, swap=outputs, same_values=True)


def _requested(
    editor: Editor, shapes: Mapping[str, Any]
) -> tuple[dict[dims.MaybeDim, int], dict[Value, Sequence[Any]]]:
    """The number for each symbolic size, and the shape for each input that was named."""
    sizes: dict[dims.MaybeDim, int] = {}
    given: dict[Value, Sequence[Any]] = {}
    for name, wanted in shapes.items():
        if isinstance(wanted, numbers.Integral):
            _fix(sizes, dims.named(name), wanted, f"the size {quote(name)}")
        else:
            value = port_named(name, editor.inputs, "input")
            given[value] = wanted
            if value.rank not in (None, len(wanted)):
                raise WorkbenchError(f"{shape_text(wanted)} is not of the rank of {value!r}.")
            for old, new in zip(value.dims or [None] * len(wanted), wanted, strict=True):
                _fix(sizes, dims.by_name(old), new, f"the input {value!r}")
    return sizes, given


def _fix(sizes: dict[dims.MaybeDim, int], old: dims.MaybeDim, new: Any, where: str) -> None:
    if new is None:
        return
    if not isinstance(new, numbers.Integral) or int(new) < 0:
        raise WorkbenchError(f"a size is a whole number from 0 up, not {quote(new)}.")
    fixed = old if isinstance(old, int) or old is None else sizes.setdefault(old, int(new))
    if differ(fixed, int(new)):
        raise WorkbenchError(f"in {where}, a size cannot be both {fixed} and {new}.")


def _declared(value: Value) -> Value:
    """`value`, with the sizes that are known as numbers written into its declaration."""
    info = _copy(value.info)
    if info is None or value.dims is None:
        return value
    declared = info.type.tensor_type.shape.dim
    while len(declared) < len(value.dims):
        declared.add()
    for dim, size in zip(declared, value.dims, strict=False):
        if isinstance(size, int):
            dim.dim_value = size
    return value if info == value.info else replace(value, info=info)
