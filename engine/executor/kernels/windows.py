"""Sliding windows over an array, for convolutions and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from numpy.lib.stride_tricks import as_strided

from ...ir.types import Array
from ...ir.windows import count_places, extent_of, reach_of, same_padding

# The attributes that a kernel hands on to `slide`.
WINDOW = ("kernel_shape", "strides", "dilations", "pads", "auto_pad", "ceil_mode")


class Window(NamedTuple):
    """The window along one spatial axis."""

    size: int  # of the input
    taps: int
    stride: int
    dilation: int
    before: int
    after: int
    places: int  # the size of the output
    reach: int  # how much of the padded input the windows span

    @property
    def padding(self) -> tuple[int, int]:
        """What the windows need on each side. With ceil_mode that may be more than `after`."""
        return self.before, max(self.reach - self.before - self.size, 0)

    def tap(self, index: int) -> slice:
        """The entries of the padded axis that this tap meets."""
        start = index * self.dilation
        return slice(start, start + self.places * self.stride, self.stride)


def slide(
    sizes: Sequence[int],
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> list[Window]:
    rank = len(sizes)
    if len(kernel_shape) != rank:
        raise ValueError(
            f"its kernel has {len(kernel_shape)} axes, and its input {rank} spatial axes"
        )
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0, 0] * rank
    return [
        _window(size, taps, strides[i], dilations[i], pads[i], pads[rank + i], auto_pad, ceil_mode)
        for i, (size, taps) in enumerate(zip(sizes, kernel_shape, strict=True))
    ]


@lru_cache(maxsize=1024)  # on a small input, the geometry is a good part of a kernel's time
def _window(
    size: int, taps: int, stride: int, dilation: int, before: int, after: int, mode: str, ceil: int
) -> Window:
    extent = extent_of(taps, dilation)
    if mode.startswith("SAME"):
        before, after = same_padding(size, extent, stride, mode)
    places = count_places(size, extent, stride, (before, after), mode, ceil)
    if places < 1 and size:
        raise ValueError(
            f"a kernel of {extent} is larger than the padded input of {size + before + after}"
        )
    reach = reach_of(max(places, 1), extent, stride)
    return Window(size, taps, stride, dilation, before, after, max(places, 0), reach)


def patches(padded: Array, windows: Sequence[Window]) -> Array:
    """A view [N, C, *taps, *places] of an input that has each window's `padding`."""
    steps = list(zip(windows, padded.strides[2:], strict=True))
    shape = (*padded.shape[:2], *(w.taps for w in windows), *(w.places for w in windows))
    taps, places = (w.dilation * s for w, s in steps), (w.stride * s for w, s in steps)
    return as_strided(padded, shape, (*padded.strides[:2], *taps, *places), writeable=False)
