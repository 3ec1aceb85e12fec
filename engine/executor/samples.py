"""Seeded inputs that suit a graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..datatypes import is_float
from ..graph import Graph


def sample_inputs(
    graph: Graph, seed: int = 0, sizes: Mapping[str, int] | None = None
) -> dict[str, Any]:
    """A feed for each input that has no default."""
    rng, chosen, feeds = np.random.default_rng(seed), dict(sizes or {}), {}
    for value in graph.inputs:
        if value._default is None:
            dims = (2, 3) if value.dims is None else value.dims
            shape = [
                d if isinstance(d, int) else chosen.setdefault(str(d), 2 + seed % 3 + len(chosen))
                for d in dims
            ]
            drawn = rng.normal(0, 2, shape) if is_float(value.dtype) else rng.integers(0, 2, shape)
            feeds[value.name] = np.asarray(drawn).astype(value.dtype or np.float32)
    return feeds
