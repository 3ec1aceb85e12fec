"""The geometry of a sliding window along one axis, for sizes that are numbers or symbols."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar, cast

from . import dims
from .dims import MaybeDim

D = TypeVar("D", bound=MaybeDim)  # numbers give a number


def extent_of(taps: D, dilation: int) -> D:
    """How much of the input a kernel spans."""
    return cast(D, dims.add(dims.mul(taps, dilation), 1 - dilation))


def count_places(
    size: D, extent: D, stride: int, pads: Sequence[int], auto_pad: str, ceil_mode: int
) -> D:
    """The size of the output. `pads` are the amounts before and after."""
    if auto_pad.startswith("SAME"):
        return cast(D, dims.ceildiv(size, stride))
    room = dims.sub(dims.add(size, sum(pads)), extent)
    if not ceil_mode or auto_pad == "VALID":
        return cast(D, dims.add(dims.floordiv(room, stride), 1))
    # A last window that would start in the padding after the input is dropped.
    starts_inside = dims.ceildiv(dims.add(size, pads[0]), stride)
    return cast(D, dims.minimum(dims.add(dims.ceildiv(room, stride), 1), starts_inside))


def reach_of(places: D, extent: D, stride: int) -> D:
    """How much of the padded input these windows span: what a ConvTranspose spreads them to."""
    return cast(D, dims.add(dims.mul(dims.sub(places, 1), stride), extent))


def same_padding(size: int, extent: int, stride: int, auto_pad: str) -> tuple[int, int]:
    """The amounts before and after for SAME_UPPER or SAME_LOWER."""
    return halves(max(extent - (size % stride or stride), 0), auto_pad)


def halves(total: int, auto_pad: str) -> tuple[int, int]:
    """Padding shared between both ends. SAME_UPPER puts an odd one at the end."""
    half = total // 2
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)
