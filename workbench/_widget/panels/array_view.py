"""An array up close: statistics, histogram, slice picker, heat map and numbers."""

from __future__ import annotations

import base64
import math
import struct
import zlib
from typing import Any

import numpy as np

from ...engine.executor.stats import Stats, summarise
from ...engine.ir.types import Array
from ...engine.support.numbers import number_text
from ...renderers.markup import escape
from ..state.array_slice import PAGE, Slice
from .html import button, calling, div, note, pairs, preformatted, slider, span

_BINS = 32
_HISTOGRAM_SAMPLE = 1 << 20
_MAP_PIXELS = 256
_FEW = 8  # so few entries are read faster than their histogram or range
_BELOW, _ZERO, _ABOVE = (33, 102, 172), (247, 247, 247), (200, 82, 30)
_NOT_FINITE = (214, 0, 214)


def number(x: Any) -> str:
    if isinstance(x, np.generic):
        x = x.item()
    return number_text(x, 5) if isinstance(x, float | complex) else str(x)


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
    """Its controls call the actions of a `Contents`."""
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
                _picker(chosen) if value.ndim > 2 else "",
                heat_map(plane, stats, is_live=True) if is_numeric and plane.size > 1 else "",
                _numbers(plane, chosen),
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


def heat_map(plane: Array, stats: Stats, is_live: bool = False) -> str:
    """Blue below zero and orange above, on the whole array's scale. NaN and inf are magenta.

    A live one reads out the entry under the pointer, and a click goes to that entry.
    """
    cells = _pooled(np.abs(plane) if plane.dtype.kind == "c" else plane)
    level = np.nan_to_num(cells / (stats.magnitude or 1)).clip(-1, 1)[..., None]
    colours = _ZERO + np.abs(level) * (np.where(level < 0, _BELOW, _ABOVE) - np.array(_ZERO))
    colours[~np.isfinite(cells)] = _NOT_FINITE
    data = base64.b64encode(_png(colours.astype(np.uint8))).decode()
    height = min(max(220 * plane.shape[0] // plane.shape[1], 12), 140, 12 * plane.shape[0])
    about = (
        f"Heat map of {plane.shape[0]:,} by {plane.shape[1]:,}. Blue is below zero, orange above."
    )
    extra = f'{calling(["entry_at"])} data-ask="read_at"' if is_live else f'title="{about}"'
    image = (
        f'<img class="wb-heat" alt="{about}" {extra} style="height:{height}px" '
        f'src="data:image/png;base64,{data}">'
    )
    return image + div("wb-reading wb-code") * is_live


def _pooled(plane: Array) -> Array:
    """Each pixel takes its block's largest magnitude, so that no spike or NaN falls between."""
    for axis in (0, 1):
        starts = np.arange(0, plane.shape[axis], _block(plane.shape[axis]))
        low, high = (_real(pick.reduceat(plane, starts, axis)) for pick in (np.minimum, np.maximum))
        plane = np.where(-low > high, low, high)
    return plane


def _block(size: int) -> int:
    """How many entries along an axis share a pixel."""
    return -(-size // _MAP_PIXELS)


def place_under(plane: Array, down: float, across: float) -> tuple[int, int]:
    """The row and column of the entry that colours a point, given in fractions of the heat map."""
    starts = []
    for size, share in zip(plane.shape, (down, across), strict=True):
        pixels = -(-size // _block(size))
        starts.append(min(max(int(share * pixels), 0), pixels - 1) * _block(size))
    block = plane[starts[0] :, starts[1] :][: _block(plane.shape[0]), : _block(plane.shape[1])]
    row, column = divmod(int(np.abs(_real(block)).argmax()), block.shape[1])  # a NaN wins
    return starts[0] + row, starts[1] + column


def _png(pixels: Array) -> bytes:
    def chunk(body: bytes) -> bytes:
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 8, 2, 0, 0, 0)
    lines = zlib.compress(b"".join(b"\0" + line.tobytes() for line in pixels))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, [b"IHDR" + header, b"IDAT" + lines, b"IEND"]))


def _picker(chosen: Slice) -> str:
    shape, shown = chosen.shape, chosen.axes

    def axis_list(side: int, name: str) -> tuple[str, str]:
        options = "".join(
            f'<option value="{axis}"{" selected" * (axis == shown[side])}>axis {axis} ({size:,})'
            "</option>"
            for axis, size in enumerate(shape)
        )
        call = calling(["slice_axis", side])
        return name, f'<select aria-label="{name}" {call}>{options}</select>'

    def index_slider(axis: int) -> tuple[str, str]:
        index, call = chosen.entry[axis], ["slice_index", axis]
        return f"axis {axis} at {index}", slider(f"Index on axis {axis}", call, index, shape[axis])

    fixed = (axis for axis, size in enumerate(shape) if axis not in shown and size > 1)
    return pairs([axis_list(0, "rows"), axis_list(1, "columns"), *map(index_slider, fixed)])


def _numbers(plane: Array, chosen: Slice) -> str:
    rows, columns = (
        range(at // PAGE * PAGE, size)[:PAGE]
        for at, size in zip(chosen.place, plane.shape, strict=True)
    )

    def cell(row: int, column: int) -> str:
        text = number(plane[row, column])
        kind = ' class="wb-bad"' * (text in ("nan", "inf", "-inf"))
        is_marked = chosen.marked and (row, column) == chosen.place
        state = f' aria-current="true" data-index="{list(chosen.entry)}"' * is_marked
        return f"<td{kind}{state}>{escape(text, 40)}</td>"

    has_rows, has_columns = len(chosen.shape) > 1, bool(chosen.shape)
    head = "<th></th>" * has_rows + "".join(f"<th>{column}</th>" for column in columns)
    lines = [head] * has_columns + [
        f"<th>{row}</th>" * has_rows + "".join(cell(row, column) for column in columns)
        for row in rows
    ]
    table = "".join(f"<tr>{line}</tr>" for line in lines)
    pager = _pager(rows, columns, plane.shape) if math.prod(chosen.shape) > PAGE else ""
    return f'<div class="wb-numbers" tabindex="0"><table>{table}</table></div>{pager}'


def _pager(rows: range, columns: range, sizes: tuple[int, ...]) -> str:
    turns = [
        ("↑", "Earlier rows", -1, 0, rows.start > 0),
        ("↓", "Later rows", 1, 0, rows.stop < sizes[0]),
        ("←", "Earlier columns", 0, -1, columns.start > 0),
        ("→", "Later columns", 0, 1, columns.stop < sizes[1]),
    ]
    # One that cannot turn keeps its place, so that the others do not move under the mouse.
    buttons = (
        button(sign, ["page", down, across], title, "" if can else "wb-spent")
        for sign, title, down, across, can in turns
        if sizes[bool(across)] > PAGE
    )
    label = 'aria-label="Go to an index" placeholder="Go to index"'
    return div("wb-line wb-pager", *buttons, f'<input type="text" {label} {calling(["entry"])}>')
