"""What the rest of a graph says about a site's leaves: their sizes, ranges and real values."""

from __future__ import annotations

import contextlib
from collections import ChainMap
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from ..ir import dims
from ..ir.dims import MaybeDim
from ..ir.graph import Value
from ..ir.types import Type, element_code
from ..sampling.guards import guarded_ranges, index_range
from ..sampling.ranges import Range, Ranges
from ..sampling.sampler import Sample, Sampler
from ..support.errors import WorkbenchError
from .runs import Runner
from .sites import Site

_GUESS = 4  # for a size that no run has shown


class Sizes:
    """Gives a value the plain sizes that it has on one sample of the original."""

    def __init__(self, sampler: Sampler, sample: Sample) -> None:
        self.sample, self._graph = sample, sampler.graph
        self._of_inputs = sampler.sizes_of(sample)

    def __call__(self, value: Value) -> Type:
        found = value.type.map_sizes(lambda dim: dims.evaluate(dim, self._of_inputs))
        if found.container or _is_plain(found):
            return found
        return self._seen[0].get(value.id) or value.type.map_sizes(self._guessed)

    def _guessed(self, dim: MaybeDim) -> MaybeDim:
        guesses = dict.fromkeys(dims.symbols_in(dim), _GUESS)
        size = dims.evaluate(dim, ChainMap(self._of_inputs, self._seen[1], guesses))
        return _GUESS if size is None else size

    @cached_property
    def _seen(self) -> tuple[dict[int, Type], dict[str, int]]:
        """Some sizes depend on the data, and take a run: types by value id, and symbols."""
        types, symbols = dict[int, Type](), dict[str, int]()
        with np.errstate(all="ignore"), contextlib.suppress(WorkbenchError):
            for value, x in Runner(self._graph).values(self.sample):
                if isinstance(x, np.ndarray) and value.id not in types:
                    types[value.id] = real_type(value, x)
                    sizes = zip(value.dims or (), x.shape, strict=False)
                    symbols |= {dims.identity(d): n for d, n in sizes if d and dims.is_symbol(d)}
        return types, symbols


def _is_plain(type_: Type) -> bool:
    return type_.static_shape is not None and None not in (type_.data or ())


def real_type(value: Value, x: Any) -> Type:
    """The type of what a run gave. Entries that passes could know of are part of it."""
    if not isinstance(x, np.ndarray):
        return value.type
    data = None if value.type.data is None else tuple(map(int, x.ravel().tolist()))
    return Type(element_code(x.dtype), x.shape, data)


def leaf_ranges(site: Site, guarded: Mapping[int, Range]) -> dict[int, Range]:
    """By value id, what the graph leaves possible."""
    scope = site.rewrite.scope
    ranges = Ranges(scope.producer, guarded)
    return {v.id: ranges.of(v) & index_range(v, scope.readers(v)) for v in site.leaves}


def guards_of(site: Site) -> dict[int, Range] | None:
    """The ranges that hold because a run got to the site. None if no run can."""
    scope = site.rewrite.scope
    return guarded_ranges(scope.path(), scope.producer)
