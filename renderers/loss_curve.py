"""The loss of each training step, as a small chart."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..engine.support.display import Bundle
from ..engine.support.errors import plural
from .cells import picture_bundle

_WIDTH, _HEIGHT = 480, 180
_LEFT, _RIGHT, _TOP, _BOTTOM = 64, 468, 28, 156
_MOST_POINTS = 200
_INK = "#858c96"  # an image cannot see the theme, and this reads on light and dark


def loss_curve(losses: Sequence[float]) -> Bundle:
    caption = f"loss {losses[-1]:.4g} after {plural(len(losses), 'step')}"
    means = np.array([run.mean() for run in np.array_split(losses, min(len(losses), _MOST_POINTS))])
    low, high = min(means.min(), 0.0), max(means.max(), 0.0)
    xs = np.linspace(_LEFT, _RIGHT, len(means))
    ys = _BOTTOM - (means - low) / (high - low or 1) * (_BOTTOM - _TOP)
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True))
    svg = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{_HEIGHT}" '
        f'font-family="sans-serif" font-size="12" fill="{_INK}" text-anchor="end">'
        f'<path d="M{_LEFT} {_TOP}V{_BOTTOM}H{_RIGHT}" fill="none" stroke="{_INK}"/>'
        f'<polyline points="{points}" fill="none" stroke="#3d8bd4" stroke-width="2"/>'
        f'<text x="{_RIGHT}" y="16">{caption}</text>'
        f'<text x="{_LEFT - 6}" y="{_TOP + 4}">{high:.3g}</text>'
        f'<text x="{_LEFT - 6}" y="{_BOTTOM + 4}">{low:.3g}</text>'
        f'<text x="{_RIGHT}" y="{_BOTTOM + 16}">step {len(losses):,}</text></svg>'
    )
    return picture_bundle(svg, caption)
