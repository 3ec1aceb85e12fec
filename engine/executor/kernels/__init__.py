"""The numpy kernels, by theme. Importing a module files its kernels in the table."""

from . import control, sequences, stochastic

__all__ = ["control", "sequences", "stochastic"]
