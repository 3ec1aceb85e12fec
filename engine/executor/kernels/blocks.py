"""Working on a large array a block at a time, so that a chain of passes over it stays in cache."""

from __future__ import annotations

from collections.abc import Iterator

# Entries in a block. With fewer, numpy's cost for each call outweighs what the cache saves.
BLOCK = 1 << 15


def spans(count: int, width: int = 1, block: int = BLOCK) -> Iterator[slice]:
    """Cut `count` rows of `width` entries into equal runs of about `block` entries."""
    parts = max(count * width // block, 1)
    step = max(-(-count // parts), 1)
    return (slice(start, start + step) for start in range(0, count, step))
