"""The stated limits. Input past one is refused before any work is done on it."""

from .errors import WorkbenchError, quote

# Protobuf stops at 100 nested messages, and each subgraph takes three.
MAX_NESTING = 30

# Thirty functions that each call the next one twice fit in 3 kB, and stand for a billion nodes.
MAX_INLINED_NODES = 1_000_000

# numpy's own limit on the axes of an array.
MAX_RANK = 64

# A sparse tensor is tiny in its file whatever its dense size.
MAX_DENSE_BYTES = 4 << 30

# The largest message that protobuf reads. Past it, weights go to a file of their own.
MAX_PROTO_BYTES = (2 << 30) - 1

# The weights that a text format takes. As text they grow four times or more, and parse slowly.
MAX_TEXT_WEIGHT_BYTES = 256 << 20


def check_rank(name: str, rank: int) -> None:
    if rank > MAX_RANK:
        raise WorkbenchError(f"Value {quote(name)} has {rank:,} axes, and the limit is {MAX_RANK}.")


def too_deep() -> WorkbenchError:
    return WorkbenchError(
        f"Subgraphs or functions are nested over {MAX_NESTING} deep, which is the limit."
    )
