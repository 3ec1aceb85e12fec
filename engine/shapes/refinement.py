"""Two accounts of one value's type: whether they conflict, and what holds if they do not."""

from __future__ import annotations

import copy
from dataclasses import replace

from ..ir import dims
from ..ir.graph import Value
from ..ir.types import Type, type_from_proto, with_symbols
from .call import shapes_differ


def with_type(value: Value, type_: Type) -> Value:
    """`value` with another type. The file's declaration goes if it no longer holds."""
    if type_ == value.type:
        return value
    info = value.info
    if info is not None and _stops_holding(type_from_proto(info.type), value.type, type_):
        info = copy.deepcopy(info)
        info.ClearField("type")
    return replace(value, type=with_symbols(type_), info=info)


def with_symbols_of(value: Value, declared: Type) -> Type:
    """A declaration gives names, and `value` already has the symbols that they stand for."""
    if value.dims is None or declared.dims is None or len(value.dims) != len(declared.dims):
        return declared
    pairs = zip(value.dims, declared.dims, strict=True)
    kept = (old if isinstance(old, str) and isinstance(new, str) else new for old, new in pairs)
    return declared._replace(dims=tuple(kept))


def _stops_holding(declared: Type, old: Type, new: Type) -> bool:
    """Learning more of a value is no reason to change how the file declares it, even if stale."""
    return conflict(declared, new) and (conflict(old, new) or not conflict(declared, old))


def conflict(a: Type, b: Type) -> bool:
    """True only when no value can be of both types."""
    if a.is_known and b.is_known and a.element != b.element:
        return True
    return a.dims is not None and b.dims is not None and shapes_differ(a.dims, b.dims)


def refined(old: Type, new: Type) -> Type:
    """Two accounts of one value's type, joined. Where they conflict, the new one stands."""
    if conflict(old, new) or not old.is_known:
        return new
    if old.dims is None or new.dims is None:
        return old if new.dims is None else new
    data = new.data if old.data is None else old.data
    if old.data is not None and new.data is not None:
        data = tuple(map(_better, old.data, new.data))
    return old._replace(dims=tuple(map(_better, old.dims, new.dims)), data=data)


def _better(old: dims.MaybeDim, new: dims.MaybeDim) -> dims.MaybeDim:
    """A number beats a name, and a name beats a formula, and either beats a nameless symbol."""
    if old == new:
        return new

    def vagueness(dim: dims.MaybeDim) -> tuple[bool, ...]:
        is_formula = not dims.is_anonymous(dim) and not dims.is_symbol(dim)
        return not isinstance(dim, int), dims.is_anonymous(dim), dim is None, is_formula

    return old if vagueness(old) < vagueness(new) else new
