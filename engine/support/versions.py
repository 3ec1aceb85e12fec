"""Which release of a package is installed, for the faults that only its number gives away."""

from __future__ import annotations

import re
from types import ModuleType


def release(version: str) -> tuple[int, ...]:
    """The first three numbers of a version, so that 1.9 comes before 1.10 and 2.0 is 2.0.0."""
    numbers = re.split(r"[^\d.]", version)[0].split(".")
    return (*(int(number) for number in numbers if number), 0, 0)[:3]


def is_older(package: ModuleType, version: str) -> bool:
    return release(package.__version__) < release(version)
