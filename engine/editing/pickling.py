"""Pickling results whole, so that a process pool can return them.

A graph alone is pickled as its model. A history's graphs share their nodes and weights, and its
verdict points into them, so here the records themselves are pickled. Their ids and nameless sizes
are unique only within a process, so the receiver gives them new ones.
"""

from __future__ import annotations

import io
import pickle
from collections import defaultdict
from dataclasses import fields
from types import MappingProxyType
from typing import Any, NamedTuple, Self

from ..ir import dims
from ..ir.graph import ABSENT, Graph, Node, Value, new_id
from ..ir.header import Header
from ..ir.tensor import SparseTensor, Tensor
from .revision import Revision


class Pickled:
    """Mixin for a result, or an error, that holds graphs or their records."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self)

    def __reduce__(self) -> tuple[Any, ...]:
        file = io.BytesIO()
        (sender := _Sender(file)).dump(self)
        return _receive, (file.getvalue(), sorted(sender.ids), sender.apart)

    def __copy__(self) -> Self:
        copy: Self = _blank(type(self), *getattr(self, "args", ()))
        vars(copy).update(vars(self))
        return copy


class _Id(NamedTuple):
    number: int


class _Data(NamedTuple):
    raw: bytes | None


class _Sender(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.ids: set[int] = set()
        self.apart: list[Any] = []  # sizes, and weights, which would else be copied once more
        self._reached: set[Revision] = set()

    def persistent_id(self, item: Any) -> tuple[str, int] | None:
        if item is ABSENT:
            return "absent", 0
        if isinstance(item, _Id):
            self.ids.add(item.number)
            return "id", item.number
        if isinstance(item, _Data | dims.Symbolic):
            self.apart.append(item.raw if isinstance(item, _Data) else item)
            return "apart", len(self.apart) - 1
        return None

    def reducer_override(self, item: Any) -> Any:
        match item:
            case Pickled():
                return _blank, (type(item), *getattr(item, "args", ())), item.__getstate__()
            case Node() | Value():
                *rest, number = _arguments(item)
                return type(item), (*rest, _Id(number))
            case Graph():
                return Graph, _arguments(item), {"as_loaded": item.as_loaded}
            case Header():
                return Header, _arguments(item)
            case SparseTensor():
                return SparseTensor, (item.sparse,)
            case Tensor():
                return Tensor, (item.proto, _Data(item.raw()))
            case Revision():
                return _revision, (self._before(item), item.replay, item.previous, item.patch)
            case MappingProxyType():
                return _read_only, (dict(item),)
        return NotImplemented

    def _before(self, revision: Revision) -> list[Revision]:
        """Those still to send, oldest first: a long chain is too deep to follow by recursion."""
        earlier = []
        self._reached.add(revision)
        while revision.previous is not None and revision.previous not in self._reached:
            revision = revision.previous
            earlier.append(revision)
            self._reached.add(revision)
        return earlier[::-1]


class _Receiver(pickle.Unpickler):
    def __init__(self, data: bytes, ids: list[int], apart: list[Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._ids = {number: new_id() for number in ids}  # in the same order, which weights keep
        self._apart = apart
        self._unknowns: dict[str, dims.Symbolic] = defaultdict(dims.unknown)

    def persistent_load(self, key: tuple[str, int]) -> Any:
        kind, number = key
        if kind != "apart":
            return self._ids[number] if kind == "id" else ABSENT
        item = self._apart[number]
        return dims.with_unknowns(item, self._unknowns) if isinstance(item, dims.Symbolic) else item


def _receive(data: bytes, ids: list[int], apart: list[Any]) -> Any:
    return _Receiver(data, ids, apart).load()


def _arguments(record: Any) -> tuple[Any, ...]:
    return tuple(getattr(record, field.name) for field in fields(record) if field.init)


def _blank(kind: Any, *args: Any) -> Any:
    """An object whose `__init__` has not run. An error keeps its message in `args`."""
    return kind.__new__(kind, *args)


def _revision(earlier: list[Revision], *parts: Any) -> Revision:
    return Revision(*parts)


def _read_only(entries: dict[Any, Any]) -> MappingProxyType[Any, Any]:
    return MappingProxyType(entries)
