"""Changing a graph, and the record of each change."""
