"""The geometry of a sliding window, for convolutions and pooling."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from numpy.lib.stride_tricks import as_strided

from ...ir.types import Array


class Window(NamedTuple):
    """The window along one spatial axis."""

    size: int  # of the input
    taps: int
    stride: int
    dilation: int
    before: int
    after: int
    places: int  # the size of the output

    @property
    def padding(self) -> tuple[int, int]:
        """What the windows need on each side. With ceil_mode that may be more than `after`."""
        reach = max(self.places - 1, 0) * self.stride + (self.taps - 1) * self.dilation + 1
        return self.before, max(reach - self.before - self.size, 0)

    def tap(self, index: int) -> slice:
        """The entries of the padded axis that this tap meets."""
        start = index * self.dilation
        return slice(start, start + self.places * self.stride, self.stride)


def slide(
    sizes: Sequence[int],
    kernel: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> list[Window]:
    rank, windows = len(sizes), []
    if len(kernel) != rank:
        raise ValueError(f"its kernel has {len(kernel)} axes, and its input {rank} spatial axes")
    strides, dilations, pads = strides or [1] * rank, dilations or [1] * rank, pads or [0, 0] * rank
    for axis, (size, taps) in enumerate(zip(sizes, kernel, strict=True)):
        stride, extent = strides[axis], (taps - 1) * dilations[axis] + 1
        before, after = pads[axis], pads[rank + axis]
        if auto_pad.startswith("SAME"):
            places = -(-size // stride)
            before, after = halves(max((places - 1) * stride + extent - size, 0), auto_pad)
        elif ceil_mode and auto_pad != "VALID":  # no window may start in the padding at the end
            room = size + before + after - extent
            places = min(-(-room // stride) + 1, -(-(size + before) // stride))
        else:
            places = (size + before + after - extent) // stride + 1
        if places < 1 and size:
            raise ValueError(
                f"a kernel of {extent} is larger than the padded input of {size + before + after}"
            )
        windows.append(Window(size, taps, stride, dilations[axis], before, after, max(places, 0)))
    return windows


def halves(total: int, auto_pad: str) -> tuple[int, int]:
    """Padding shared between both ends. SAME_UPPER puts an odd one at the end."""
    half = total // 2
    return (half, total - half) if auto_pad == "SAME_UPPER" else (total - half, half)


def patches(padded: Array, windows: Sequence[Window]) -> Array:
    """A view [N, C, *taps, *places] of an input that has each window's `padding`."""
    steps = list(zip(windows, padded.strides[2:], strict=True))
    shape = (*padded.shape[:2], *(w.taps for w in windows), *(w.places for w in windows))
    taps, places = (w.dilation * s for w, s in steps), (w.stride * s for w, s in steps)
    return as_strided(padded, shape, (*padded.strides[:2], *taps, *places), writeable=False)
