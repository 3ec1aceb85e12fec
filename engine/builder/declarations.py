"""Types that the caller declares: of inputs, and of outputs that nothing can infer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from onnx import TypeProto, ValueInfoProto

from ..ir import dims
from ..ir.graph import Value
from ..ir.tensor import Tensor
from ..ir.types import DTYPES, Type, element_code, type_from_proto, type_to_proto
from ..shapes.refinement import conflict
from ..support.errors import WorkbenchError, quote
from ..support.limits import MAX_RANK
from .handle import Handle
from .literals import literal

MAX_OUTPUTS = 100_000


class _NotGiven:
    def __repr__(self) -> str:
        return "..."


NOT_GIVEN: Any = _NotGiven()


class Output(NamedTuple):
    """What a call says about one of its outputs."""

    name: str | None = None  # None: named after the node. Empty: left out.
    declared: ValueInfoProto | None = None


def declared_input(shape: Any, dtype: Any, default: Any) -> tuple[Type, Tensor | None]:
    """An input's type and default. The default fills in what is not given."""
    tensor = None
    if default is not None:
        tensor = Tensor.from_array(literal(default, None if dtype is NOT_GIVEN else dtype))
        dtype = DTYPES[tensor.proto.data_type]
        shape = tensor.shape if shape is NOT_GIVEN else shape
    if dtype is NOT_GIVEN:
        dtype = None if shape is NOT_GIVEN else "float32"
    type_ = declared_type(dtype, None if shape is NOT_GIVEN else shape)
    if tensor is not None and conflict(type_, tensor.type()):
        raise WorkbenchError(f"The default is {tensor.type()}, but the input is {type_}.")
    return type_, tensor


def declared_type(dtype: Any, shape: Any) -> Type:
    if isinstance(dtype, TypeProto):
        return type_from_proto(dtype)
    return Type(0 if dtype is None else element_code(dtype), declared_dims(shape))


def declared_dims(shape: Any) -> tuple[dims.MaybeDim, ...] | None:
    if shape is None:
        return None
    shape = in_python(shape)
    is_list = hasattr(shape, "__len__") and not isinstance(shape, str | bytes | Mapping | set)
    if not is_list or len(shape) > MAX_RANK:
        raise WorkbenchError(
            f"A shape is a list of at most {MAX_RANK} sizes, such as ['N', 3], not {quote(shape)}."
        )
    return tuple(map(_size, shape))


def in_python(given: Any) -> Any:
    """numpy's numbers and arrays as Python's."""
    return given.tolist() if isinstance(given, np.ndarray | np.generic) else given


def _size(size: Any) -> dims.MaybeDim:
    size = in_python(size)
    if size is None or isinstance(size, dims.Symbolic):
        return size
    if isinstance(size, str):
        return dims.named(size)
    if type(size) is int and 0 <= size < 2**63:
        return size
    raise WorkbenchError(
        f"{quote(size)} is no size: give a whole number from 0 up, a name such as 'N', or None "
        "for a size that is unknown."
    )


def read_outputs(given: Any) -> list[Output]:
    """`outputs=` is a count, a list of names or of types, or a dict from names to types."""
    given = in_python(given)
    if type(given) is int and 0 < given <= MAX_OUTPUTS:
        return [Output()] * given
    if isinstance(given, str):
        return [Output(given)]
    if isinstance(given, Mapping) and given:
        return [Output(checked_name(name), declaration(t)) for name, t in given.items()]
    if isinstance(given, Handle | Value) or _is_pair(given):
        return [Output(None, declaration(given))]
    if isinstance(given, list | tuple) and given:
        return [_listed_output(item) for item in given]
    raise WorkbenchError(
        f"outputs is {quote(given)}, but must be a count from 1 to {MAX_OUTPUTS:,}, a list of "
        "names, or a list of (dtype, shape) pairs."
    )


def _listed_output(item: Any) -> Output:
    if isinstance(item, str):
        return Output(checked_name(item))
    return Output(None, declaration(item))


def _is_shape(item: Any) -> bool:
    return item is None or isinstance(item, list | tuple | np.ndarray)


def _is_pair(item: Any) -> bool:
    """Whether it is (dtype, shape), in either order."""
    if not isinstance(item, list | tuple) or len(item) != 2:
        return False
    dtype, shape = sorted(item, key=_is_shape)
    is_flat = shape is None or (
        isinstance(sizes := in_python(shape), list | tuple)
        and not any(isinstance(size, list | tuple) for size in sizes)
    )
    return is_flat and not _is_shape(dtype) and not isinstance(dtype, Handle | Value | TypeProto)


def declaration(given: Any) -> ValueInfoProto | None:
    if given is None:
        return None
    if isinstance(given, Handle | Value):
        type_ = given.type
    elif isinstance(given, TypeProto):
        type_ = type_from_proto(given)
    elif _is_pair(given):
        type_ = declared_type(*sorted(given, key=_is_shape))
    else:
        raise WorkbenchError(
            f"{quote(given)} does not declare an output: give (dtype, shape), such as "
            "('float32', [2, 3]), or a value of the same type."
        )
    return ValueInfoProto(type=type_to_proto(type_))


def checked_name(name: Any) -> str:
    if not isinstance(name, str):
        raise WorkbenchError(f"A name must be a string, not {quote(name)}.")
    if not name.isascii() and any("\ud800" <= letter <= "\udfff" for letter in name):
        raise WorkbenchError(f"The name {quote(name)} is not valid Unicode.")
    return name
