"""A constant, an attribute or an entry of a model, as text."""

from __future__ import annotations

import numpy as np

_ALL_WHOLE = 2**53  # from here up every float is whole, and the exponent shows that it is rounded
_EXACT = 17  # digits


def number_text(number: float | complex, digits: int = 6) -> str:
    """Rounded to `digits`, or to more if it would look like a whole number that it is not."""
    if isinstance(number, complex):
        real, imaginary = number_text(number.real, digits), number_text(number.imag, digits)
        return f"{real}{'+' * (imaginary[0] != '-')}{imaginary}j"
    number = float(number)
    texts = (f"{number:.{count}g}" for count in range(digits, _EXACT))
    return next((text for text in texts if not _misleads(float(text), number)), repr(number))


def _misleads(shown: float, number: float) -> bool:
    if shown == number or not shown.is_integer() or abs(number) >= _ALL_WHOLE:
        return False
    return float(np.float32(shown)) != number  # as a float32, 1e12 is 999999995904


def duration(seconds: float) -> str:
    if seconds < 1e-3:
        return f"{seconds * 1e6:.0f} µs"
    return f"{seconds * 1e3:.1f} ms" if seconds < 1 else f"{seconds:.2f} s"
