"""The table of kernels, and what they share.

A kernel takes a node's inputs by position (None where one is left out) and its attributes by name,
so an attribute that a later opset made an input is the same parameter in both. It returns one
result, a tuple of them, or NotImplemented to leave the case to `onnx.reference`. It may return a
view of an input, and never writes to one. These keyword parameters are filled in on request:

    opset    the version of the node's domain
    outputs  how many outputs the node has, less optional ones left out at the end
    gives    the element type of its first output; 0 if that is not known
    rng      the node's own random stream
    out      an input that nothing else refers to, which the kernel may overwrite; or None
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ...ir.types import DTYPES, Array, is_float

F = TypeVar("F", bound=Callable[..., Any])

# The newest opset whose definitions the kernels were written against.
CHECKED_OPSET = 29

FLOAT32 = np.dtype(np.float32)
SMALL_FLOATS = frozenset(d for d in DTYPES.values() if is_float(d) and d.itemsize < 4)


class Kernel(NamedTuple):
    function: Callable[..., Any]
    parameters: frozenset[str]
    since: int


KERNELS: dict[str, list[Kernel]] = {}


def implements(*ops: str, since: int = 1, also: Iterable[str] = ()) -> Callable[[F], F]:
    """File a kernel for these ops. It holds from opset `since` until another takes over.

    `also` names the attributes that it takes as `**keywords`.
    """

    def register(function: F) -> F:
        parameters = frozenset([*inspect.signature(function).parameters, *also])
        for op in ops:
            KERNELS.setdefault(op, []).append(Kernel(function, parameters, since))
        return function

    return register


def find_kernel(op: str, opset: int) -> Kernel | None:
    in_force = (kernel for kernel in KERNELS.get(op, ()) if kernel.since <= opset)
    return max(in_force, key=lambda kernel: kernel.since, default=None)


def widen(value: Any) -> Any:
    """An array of small floats as float32; anything else as it is."""
    if isinstance(value, np.ndarray) and value.dtype in SMALL_FLOATS:
        return value.astype(FLOAT32)
    return value


def in_float32(function: F) -> F:
    """Have a kernel work on small floats in float32, and round once at the end."""

    @functools.wraps(function)
    def kernel(x: Array, *others: Any, **attributes: Any) -> Any:
        if x.dtype not in SMALL_FLOATS:
            return function(x, *others, **attributes)
        if "out" in attributes:
            attributes["out"] = None
        result = function(widen(x), *map(widen, others), **attributes)
        if isinstance(result, tuple):
            return tuple(_narrow(part, x) for part in result)
        return _narrow(result, x)

    return kernel  # type: ignore[return-value]


def _narrow(result: Any, like: Array) -> Any:
    return result.astype(like.dtype) if getattr(result, "dtype", None) == FLOAT32 else result


def ints(values: Any) -> list[int]:
    """The numbers in an input or in an attribute."""
    return values.ravel().tolist() if isinstance(values, np.ndarray) else list(values)


def axis_of(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        raise ValueError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def along(axis: int, index: Any) -> tuple[Any, ...]:
    """An index that applies to one axis, counted from the front."""
    return (slice(None),) * axis + (index,)


def per_channel(values: Array, rank: int) -> Array:
    """One number for each channel, shaped to broadcast against [N, C, ...]."""
    return values.reshape(values.shape + (1,) * (rank - 1 - values.ndim))
