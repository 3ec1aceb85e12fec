"""The catalogue, and the default pipeline."""

from __future__ import annotations

from ..rewriting.base import Pass
from .activations import fuse_activation_silu

_ALL = {pass_.name: pass_ for pass_ in (fuse_activation_silu,)}


def default_pipeline() -> list[Pass]:
    return list(_ALL.values())


def find_pass(wanted: str | Pass) -> Pass:
    return wanted if isinstance(wanted, Pass) else _ALL[wanted]
