"""Inputs that suit a graph, for a check or for a run that was given none."""
