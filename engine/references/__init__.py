"""Holding a graph against what it was made from: a module, a function, or recorded arrays."""
