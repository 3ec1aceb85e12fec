"""The result of a check."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from ..graph import Node
from ..history import Step


@dataclass(frozen=True, eq=False)
class Verdict:
    status: Literal["same", "differs", "unchecked"]
    _sentence: str
    step: Step | None = None
    node: Node | None = None

    def __str__(self) -> str:
        return self._sentence
