"""Weights: shared between graphs, read-only, and decoded only when asked for."""

from __future__ import annotations

import hashlib
import math
import sys
from typing import Protocol, TypeAlias

import numpy as np
import onnx
from onnx import SparseTensorProto, TensorProto, numpy_helper

from ..support.errors import WorkbenchError, printable, quote
from ..support.limits import MAX_DENSE_BYTES
from .types import DTYPES, Array, DType, Type, element_code

Buffer: TypeAlias = bytes | memoryview  # read-only

# Integer tensors up to this size are tracked entry by entry, since they may be shapes or axes.
TRACKED_ENTRIES = 128

# The key, in a proto's `external_data`, of the reason why its weights file could not be read.
UNREADABLE = "workbench.unreadable"

_PACKED_BITS = {
    code: bits
    for code in DTYPES
    for word, bits in (("INT4", 4), ("FLOAT4", 4), ("INT2", 2), ("FLOAT6", 6))
    if word in TensorProto.DataType.Name(code)
}


class DataUnreadable(WorkbenchError):
    """A tensor was left without its data, since its weights file could not be read."""


class Outside(Protocol):
    """Bytes that stay in a weights file until they are needed."""

    def read(self) -> Buffer: ...


class Tensor:
    """A constant. `proto` describes it; its bytes may be held apart, so that nothing is copied."""

    __slots__ = ("__weakref__", "_array", "proto", "shape", "stored")

    def __init__(self, proto: TensorProto, stored: Buffer | Outside | None = None) -> None:
        self.proto = proto
        self.shape = tuple(proto.dims[:])
        self.stored = stored
        self._array: Array | None = None

    @staticmethod
    def from_array(array: Array) -> Tensor:
        """A tensor with its own copy of the entries."""
        code = element_code(array.dtype)
        if code == TensorProto.STRING:
            return Tensor(numpy_helper.from_array(array.astype(object)))
        array = array.astype(DTYPES[code], copy=False)
        raw = array.tobytes() if _is_plain(code) else numpy_helper.from_array(array).raw_data
        return Tensor(TensorProto(dims=array.shape, data_type=code), raw)

    @property
    def dtype(self) -> DType:
        dtype = DTYPES.get(self.proto.data_type)
        if dtype is None:
            raise WorkbenchError(
                f"Tensor {quote(self.proto.name)} has element type {self.proto.data_type}, which "
                f"onnx {onnx.__version__} does not know; upgrade onnx."
            )
        return dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The bytes that the entries take in a file."""
        code = self.proto.data_type
        if code == TensorProto.STRING:
            return sum(map(len, self.proto.string_data))
        bits = _PACKED_BITS.get(code) or 8 * self.dtype.itemsize
        return (self.size * bits + 7) // 8

    @property
    def is_external(self) -> bool:
        return self.stored is not None and not isinstance(self.stored, Buffer)

    def type(self) -> Type:
        code, shape = self.proto.data_type, self.shape
        if self.dtype.kind not in "iub" or math.prod(shape) > TRACKED_ENTRIES:
            return Type(code, shape)
        try:
            return Type(code, shape, tuple(map(int, self.array().ravel().tolist())))
        except WorkbenchError:
            if self.is_external or self.proto.external_data:  # it draws without its weights file
                return Type(code, shape)
            raise

    def buffer(self) -> Buffer | None:
        """The bytes held apart from `proto`, if any are, without a copy."""
        if self.stored is None or isinstance(self.stored, Buffer):
            return self.stored
        return self.stored.read()

    def raw(self) -> bytes | None:
        """Like `buffer`, in the only form that protobuf takes."""
        buffer = self.buffer()
        return None if buffer is None else bytes(buffer)

    def array(self, keep: bool = True) -> Array:
        """The entries. With `keep=False` a decoded copy is not held on to."""
        if self._array is not None:
            return self._array
        array = self._decode()
        array.flags.writeable = False
        if keep:
            self._array = array
        return array

    def to_proto(self) -> TensorProto:
        """A proto that holds the entries itself."""
        proto = TensorProto()
        proto.CopyFrom(self.proto)
        if (raw := self.raw()) is not None:
            proto.raw_data = raw
        return proto

    def _decode(self) -> Array:
        code, dtype = self.proto.data_type, self.dtype
        for entry in self.proto.external_data[:]:
            if entry.key == UNREADABLE:  # a file may come with this key too
                raise DataUnreadable(printable(entry.value, 4000))
        try:
            if code == TensorProto.STRING:  # onnx would pad each to the longest, and drop NULs
                strings = [entry.decode() for entry in self.proto.string_data]
                return np.array(strings, object).reshape(self.shape)
            if _is_plain(code) and (raw := self.buffer() or self.proto.raw_data):
                return np.frombuffer(raw, dtype).reshape(self.shape)
            return numpy_helper.to_array(self.proto if self.stored is None else self.to_proto())
        except (ValueError, TypeError) as error:
            raise WorkbenchError(
                f"The data of tensor {quote(self.proto.name)} does not fit its shape "
                f"{list(self.shape)} and type: {error}."
            ) from None


class SparseTensor(Tensor):
    """A sparse constant. It is saved as it came, and made dense for whoever reads it."""

    __slots__ = ("sparse",)

    def __init__(self, sparse: SparseTensorProto) -> None:
        values = sparse.values
        super().__init__(
            TensorProto(name=values.name, dims=sparse.dims, data_type=values.data_type)
        )
        self.sparse = sparse

    @property
    def nbytes(self) -> int:
        return self.sparse.ByteSize()

    def to_proto(self) -> TensorProto:
        return numpy_helper.from_array(self.array(), self.proto.name)

    def _decode(self) -> Array:
        name, dtype = quote(self.proto.name), self.dtype
        if self.size * dtype.itemsize > MAX_DENSE_BYTES:
            raise WorkbenchError(
                f"Sparse tensor {name} would take over {MAX_DENSE_BYTES >> 30} GiB when dense."
            )
        values, places = Tensor(self.sparse.values).array(), Tensor(self.sparse.indices).array()
        try:
            dense = np.zeros(self.shape, dtype)
            if dtype.kind == "O":
                dense.fill("")
            if places.dtype.kind != "i" or (places < 0).any() or places.shape[:1] != values.shape:
                raise IndexError
            if places.ndim == 2:
                dense[tuple(places.T)] = values
            else:
                dense.reshape(-1)[places] = values
        except (IndexError, ValueError):
            raise WorkbenchError(f"The indices of sparse tensor {name} do not fit it.") from None
        return dense


def _is_plain(code: int) -> bool:
    """Whether numpy lays these entries out as ONNX's raw data does."""
    return code != TensorProto.STRING and code not in _PACKED_BITS and sys.byteorder == "little"


def digest_of(array: Array) -> bytes:
    """Equal for entries that are the same, bit for bit."""
    if array.dtype.kind == "O":
        return hashlib.sha256(repr(array.tolist()).encode()).digest()
    return hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).digest()
