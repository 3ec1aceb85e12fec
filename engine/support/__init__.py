"""Errors, names, limits and progress: what every layer needs, and no graph."""
