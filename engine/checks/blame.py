"""The verdict on a series of rewrites."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..graph import Graph
from ..history import Step
from .verdict import Verdict


def judge(
    original: Graph,
    result: Graph,
    steps: Sequence[Step],
    inputs: Mapping[str, Any] | None = None,
    check: bool = True,
) -> Verdict:
    return Verdict("unchecked", "Not checked.")
