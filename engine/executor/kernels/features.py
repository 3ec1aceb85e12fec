"""The ops of ai.onnx.ml that encode and scale features."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from ...ir.types import DTYPES, Array
from ...support.errors import Unsupported
from .scores import as_rows
from .table import FLOAT32, implements

_KINDS: dict[str, Any] = {"strings": object, "int64s": np.int64, "floats": FLOAT32}
_DEFAULTS = {
    "O": ("default_string", "_Unused"),
    "i": ("default_int64", -1),
    "f": ("default_float", -0.0),
}
_TABLES = [f"{side}_{kind}" for side in ("keys", "values") for kind in (*_KINDS, "tensor")]


def _looked_up(x: Array, pairs: Iterable[tuple[Any, Any]], default: Any, dtype: Any) -> Array:
    """Of two pairs with one key the last counts. NaN is a key like any other."""
    table = {key if key == key else None: value for key, value in pairs}
    found = [table.get(key if key == key else None, default) for key in x.ravel().tolist()]
    return np.array(found, dtype).reshape(x.shape)


@implements("ai.onnx.ml.CategoryMapper")
def category_mapper(
    x: Array,
    *,
    cats_int64s: Sequence[int],
    cats_strings: Sequence[str],
    default_int64: int,
    default_string: str,
) -> Array:
    if x.dtype.kind == "O":
        return _looked_up(x, zip(cats_strings, cats_int64s, strict=True), default_int64, np.int64)
    return _looked_up(x, zip(cats_int64s, cats_strings, strict=True), default_string, object)


@implements("ai.onnx.ml.LabelEncoder")
def first_label_encoder(
    x: Array, *, default_int64: int, default_string: str, classes_strings: Sequence[str] = ()
) -> Array:
    return category_mapper(
        x,
        cats_int64s=range(len(classes_strings)),
        cats_strings=classes_strings,
        default_int64=default_int64,
        default_string=default_string,
    )


@implements(
    "ai.onnx.ml.LabelEncoder", since=2, also=[*_TABLES, *(name for name, _ in _DEFAULTS.values())]
)
def label_encoder(
    x: Array, *, opset: int, default_tensor: Array | None = None, **given: Any
) -> Array:
    keys, values = _column(given, "keys"), _column(given, "values")
    name, default = _DEFAULTS[values.dtype.kind]
    default = given.get(name, default) if default_tensor is None else default_tensor.item()
    pairs = list(zip(keys.tolist(), values.tolist(), strict=True))
    # onnxruntime takes the first of two equal keys, and finds NaN only from version 4 on.
    kept = (pair for pair in reversed(pairs) if opset >= 4 or pair[0] == pair[0])
    return _looked_up(x, kept, default, values.dtype)


def _column(given: Mapping[str, Any], side: str) -> Array:
    for kind, dtype in _KINDS.items():
        if f"{side}_{kind}" in given:
            return np.array(given[f"{side}_{kind}"], dtype)
    if f"{side}_tensor" not in given:
        raise ValueError(f"it has no {side}")
    return np.ravel(given[f"{side}_tensor"])


@implements("ai.onnx.ml.OneHotEncoder")
def one_hot_encoder(
    x: Array, *, zeros: int, cats_int64s: Sequence[int] = (), cats_strings: Sequence[str] = ()
) -> Array:
    categories = cats_strings or cats_int64s
    keys = x if x.dtype.kind == "O" else x.astype(np.int64)
    places = _looked_up(keys, ((c, i) for i, c in enumerate(categories)), -1, np.int64)
    if not zeros and (places < 0).any():
        raise ValueError(f"{x[places < 0].tolist()[0]!r} is none of its categories")
    return np.asarray(places[..., None] == np.arange(len(categories)), FLOAT32)


@implements("ai.onnx.ml.DictVectorizer")
def dict_vectorizer(
    x: Mapping[Any, Any],
    *,
    gives: int,
    int64_vocabulary: Sequence[int] = (),
    string_vocabulary: Sequence[str] = (),
) -> Array:
    dtype = DTYPES.get(gives, FLOAT32)
    blank = "" if dtype.kind == "O" else 0
    row = [np.asarray(x.get(key, blank)).item() for key in string_vocabulary or int64_vocabulary]
    return np.array([row], dtype)


@implements("ai.onnx.ml.ZipMap")
def zip_map(
    x: Array, *, classlabels_int64s: Sequence[int] = (), classlabels_strings: Sequence[str] = ()
) -> list[dict[Any, float]]:
    labels = classlabels_strings or classlabels_int64s
    return [dict(zip(labels, row, strict=True)) for row in as_rows(x).tolist()]


@implements("ai.onnx.ml.CastMap")
def cast_map(x: Mapping[int, Any], *, cast_to: str, map_form: str, max_map: int) -> Array:
    keys = sorted(x) if map_form == "DENSE" else range(max_map)
    if cast_to == "TO_STRING":
        entries = (x.get(key, "0.f") for key in keys)
        return np.array([[e if isinstance(e, str) else f"{e:f}" for e in entries]], object)
    numbers = np.array([[float(x.get(key, 0)) for key in keys]])
    return numbers.astype(np.int64 if cast_to == "TO_INT64" else np.float32)


@implements("ai.onnx.ml.FeatureVectorizer")
def feature_vectorizer(*parts: Array, inputdimensions: Sequence[int]) -> Array:
    """Each part is cut to its width, or filled up with zeros."""
    columns = []
    for x, width in zip(parts, inputdimensions, strict=True):
        rows = as_rows(x.reshape(len(x), math.prod(x.shape[1:])) if x.ndim > 2 else x)[:, :width]
        columns.append(np.pad(rows, [(0, 0), (0, width - rows.shape[1])]))
    return np.concatenate(columns, 1)


@implements("ai.onnx.ml.ArrayFeatureExtractor")
def array_feature_extractor(x: Array, indices: Array) -> Array:
    if (indices < 0).any():
        raise IndexError("its indices may not be negative")
    return np.atleast_2d(x.take(indices.ravel(), -1))


def _per_feature(x: Array, numbers: Sequence[float], dtype: Any) -> Array:
    if x.ndim > 2 and len(numbers) > 1:
        raise Unsupported("runtimes disagree on which of over two axes holds the features")
    return np.array(numbers[0] if len(numbers) == 1 else numbers, dtype)


@implements("ai.onnx.ml.Scaler")
def scaler(x: Array, *, offset: Sequence[float] = (0,), scale: Sequence[float] = (1,)) -> Any:
    dtype = x.dtype if x.dtype.kind == "f" else FLOAT32
    shifted = x.astype(dtype) - _per_feature(x, offset, dtype)
    return (shifted * _per_feature(x, scale, dtype)).astype(FLOAT32)


@implements("ai.onnx.ml.Imputer")
def imputer(
    x: Array,
    *,
    replaced_value_float: float,
    replaced_value_int64: int,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
) -> Array:
    missing = replaced_value_float if imputed_value_floats else replaced_value_int64
    values = imputed_value_floats or imputed_value_int64s
    values = values if len(values) in x.shape[:2][-1:] else values[:1]
    return np.where(
        x != x if math.isnan(missing) else x == missing, _per_feature(x, values, x.dtype), x
    )


@implements("ai.onnx.ml.Binarizer")
def binarizer(x: Array, *, threshold: float) -> Array:
    return np.asarray(x > threshold, x.dtype)


@implements("ai.onnx.ml.Normalizer")
def normalizer(x: Array, *, norm: str) -> Array:
    rows = as_rows(x)
    if norm == "MAX":  # the largest entry, not the largest magnitude
        size = np.fmax.reduce(rows, 1, keepdims=True, initial=np.finfo(FLOAT32).min)
    elif norm in ("L1", "L2"):
        size = np.linalg.norm(rows, int(norm[1]), 1, keepdims=True)
    else:
        raise ValueError(f"it has no norm {norm!r}")
    return np.where(size == 0, rows, rows / size).reshape(x.shape)
