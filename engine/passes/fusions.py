"""The passes that fuse several ops into one, by theme."""

from __future__ import annotations

from ..rewriting.base import Pass
from .activations import fuse_activation_silu
from .convolutions import fuse_conv_batchnorm

THEMES: dict[str, list[Pass]] = {
    "Conv": [fuse_conv_batchnorm],
    "Activations": [fuse_activation_silu],
}

DEFAULT: list[Pass] = [fuse_activation_silu, fuse_conv_batchnorm]
