"""Numbers, lists and arrays, as arrays of the dtype that their place needs."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from onnx import AttributeProto, NodeProto

from ..ir.tensor import Tensor
from ..ir.types import DTYPES, Array, DType, Type, element_code, is_float
from ..support.errors import WorkbenchError, quote

FLOAT32, FLOAT64, INT32, INT64 = map(np.dtype, ("float32", "float64", "int32", "int64"))
_SHARED_BYTES = 128


def as_array(given: Any) -> Array:
    """`given` as numpy reads it, if that is an array that ONNX can hold."""
    try:
        array = np.asarray(given)
    except (ValueError, TypeError):
        raise WorkbenchError(f"{quote(given)} is no array: its rows differ in length.") from None
    if array.dtype.kind == "O" and not all(isinstance(e, str | bytes) for e in array.flat):
        raise WorkbenchError(
            f"{quote(given)} is not a value of this graph, nor a number, list or array that "
            "fits an ONNX dtype."
        )
    return array


def has_own_dtype(given: Any) -> bool:
    return hasattr(given, "dtype") or hasattr(given, "__array__")


def literal(given: Any, dtype: Any = None) -> Array:
    """An array keeps its dtype; Python's floats are float32 and its integers int64."""
    array = as_array(given)
    if dtype is not None:
        return converted(array, DTYPES[element_code(dtype)])
    return (
        converted(array, FLOAT32) if array.dtype == FLOAT64 and not has_own_dtype(given) else array
    )


def converted(array: Array, dtype: DType) -> Array:
    """`array` as `dtype`. Floats may round; any other change of an entry is refused."""
    if array.dtype == dtype or not array.size:
        return array.astype(dtype, copy=False)
    if (
        dtype == FLOAT32
        and array.size == 1
        and array.dtype.kind in "if"
        and abs(array.item()) < 1e38
    ):
        return array.astype(dtype)  # the commonest case by far, which needs none of the checks
    is_text = array.dtype.kind in "USO"
    if is_text != (dtype.kind == "O") or (array.dtype.kind == "c" and dtype.kind != "c"):
        raise _misfit(array.flat[0], dtype)
    with np.errstate(all="ignore"):
        result = array.astype(dtype)
        if is_text:
            return result
        if is_float(dtype) or dtype.kind == "c":
            lost = np.isfinite(array) & ~np.isfinite(result)
        else:
            lost = (result.astype(array.dtype) != array) | ((result < 0) != (array < 0))
    if lost.any():
        raise _misfit(array[lost].flat[0], dtype)
    return result


def _misfit(entry: Any, dtype: DType) -> WorkbenchError:
    name = "string" if dtype.kind == "O" else dtype.name
    return WorkbenchError(
        f"{quote(entry)} does not fit {name}, the dtype needed here; give an entry that does, "
        "or Cast the other input."
    )


def constant_parts(array: Array) -> tuple[Tensor, Type, NodeProto]:
    """The tensor, type and Constant for an array. Small ones recur, so those are made once."""
    if array.nbytes <= _SHARED_BYTES and array.dtype.kind in "biuf":
        return _shared_parts(array.dtype, array.shape, array.tobytes())
    return _parts(array)


@lru_cache(maxsize=1024)
def _shared_parts(
    dtype: DType, shape: tuple[int, ...], data: bytes
) -> tuple[Tensor, Type, NodeProto]:
    return _parts(np.frombuffer(data, dtype).reshape(shape))


def _parts(array: Array) -> tuple[Tensor, Type, NodeProto]:
    tensor = Tensor.from_array(array)
    attribute = AttributeProto(name="value", type=AttributeProto.TENSOR, t=tensor.proto)
    proto = NodeProto(op_type="Constant", output=["output"], attribute=[attribute])
    return tensor, tensor.type(), proto


def free_dtype(givens: Sequence[Any], allowed: Collection[DType], nearby: DType | None) -> DType:
    """The dtype for literals that share one, when no value among the inputs fixes it.

    `nearby` is the dtype of the op's first float value, which floats here most likely go with.
    """
    own = [as_array(given).dtype for given in givens if has_own_dtype(given)]
    dtypes = own or [as_array(given).dtype for given in givens]
    dtype = next(filter(is_float, dtypes), dtypes[0])
    if dtype.kind in "USO":
        return np.dtype(object)
    if dtype == FLOAT64:
        first = [nearby, FLOAT64 if own else FLOAT32]
    else:
        first = [dtype, INT64, INT32, nearby]
    choices = (*first, FLOAT32, INT64, *allowed)
    return next(c for c in choices if c is not None and (c in allowed or not allowed))
