"""Types, shapes and small integer values, worked out as each node is made."""
