"""A graph as the builder code that makes it."""
