"""The catalogue of passes, by theme."""
