"""Ops on strings and n-grams."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...ir.types import Array
from ...support.errors import Unsupported, quote
from .re2_syntax import compile_re2
from .table import FLOAT32, implements

# In these languages I and i are not each other's upper and lower case.
_DOTLESS_LOCALES = ("az", "crh", "ku", "tr", "tt")


@implements("StringConcat")
def string_concat(a: Array, b: Array) -> Array:
    return np.asarray(np.add(a, b), object)


@implements("StringSplit")
def string_split(x: Array, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Array, Array]:
    parts = [_split(text, delimiter, maxsplit) for text in x.flat]
    counts = np.array(list(map(len, parts)), np.int64)
    y = np.full((x.size, counts.max(initial=0)), "", object)
    for row, found in zip(y, parts, strict=True):
        row[: len(found)] = found
    return y.reshape(*x.shape, y.shape[1]), counts.reshape(x.shape)


def _split(text: str, delimiter: str, most: int) -> list[str]:
    """As in onnxruntime, only a space is white space, and an empty string has no parts."""
    text = text if delimiter else text.strip(" ")
    if not text or not most:
        return [text] if text else []
    return text.split(delimiter, most) if delimiter else re.split(" +", text, maxsplit=max(most, 0))


@implements("StringNormalizer")
def string_normalizer(
    x: Array,
    *,
    case_change_action: str,
    is_case_sensitive: int,
    stopwords: Sequence[str] = (),
    locale: str = "",
) -> Array:
    if x.shape[:-1] not in ((), (1,)) or not x.ndim:
        raise ValueError("its input needs the shape [C] or [1, C]")
    if case_change_action not in ("LOWER", "UPPER", "NONE"):
        raise ValueError(f"it has no case_change_action {case_change_action!r}")

    def key(word: str) -> str:
        return word if is_case_sensitive else _recased(word, str.lower, locale)

    stops = set(map(key, stopwords))
    kept = [word for word in x.flat if not (stops and key(word) in stops)] or [""]
    if case_change_action != "NONE":
        change = str.lower if case_change_action == "LOWER" else str.upper
        kept = [_recased(word, change, locale) for word in kept]
    return np.array(kept, object).reshape(*x.shape[:-1], -1)


def _recased(word: str, change: Callable[[str], str], locale: str) -> str:
    """Letter by letter, as C does it: ß stays, and a final Σ is like any other."""
    language = re.split("[-_.]", locale)[0]
    letters = [letter if letter == "ß" else change(letter) for letter in word]
    is_english = not locale or language == "en"
    if language in _DOTLESS_LOCALES or not (is_english or word.isascii() or "_" in locale):
        raise Unsupported(f"the case of letters depends on the locale {quote(locale)}")
    if sum(map(len, letters)) != len(word):
        raise Unsupported(f"{quote(word)} has a letter whose other case is several letters")
    return "".join(letters)


@implements("RegexFullMatch")
def regex_full_match(x: Array, *, pattern: str = "") -> Array:
    matcher = compile_re2(pattern, all(map(str.isascii, x.flat)))
    return np.array([bool(matcher.fullmatch(text)) for text in x.flat], bool).reshape(x.shape)


@implements("TfIdfVectorizer")
def tf_idf(
    x: Array,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    pool_strings: Sequence[str] = (),
    weights: Sequence[float] = (),
) -> Array:
    if x.ndim > 2 or mode not in ("TF", "IDF", "TFIDF"):
        raise ValueError("it takes at most two axes, and the mode TF, IDF or TFIDF")
    pool = _pooled_grams(pool_strings or pool_int64s, ngram_counts)
    numbers = {gram: number for number, gram in enumerate(pool)}
    columns = np.array(ngram_indexes)
    worth = np.array(weights, FLOAT32) if weights and mode != "TF" else np.ones(len(columns))
    lengths = range(min_gram_length, min(max_gram_length, len(ngram_counts)) + 1)
    rows = np.atleast_2d(x).tolist()
    y = np.zeros((len(rows), max(ngram_indexes) + 1), FLOAT32)
    for counts, row in zip(y, rows, strict=True):
        found = [numbers[gram] for gram in _grams(row, lengths, max_skip_count) if gram in numbers]
        if mode == "IDF":
            counts[columns[found]] = worth[found]
        else:
            np.add.at(counts, columns[found], worth[found])
    return y.reshape(*x.shape[:-1], y.shape[1])


def _pooled_grams(pool: Sequence[Any], starts: Sequence[int]) -> Iterator[tuple[Any, ...]]:
    for length, (start, end) in enumerate(zip(starts, [*starts[1:], len(pool)], strict=True), 1):
        yield from (tuple(pool[at : at + length]) for at in range(start, end, length))


def _grams(row: Sequence[Any], lengths: range, skips: int) -> Iterator[tuple[Any, ...]]:
    for length in lengths:
        for step in range(1, 2 if length == 1 else min(skips, len(row)) + 2):
            yield from zip(*(row[i * step :] for i in range(length)), strict=False)
