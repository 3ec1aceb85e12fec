"""Saving a graph."""

from __future__ import annotations

import os

import onnx

from ..graph import Graph
from .writer import to_model


def save(graph: Graph, path: str | os.PathLike[str]) -> None:
    onnx.save(to_model(graph), path)
