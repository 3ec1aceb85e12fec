"""Whether two values are the same, up to what rounding explains."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from ..executor.plan import describe
from ..ir.types import Array, DType, is_float
from ..support.errors import quote
from ..support.numbers import number_text

# An error may be this many times what the simulated rounding of `rounding.py` gave.
_MARGIN = 6
# Simulated rounding is random, and by chance gives some entries far less than their due.
_STRAY_SHARE = 0.02
_STRAY_MARGIN = 200
_TYPICAL_OF = 4


def is_inexact(x: Any) -> bool:
    return isinstance(x, np.ndarray) and _is_inexact(x.dtype)


@cache
def _is_inexact(dtype: DType) -> bool:
    return is_float(dtype) or dtype.kind == "c"


def limits(dtype: DType) -> Any:
    """numpy's `finfo`, for bfloat16 and the smaller floats too."""
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


@cache
def roundoff(dtype: DType) -> float:
    """The relative error that one op may make: float32 and float64 add up long sums in place."""
    info = limits(dtype)
    return float(info.eps) * {32: 4, 64: 512}.get(info.bits, 0.75)


def widened(x: Array) -> Array:
    """As a type in which numpy can do arithmetic, with at least one axis."""
    native = x.dtype.kind in "fc" and x.dtype.itemsize >= 4
    return np.atleast_1d(x if native else x.astype(np.float32 if is_inexact(x) else np.float64))


def parts(value: Any) -> list[Array]:
    """The tensors in a value: itself, or what a sequence, a map or an optional holds."""
    if isinstance(value, list | tuple):
        return [part for item in value for part in parts(item)]
    if isinstance(value, Mapping):
        return [_entry(value[key]) for key in sorted(value)]
    return [] if value is None else [np.asarray(value)]


def _entry(item: Any) -> Array:
    """Maps hold Python floats, which were computed as float32."""
    return np.asarray(item, np.float32 if isinstance(item, float) else None)


def mismatch(old: Any, new: Any) -> str | None:
    """A difference that no rounding excuses, as the rest of a sentence about the new value."""
    if describe(old) != describe(new):
        return f"is {describe(new)}, not {describe(old)}"
    if isinstance(old, Mapping):
        return mismatch(parts(old), parts(new)) if old.keys() == new.keys() else "has other keys"
    if isinstance(old, list):
        return next(filter(None, map(mismatch, old, new)), None)
    if not isinstance(old, np.ndarray):
        return None
    if not is_inexact(old):
        return worst_entry(old, new, np.asarray(old != new))
    return worst_entry(old, new, moved_specials(old, new))


def moved_specials(old: Array, new: Array) -> Array:
    """Where the one has NaN or an infinity, and the other has something else."""
    a, b = widened(old), widened(new)
    special: Array = ~(np.isfinite(a) & np.isfinite(b))
    return special & (a != b) & ~(np.isnan(a) & np.isnan(b)) if special.any() else special


def worst_entry(old: Array, new: Array, badness: Array) -> str | None:
    """Words for the entry with the most `badness`; None if no entry has any."""
    count = np.count_nonzero(badness)
    if not count:
        return None
    index = np.unravel_index(int(np.argmax(badness)), old.shape)
    where = f" at [{', '.join(map(str, index))}]" if old.size > 1 else ""
    share = f" ({count:,} of {old.size:,} entries differ)" if old.size > 1 else ""
    was, now = _texts(old[index], new[index])
    return f"is {now}{where}, not {was}{share}"


def _texts(old: Any, new: Any) -> tuple[str, str]:
    """With enough digits to tell the two apart."""
    if isinstance(old, str):
        return quote(old), quote(new)
    if not is_float(np.asarray(old).dtype):
        return str(old), str(new)
    digits = next((n for n in range(4, 17) if f"{float(old):.{n}g}" != f"{float(new):.{n}g}"), 17)
    return number_text(old, digits), number_text(new, digits)


def gap(old: Array, new: Array) -> Array:
    """The size of each difference; 0 where either entry is NaN or infinite."""
    a, b = widened(old), widened(new)
    found: Array = np.abs(a - b)
    if not np.isfinite(found).all():
        found[~(np.isfinite(a) & np.isfinite(b))] = 0
    return found


def beyond_rounding(old: Array, new: Array, noise: Array | None = None) -> Array | None:
    """The errors that rounding does not explain, with zeros elsewhere; None if there are none.

    `noise` is how far simulated rounding moved each entry of `old`. Each entry is held to its own
    scale, so that neither small outputs nor small entries beside huge ones get away with anything.
    """
    error = gap(old, new)
    if not error.any():
        return None
    size = np.nan_to_num(np.abs(widened(old)), nan=0, posinf=0)
    unit = max(roundoff(x.dtype) for x in (old, new) if is_inexact(x))
    # Runtimes flush the subnormal numbers of float32 to zero.
    info = limits(old.dtype)
    due = unit * size + float(info.smallest_normal if info.bits >= 32 else info.smallest_subnormal)
    if noise is not None:
        due += np.maximum(noise, size * _usual_share(noise, size))
    over = error > _MARGIN * due
    count = np.count_nonzero(over)
    if not count:
        return None
    if noise is not None and count <= 1 + _STRAY_SHARE * error.size:
        # A Relu gives no noise at an entry that it just clipped to zero.
        near = (error[over] <= _STRAY_MARGIN * due[over]) | (size[over] == 0) & (
            count <= error.size / 1000
        )
        # Nor does 1 + tanh(x) where it happens to cancel in each noisy run.
        near |= (size[over] == 0) & (error[over] <= np.median(noise))
        if near.all() and error[over].max() <= _MARGIN * noise.max():
            return None
    return np.where(over, error, 0)


def _usual_share(noise: Array, size: Array) -> float:
    """The relative noise of a typical entry, which no entry is denied by bad luck."""
    stride = size.size // 1024 | 1
    sizes, noises = size.ravel()[::stride], np.broadcast_to(noise, size.shape).ravel()[::stride]
    shares = np.sort(noises[sizes > 0] / sizes[sizes > 0])
    return float(shares[shares.size // 2]) if shares.size >= _TYPICAL_OF else 0.0


def typical_size(x: Array) -> float:
    """The median size of the entries that are finite and not zero."""
    sizes = np.abs(widened(x).ravel()[:: x.size // 4096 | 1])
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.median(sizes)) if sizes.size else 0.0


def peak_of(x: Any) -> float:
    """The size of the largest finite entry; 0 for what is no tensor."""
    if not isinstance(x, np.ndarray) or not x.size:
        return 0.0
    wide = widened(x)
    peak = max(abs(float(wide.max())), abs(float(wide.min())))
    return peak if math.isfinite(peak) else float(np.abs(wide[np.isfinite(wide)]).max(initial=0))


def root_mean_square(x: Array) -> float:
    """NaN and infinity count as 0."""
    sizes = np.abs(widened(x))
    return _norm(sizes[np.isfinite(sizes)]) / math.sqrt(x.size)


def relative_error(old: Array, new: Array) -> float:
    """The norm of the difference over the norm of `old`; infinite if NaN or infinity has moved."""
    if old.dtype.kind in "OU" or new.dtype.kind in "OU":
        return float(np.mean(old != new)) if old.size else 0.0
    a, b = widened(old), widened(new)
    finite = np.isfinite(a)
    if not np.array_equal(finite, np.isfinite(b)):
        return math.inf
    error = _norm(gap(a, b))
    return error and error / (_norm(np.abs(a[finite])) or error)


def _norm(sizes: Array) -> float:
    largest = float(sizes.max(initial=0))
    return largest and largest * float(np.linalg.norm(sizes.astype(np.float64) / largest))
