"""What is known of a value before it is computed: element type, dimensions, small contents."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt
import onnx
from onnx import TensorProto, TypeProto

from ..support.errors import WorkbenchError, printable, quote, suggest
from . import dims
from .dims import MaybeDim

Array: TypeAlias = npt.NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int | str | None, ...]

DTYPES: dict[int, DType] = {
    code: np.dtype(onnx.helper.tensor_dtype_to_np_dtype(code))
    for code in onnx.helper.get_all_tensor_dtypes()
}
_CODES = {dtype: code for code, dtype in DTYPES.items()}
_CODES_BY_NAME = {TensorProto.DataType.Name(code).lower(): code for code in DTYPES} | {
    dtype.name: code for code, dtype in DTYPES.items()
}
_CODES_BY_NAME["str"] = TensorProto.STRING


def element_code(dtype: object) -> int:
    """ONNX's number for a numpy dtype, a dtype's name, or that number itself."""
    if isinstance(dtype, int) and not isinstance(dtype, bool) and dtype in DTYPES:
        return dtype
    if isinstance(dtype, str) and dtype.lower() in _CODES_BY_NAME:
        return _CODES_BY_NAME[dtype.lower()]
    try:
        if dtype is None:  # numpy would read it as float64
            raise TypeError
        as_numpy = np.dtype(dtype).newbyteorder("=")  # type: ignore[call-overload]
        return TensorProto.STRING if as_numpy.kind in "US" else _CODES[as_numpy]
    except (TypeError, KeyError, ValueError, SyntaxError):
        hint = suggest(str(dtype), _CODES_BY_NAME) or " Try 'float32', 'int64' or 'bool'."
        raise WorkbenchError(f"ONNX has no element type {quote(dtype)}.{hint}") from None


@cache
def element_name(code: int) -> str:
    if code == TensorProto.STRING:
        return "string"
    return DTYPES[code].name if code in DTYPES else "?"


@cache  # numpy works a dtype's name out anew each time
def is_float(dtype: DType | None) -> bool:
    """True for numpy's floats and the small ones (bfloat16, float8, ...)."""
    return dtype is not None and "float" in dtype.name


@cache
def is_integer(dtype: DType | None) -> bool:
    return dtype is not None and "int" in dtype.name


@cache
def limits_of(dtype: DType) -> tuple[Any, Any]:
    """The lowest and the highest finite number of a type, the narrow types included."""
    describe: Any = ml_dtypes.iinfo if is_integer(dtype) else ml_dtypes.finfo
    number = int if is_integer(dtype) else float
    return number(describe(dtype).min), number(describe(dtype).max)


def shape_text(shape: Iterable[object] | None) -> str:
    if shape is None:
        return "[…]"
    sizes = ("?" if size is None else printable(str(size), 40) for size in shape)
    return f"[{','.join(sizes)}]"


class Type(NamedTuple):
    """The type of a value. `Type()` says nothing at all."""

    element: int = 0  # ONNX's number for the dtype; 0 when unknown or not a tensor
    dims: tuple[MaybeDim, ...] | None = None  # None when the rank is unknown
    data: tuple[MaybeDim, ...] | None = None  # the entries of a small integer or bool tensor, flat
    container: bytes | None = None  # the TypeProto of a sequence, optional or map

    @property
    def dtype(self) -> DType | None:
        return DTYPES.get(self.element)

    @property
    def shape(self) -> Shape | None:
        """The dimensions as users see them: a number, a name or None."""
        if self.dims is None:
            return None
        return tuple(map(_visible, self.dims))

    @property
    def static_shape(self) -> tuple[int, ...] | None:
        """The shape, if every size is a number."""
        sizes = tuple(dims.numbers(self.dims))
        return sizes if sizes == self.dims else None

    @property
    def ints(self) -> list[int] | None:
        """The entries of a small integer tensor, if they are the same numbers in every run."""
        numbers = dims.numbers(self.data)
        return numbers if self.data is not None and len(numbers) == len(self.data) else None

    @property
    def is_known(self) -> bool:
        return bool(self.element or self.container)

    def map_sizes(self, convert: Callable[[MaybeDim], MaybeDim]) -> Type:
        """This type, with each of its dimensions and tracked entries converted."""
        sizes, data = (part and tuple(map(convert, part)) for part in (self.dims, self.data))
        return self._replace(dims=sizes, data=data)

    def __str__(self) -> str:
        if self.container:
            return _container_text(self)
        return element_name(self.element) + shape_text(self.shape) if self != Type() else "?"


def _visible(dim: MaybeDim) -> int | str | None:
    return dim.label if isinstance(dim, dims.Symbolic) else dim


def with_symbols(type_: Type) -> Type:
    """Give each unknown size a symbol of its own, so that later ops can tell it is the same."""
    if type_.dims is None or None not in type_.dims:
        return type_
    return type_._replace(dims=tuple(dims.unknown() if d is None else d for d in type_.dims))


def type_from_proto(proto: TypeProto, symbol: Callable[[str], MaybeDim] = dims.named) -> Type:
    kind = proto.WhichOneof("value")
    if kind is None:
        return Type()
    if kind != "tensor_type":
        return Type(container=proto.SerializeToString())
    tensor = proto.tensor_type
    if not tensor.HasField("shape"):
        return Type(tensor.elem_type)
    sizes = (
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else symbol(dim.dim_param)
        for dim in tensor.shape.dim
    )
    return Type(tensor.elem_type, tuple(sizes))


def type_to_proto(type_: Type, keep_anonymous: bool = False) -> TypeProto:
    if type_.container:
        return TypeProto.FromString(type_.container)
    proto = TypeProto()
    if not type_.element:
        return proto
    proto.tensor_type.elem_type = type_.element
    shape = type_.dims if keep_anonymous else type_.shape
    if shape is not None:
        proto.tensor_type.shape.SetInParent()
        for size in shape:
            dim = proto.tensor_type.shape.dim.add()
            if isinstance(size, int):
                dim.dim_value = size
            elif size is not None:
                dim.dim_param = dims.identity(size) if isinstance(size, dims.Symbolic) else size
    return proto


def _container_text(type_: Type) -> str:
    proto, (kind, inner) = type_to_proto(type_), container_of(type_)
    key = f"{element_name(proto.map_type.key_type)}, " * (kind == "map")
    return f"{kind}({key}{inner})" if kind else str(proto.WhichOneof("value")).removesuffix("_type")


def container_of(type_: Type) -> tuple[str | None, Type]:
    """'sequence', 'optional' or 'map' with the type of what it holds; None for a tensor."""
    if not type_.container:
        return None, type_
    proto = TypeProto.FromString(type_.container)
    kind = str(proto.WhichOneof("value"))
    if kind == "map_type":
        return "map", type_from_proto(proto.map_type.value_type)
    if kind in ("sequence_type", "optional_type"):
        return kind.removesuffix("_type"), type_from_proto(getattr(proto, kind).elem_type)
    return None, Type()


def has_shape_of(array: Array, type_: Type) -> bool:
    """Whether the array has the rank and the fixed sizes that the type gives, if it gives any."""
    dims = type_.dims
    return dims is None or (
        len(dims) == array.ndim
        and all(d == n for d, n in zip(dims, array.shape, strict=True) if isinstance(d, int))
    )
