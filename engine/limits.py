"""The stated limits. Input past one is refused before any work is done on it."""

# Protobuf stops at 100 nested messages, and each subgraph takes three.
MAX_NESTING = 30

# numpy's own limit on the axes of an array.
MAX_RANK = 64

# A sparse tensor is tiny in its file whatever its dense size.
MAX_DENSE_BYTES = 4 << 30

# The largest message that protobuf reads. Past it, weights go to a file of their own.
MAX_PROTO_BYTES = (2 << 30) - 1
