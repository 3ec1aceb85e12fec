"""Graphs and everything that computes with them. Private: use the names in `workbench`."""
