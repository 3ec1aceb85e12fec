"""The ops of ai.onnx.ml against onnxruntime."""

import itertools

import numpy as np
import pytest
from onnx import numpy_helper

import workbench as wb
from tests.engine.executor.fuzz import Use, as_model, fuzz
from tests.judge import assert_same_outputs, parse, run_in_onnxruntime
from tests.versions import needs

NUMBERS = ("float32", "float32", "float64", "int64", "int32")
TRANSFORMS = ("NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT")
MODES = ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")
WORDS = ("a", "b", "", "é", "A")


def ml(op, inputs, attributes, version=1, outputs=1, atol=1e-5):
    return Use(f"ai.onnx.ml.{op}", inputs, attributes, version, outputs, atol)


def floats(d, count):
    return (d.array([count]) / 2).tolist()


def rows(d, width, dtype=None, odd=()):
    return d.array(
        d.pick([width], [1, width], [7, width], [7, width]), dtype or d.pick(*NUMBERS), odd
    )


def labels(d, count, ints="classlabels_ints"):
    if d.one_in(2):
        return {"classlabels_strings": list("dcbae"[:count])}
    return {ints: d.pick([0, 1, 2, 3, 4], [7, 5, 3, 9, 2])[:count]}


def forest(d, voter, targets, positive=False):
    """Trees on three features, in no special order. Thresholds are whole."""
    nodes, votes, same = [], [], d.pick(None, *MODES)
    for tree in d.rng.permutation(9)[: d.int(1, 4)].tolist():
        ids, waiting = itertools.count(1), [(0, 0)]
        while waiting:
            node, depth = waiting.pop()
            if depth == 3 or d.one_in(4):
                nodes.append((tree, node, "LEAF", 0, 0.0, 0, 0, 0))
                weights = d.rng.uniform(0 if positive else -0.3, 0.3, 5).tolist()
                votes += [(tree, node, target, weights[target]) for target in targets()]
                continue
            yes, no = next(ids), next(ids)
            test = f"BRANCH_{same or d.pick(*MODES)}", d.int(0, 2), float(d.int(-2, 2))
            nodes.append((tree, node, *test, yes, no, d.int(0, 1)))
            waiting += [(yes, depth + 1), (no, depth + 1)]
    names = "treeids nodeids modes featureids values truenodeids falsenodeids"
    names = [f"nodes_{name}" for name in (*names.split(), "missing_value_tracks_true")]
    names += [f"{voter}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = map(list, (*zip(*nodes, strict=True), *zip(*votes, strict=True)))
    attributes = dict(zip(names, columns, strict=True))
    if d.one_in(2):
        del attributes["nodes_missing_value_tracks_true"]
    return attributes


def tree_rows(d, dtype=None):
    x = np.atleast_2d(rows(d, 3, dtype, (np.nan, np.inf)))
    return x.round() if d.one_in(2) else x


def as_tensors(d, attributes, x):
    """Version 3 can hold its numbers in float64."""
    for name in ("nodes_values", "target_weights", "class_weights", "base_values"):
        if x.dtype == np.float64 and name in attributes:
            attributes[f"{name}_as_tensor"] = numpy_helper.from_array(
                np.array(attributes.pop(name))
            )
    return attributes


@fuzz(150)
def test_tree_regressor(d):
    count, x = d.int(1, 3), tree_rows(d, d.pick("float32", "float64"))
    attributes = forest(d, "target", lambda: range(d.int(0, count - 1), count))
    attributes |= d.some(
        aggregate_function=d.pick("SUM", "AVERAGE", "MIN", "MAX"),
        post_transform=d.pick(*TRANSFORMS),
        base_values=floats(d, count),
    )
    version = d.pick(1, 3)
    attributes = as_tensors(d, attributes, x) if version == 3 else attributes
    return ml("TreeEnsembleRegressor", [x], {"n_targets": count, **attributes}, version, atol=1e-3)


@needs(onnxruntime="1.32")
@fuzz(300)
def test_tree_classifier(d):
    count, x = d.pick(2, 2, 3, 4), tree_rows(d)
    voted = d.pick([0], [0], [1], [0, 1]) if count == 2 else None
    attributes = forest(d, "class", lambda: voted or range(d.int(0, 2), count), d.one_in(2))
    attributes |= labels(d, count, "classlabels_int64s") | d.some(
        post_transform=d.pick(*TRANSFORMS[: 4 if count == 2 else 5]),
        base_values=floats(d, d.pick(1, 2) if count == 2 else count),
    )
    version = d.pick(1, 3)
    attributes = as_tensors(d, attributes, x) if version == 3 else attributes
    return ml("TreeEnsembleClassifier", [x], attributes, version, 2, 1e-3)


@fuzz(150)
def test_tree_ensemble(d):
    dtype, count, trees = d.pick("float32", "float64"), d.int(1, 3), d.int(1, 3)
    modes = d.ints(0, 6, 3 * trees)
    # onnxruntime keeps a set as bits, and then goes wrong on members below 1.
    sets = [[*d.ints(1, 3, d.int(1, 3)), np.nan] for mode in modes if mode == 6]
    tensors = {
        "nodes_modes": np.uint8(modes),
        "nodes_splits": d.array([3 * trees], dtype).round(),
        "leaf_weights": d.array([4 * trees], dtype) / 4,
        **({"membership_values": np.concatenate(sets).astype(dtype)} if sets else {}),
    }
    attributes = {name: numpy_helper.from_array(array) for name, array in tensors.items()}
    for way, side in (("true", 0), ("false", 1)):
        below = ([3 * t + 1 + side, 4 * t + side, 4 * t + 2 + side] for t in range(trees))
        attributes[f"nodes_{way}nodeids"] = [node for nodes in below for node in nodes]
        attributes[f"nodes_{way}leafs"] = [0, 1, 1] * trees
    attributes |= d.some(
        aggregate_function=d.int(0, 3),
        post_transform=d.pick(0, 3, 4),  # onnxruntime takes 1 and 2 for each other
        nodes_missing_value_tracks_true=d.ints(0, 1, 3 * trees),
    )
    attributes |= {
        "n_targets": count,
        "tree_roots": list(range(0, 3 * trees, 3)),
        "nodes_featureids": d.ints(0, 2, 3 * trees),
        "leaf_targetids": d.ints(0, count - 1, 4 * trees),
    }
    return ml("TreeEnsemble", [tree_rows(d, dtype)], attributes, 5, atol=1e-3)


def test_a_tree_with_a_cycle_is_refused():
    attributes = {f"nodes_{name}ids": [0] for name in ("tree", "node", "feature", "truenode")}
    attributes |= {"nodes_falsenodeids": [0], "nodes_modes": ["BRANCH_LT"], "nodes_values": [0.0]}
    model, feeds = as_model(ml("TreeEnsembleRegressor", [np.float32([[1]])], attributes))
    with pytest.raises(wb.WorkbenchError, match="cycle"):
        wb.load(model).run(feeds)


@needs(onnxruntime="1.32")
@fuzz(150)
def test_linear_models(d):
    count = d.int(1, 4)
    attributes = {"coefficients": floats(d, 3 * count), "intercepts": floats(d, count)}
    attributes |= d.some(post_transform=d.pick(*TRANSFORMS[: 4 if count == 1 else 5]))
    if d.one_in(2):
        attributes |= labels(d, max(count, 2)) | d.some(multi_class=1)
        return ml("LinearClassifier", [rows(d, 3)], attributes, outputs=2, atol=1e-3)
    if d.one_in(3):
        del attributes["intercepts"]
    attributes |= {"targets": count} if count > 1 else {}
    return ml("LinearRegressor", [rows(d, 3, "float32")], attributes, atol=1e-3)


def support(d, count):
    kind = d.some(kernel_type=d.pick("LINEAR", "POLY", "RBF", "SIGMOID"))
    parameters = [0.1, d.pick(0.0, 0.5), float(d.int(1, 4))]
    return {"support_vectors": floats(d, 3 * count), "kernel_params": parameters, **kind}


@fuzz(80)
def test_svm_regressor(d):
    count = d.int(0, 4)
    attributes = {"coefficients": floats(d, count or 3), "rho": floats(d, 1), "n_supports": count}
    attributes |= support(d, count) if count else {"kernel_params": [0.0] * 3}
    attributes |= d.some(one_class=d.int(0, 1), post_transform=d.pick(*TRANSFORMS))
    return ml("SVMRegressor", [rows(d, 3, "float32", (np.nan, np.inf))], attributes)


@needs(onnxruntime="1.32")
@fuzz(250)
def test_svm_classifier(d):
    count = d.int(2, 5)
    per_class, pairs = d.ints(1, 3, count), count * (count - 1) // 2
    attributes = labels(d, count) | d.some(post_transform=d.pick(*TRANSFORMS[:4]))
    if d.one_in(4):
        weights = np.array(floats(d, 3 * count))
        attributes |= {"rho": floats(d, 1), "kernel_params": [0.0] * 3}
        attributes["coefficients"] = d.pick(weights, abs(weights)).tolist()
    else:
        attributes |= support(d, sum(per_class)) | {"rho": floats(d, pairs)}
        attributes["coefficients"] = floats(d, (count - 1) * sum(per_class))
        attributes["vectors_per_class"] = per_class
        attributes |= d.pick({}, {"prob_a": floats(d, pairs), "prob_b": floats(d, pairs)})
    return ml("SVMClassifier", [rows(d, 3)], attributes, outputs=2, atol=1e-4)


@fuzz(250)
def test_scaling_and_imputing(d):
    x, width = rows(d, 3, odd=(np.nan, np.inf, 0.0)), d.pick(1, 3)
    x = np.zeros_like(x) if d.one_in(6) else x
    filled = {"imputed_value_floats": floats(d, d.int(1, 4))}
    filled |= d.some(replaced_value_float=d.pick(np.nan, np.inf))
    whole = {"imputed_value_int64s": d.ints(20, 30, width), "replaced_value_int64": d.int(0, 2)}
    parts = [rows(d, 2, x.dtype.name)[:1] for _ in range(2)]
    return d.pick(
        ml("Scaler", [x], {"offset": floats(d, width), "scale": floats(d, width)}),
        ml("Normalizer", [x], {"norm": d.pick("MAX", "L1", "L2")}),
        ml("Normalizer", [-abs(x)], {"norm": "MAX"}),
        ml("Imputer", [x], filled if x.dtype.kind == "f" else whole),
        ml("Binarizer", [d.array(d.shape())], d.some(threshold=0.5)),
        ml("FeatureVectorizer", parts, {"inputdimensions": d.ints(1, 3, 2)}),
        ml("ArrayFeatureExtractor", [x, np.array(d.pick(1, [2, 0], [[1], [1]]))], {}),
        ml("ArrayFeatureExtractor", [d.words([2, 2, 3], *WORDS), np.array([2])], {}),
    )


def table(d, kind, count):
    """Keys or values, some of them repeated."""
    if kind == "strings":
        return d.words([count], *WORDS).tolist()
    if kind == "int64s":
        return d.ints(-2, 2, count)
    return [d.pick(0.0, -1.0, 0.1, 2.0, np.nan) for _ in range(count)]


@fuzz(300)
def test_encoders(d):
    kinds = {"strings": object, "int64s": np.int64, "floats": np.float32}
    keys, values, shape = d.pick(*kinds), d.pick(*kinds), d.pick([], [6], [2, 3])
    x = np.array(table(d, keys, int(np.prod(shape))), kinds[keys]).reshape(shape)
    defaults = d.some(default_int64=7, default_string="?")
    pairs = {f"keys_{keys}": table(d, keys, 3), f"values_{values}": table(d, values, 3)}
    tensors = {
        "keys_tensor": numpy_helper.from_array(np.array(table(d, keys, 3), kinds[keys])),
        "values_tensor": numpy_helper.from_array(d.array([3], d.pick("float64", "int16"))),
    }
    tensors["default_tensor"] = numpy_helper.from_array(
        numpy_helper.to_array(tensors["values_tensor"])[:1] * 3
    )
    both = {"cats_strings": table(d, "strings", 3), "cats_int64s": table(d, "int64s", 3)}
    categories = "cats_strings" if keys == "strings" else "cats_int64s"
    hot = d.array(shape, d.pick(*NUMBERS)) if keys == "floats" else x
    return d.pick(
        ml("LabelEncoder", [x], {"classes_strings": both["cats_strings"], **defaults}),
        ml("LabelEncoder", [x], pairs | defaults | d.some(default_float=0.5), 2),
        ml("LabelEncoder", [x], pairs | defaults | d.some(default_float=0.5), 4),
        ml("LabelEncoder", [x], tensors, 4),
        ml("CategoryMapper", [x], both | defaults),
        ml("OneHotEncoder", [hot], {categories: both[categories], **d.some(zeros=1)}),
    )


@pytest.mark.parametrize(
    ("given", "result", "node", "feed"),
    [
        ("string, float", "float", 'DictVectorizer<string_vocabulary = ["b", "c", "a"]>',
         {"a": 1.5, "z": 2.0}),
        ("int64, float", "float", "DictVectorizer<int64_vocabulary = [4, 2]>", {2: 0.1}),
        ("int64, float", "float", "CastMap", {5: 0.5, 1: 2.0}),
        ("int64, float", "int64", 'CastMap<cast_to = "TO_INT64">', {5: -1.5, 1: 2.7}),
        ("int64, float", "string",
         'CastMap<cast_to = "TO_STRING", map_form = "SPARSE", max_map = 3>', {1: 0.5}),
    ],
)  # fmt: skip
def test_ops_on_maps(given, result, node, feed):
    graph = parse(f"""<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 1]>
        g (map({given}) x) => ({result}[?,?] y) {{ y = ai.onnx.ml.{node}(x) }}""")
    assert_same_outputs(graph.run({"x": feed}), run_in_onnxruntime(graph, {"x": feed}))


@pytest.mark.parametrize("shape", [[2], [3, 2]])
@pytest.mark.parametrize(
    "classes", [{"classlabels_strings": ["b", "a"]}, {"classlabels_int64s": [4, 1]}]
)
def test_zip_map(shape, classes):
    model, feeds = as_model(ml("ZipMap", [np.full(shape, [0.1, 0.9], np.float32)], classes))
    assert wb.load(model).run(feeds) == run_in_onnxruntime(model, feeds)
