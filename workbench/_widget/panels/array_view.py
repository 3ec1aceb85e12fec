"""An array up close: statistics, histogram, slice picker, heat map and numbers."""

from __future__ import annotations

import base64
import struct
import zlib
from typing import Any

import numpy as np

from ...engine.executor.stats import Stats, summarise
from ...engine.ir.types import Array
from ...renderers.markup import escape
from ..state.array_slice import Slice
from .html import calling, div, note, pairs, preformatted, slider, span

_BINS = 32
_HISTOGRAM_SAMPLE = 1 << 20
_MAP_PIXELS = 256
_TABLE_SIDE = 12
_FEW = 8  # so few entries are read faster than their histogram or range
_BELOW, _ZERO, _ABOVE = (33, 102, 172), (247, 247, 247), (200, 82, 30)
_NOT_FINITE = (214, 0, 214)


def number(x: Any) -> str:
    if isinstance(x, np.generic):
        x = x.item()
    return f"{x:.5g}" if isinstance(x, float | complex) else str(x)


def brief(value: Any) -> str:
    """A small array's entries, or a large one's range, as one line of text."""
    if isinstance(value, np.ndarray) and value.size <= _FEW:
        return ", ".join(map(number, value.ravel())) or "empty"
    with np.errstate(all="ignore"):
        return stats_text(summarise(value))


def stats_text(stats: Stats) -> str:
    parts = [] if stats.min is None else [f"{number(stats.min)} to {number(stats.max)}"]
    counts = ((stats.nans, "NaN"), (stats.infinities, "inf"))
    return ", ".join(parts + [f"{count:,} {what}" for count, what in counts if count])


def value_html(value: Any, chosen: Slice) -> str:
    """Its pickers call the sheet's actions "slice_axis" and "slice_index"."""
    if isinstance(value, list):
        items = [(f"[{i}]", escape(brief(item))) for i, item in enumerate(value[:50])]
        return note(f"A sequence of {len(value):,}.") + pairs(items)
    if not isinstance(value, np.ndarray):
        return preformatted(repr(value)[:2000])
    if not value.size:
        return note("It has no entries.")
    with np.errstate(all="ignore"):
        stats, plane = summarise(value), chosen.of(value)
        is_numeric = value.dtype.kind not in "OUS"
        return "".join(
            [
                _statistics(stats) if is_numeric and value.size > 1 else "",
                histogram(value, stats) if value.size > _FEW else "",
                _picker(value.shape, chosen) if value.ndim > 2 else "",
                heat_map(plane, stats) if is_numeric and plane.size > 1 else "",
                _numbers(plane),
            ]
        )


def _statistics(stats: Stats) -> str:
    found = {"min": stats.min, "mean": stats.mean, "max": stats.max}
    counts = {"NaN": stats.nans, "inf": stats.infinities}
    tiles = [(k, span(number(x))) for k, x in found.items() if x is not None]
    tiles += [(k, span(f"{count:,}", "wb-bad")) for k, count in counts.items() if count]
    return div("wb-tiles", *(div("", span(label, "wb-muted"), shown) for label, shown in tiles))


def _real(array: Array) -> Array:
    return (np.abs(array) if array.dtype.kind == "c" else array).astype(np.float64)


def histogram(array: Array, stats: Stats) -> str:
    if stats.min is None or stats.max is None or stats.min == stats.max:
        return ""
    # An odd step does not lock on to the power-of-two sizes of most axes.
    sample = _real(array.reshape(-1)[:: array.size // _HISTOGRAM_SAMPLE | 1])
    places = (sample[np.isfinite(sample)] / 2 - stats.min / 2) / (stats.max / 2 - stats.min / 2)
    counts = np.histogram(places, _BINS, (0, 1))[0]
    heights = np.where(counts, np.maximum(100 * counts / max(counts.max(), 1), 3), 0)
    bars = "".join(f'<i style="height:{height:.0f}%"></i>' for height in heights)
    return f'<div class="wb-histogram" role="img" aria-label="Histogram">{bars}</div>' + div(
        "wb-ends wb-muted", span(number(stats.min)), span(number(stats.max))
    )


def heat_map(plane: Array, stats: Stats) -> str:
    """Blue below zero and orange above, on the whole array's scale. NaN and inf are magenta."""
    cells = _pooled(np.abs(plane) if plane.dtype.kind == "c" else plane)
    level = np.nan_to_num(cells / (stats.magnitude or 1)).clip(-1, 1)[..., None]
    colours = _ZERO + np.abs(level) * (np.where(level < 0, _BELOW, _ABOVE) - np.array(_ZERO))
    colours[~np.isfinite(cells)] = _NOT_FINITE
    data = base64.b64encode(_png(colours.astype(np.uint8))).decode()
    height = min(max(220 * plane.shape[0] // plane.shape[1], 12), 140, 12 * plane.shape[0])
    about = (
        f"Heat map of {plane.shape[0]:,} by {plane.shape[1]:,}. Blue is below zero, orange above."
    )
    return (
        f'<img class="wb-heat" alt="{about}" title="{about}" style="height:{height}px" '
        f'src="data:image/png;base64,{data}">'
    )


def _pooled(plane: Array) -> Array:
    """Each pixel takes its block's largest magnitude, so that no spike or NaN falls between."""
    for axis in (0, 1):
        starts = np.arange(0, plane.shape[axis], -(-plane.shape[axis] // _MAP_PIXELS))
        low, high = (_real(pick.reduceat(plane, starts, axis)) for pick in (np.minimum, np.maximum))
        plane = np.where(-low > high, low, high)
    return plane


def _png(pixels: Array) -> bytes:
    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 8, 2, 0, 0, 0)
    lines = zlib.compress(b"".join(b"\0" + line.tobytes() for line in pixels))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [b"IHDR" + header, b"IDAT" + lines, b"IEND"]))


def _picker(shape: tuple[int, ...], chosen: Slice) -> str:
    rank, shown = len(shape), chosen.axes(len(shape))

    def axis_list(side: int, name: str) -> tuple[str, str]:
        options = "".join(
            f'<option value="{axis}"{" selected" * (axis == shown[side])}>axis {axis} ({size:,})'
            "</option>"
            for axis, size in enumerate(shape)
        )
        call = calling(["slice_axis", side, rank])
        return name, f'<select aria-label="{name}" {call}>{options}</select>'

    def index_slider(axis: int) -> tuple[str, str]:
        index, call = chosen.index(axis, shape[axis]), ["slice_index", axis]
        return f"axis {axis} at {index}", slider(f"Index on axis {axis}", call, index, shape[axis])

    sliders = [index_slider(axis) for axis in range(rank) if axis not in shown and shape[axis] > 1]
    return pairs([axis_list(0, "rows"), axis_list(1, "columns"), *sliders])


def _numbers(plane: Array) -> str:
    def cell(x: Any) -> str:
        text = number(x)
        kind = ' class="wb-bad"' if text in ("nan", "inf", "-inf") else ""
        return f"<td{kind}>{escape(text, 40)}</td>"

    corner = plane[:_TABLE_SIDE, :_TABLE_SIDE]
    lines = "".join(f"<tr>{''.join(map(cell, line))}</tr>" for line in corner)
    cut = "The first {} × {} of {:,} × {:,}.".format(*corner.shape, *plane.shape)
    table = f'<div class="wb-numbers" tabindex="0"><table>{lines}</table></div>'
    return table + (note(cut) if corner.size < plane.size else "")
