"""The numpy kernels, by theme. Importing a module files its kernels in the table."""

from . import (  # noqa: F401
    activations,
    attention,
    control,
    convolution,
    detection,
    elementwise,
    indexing,
    layout,
    linear,
    missing,
    normalisation,
    pooling,
    quantised,
    recurrent,
    reductions,
    resizing,
    sequences,
    stochastic,
)
