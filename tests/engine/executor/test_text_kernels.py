"""The ops on strings and n-grams against onnxruntime."""

import itertools

import numpy as np
import pytest

import workbench as wb
from tests.engine.executor.fuzz import Use, as_model, assert_agrees, fuzz
from tests.judge import run_in_onnxruntime
from tests.versions import needs
from workbench.engine.support.errors import Unsupported

TEXTS = ("", " ", "a", "A", "a b", " a  b c ", "a,b,,c", ",a,", "a\tb\n", "the cat", "The", "ab")


@fuzz(200)
def test_split_and_concat(d):
    x = d.words(d.shape(0, 2), *TEXTS)
    if d.one_in(5):
        return Use("StringConcat", [x, d.words(x.shape[1:], *TEXTS)], opset=20)
    attributes = d.some(delimiter=d.pick("", " ", ",", ",,", "b"), maxsplit=d.int(0, 3))
    return Use("StringSplit", [x], attributes, 20, 2)


@fuzz(120)
def test_string_normalizer(d):
    x = d.words(d.pick([1], [5], [1, 4]), *TEXTS)
    attributes = d.some(
        case_change_action=d.pick("LOWER", "UPPER", "NONE"),
        is_case_sensitive=d.int(0, 1),
        stopwords=d.words([3], *TEXTS).tolist(),
    )
    return Use("StringNormalizer", [x], {"locale": "C", **attributes}, 10)


def test_string_normalizer_keeps_accents():
    use = Use(
        "StringNormalizer", [np.array(["Été", "ΟΔΟΣ"], object)], {"case_change_action": "LOWER"}
    )
    assert_agrees(use, {"y0": np.array(["été", "οδοσ"], object)})


@needs(onnxruntime="1.32")
@fuzz(200)
def test_tf_idf(d):
    pools = [d.rng.permutation(list(itertools.product(range(3), repeat=n))) for n in (1, 2, 3)]
    pools = [pool[: d.int(0 if pool.shape[1] < 3 else 1, 3)] for pool in pools]
    count, shortest = sum(map(len, pools)), d.int(1, 3)
    pool, x = (
        np.concatenate(pools, None),
        d.rng.integers(0, 4, d.pick([0], [9], [2, 7], [2, 1])),
    )
    attributes = {
        "mode": d.pick("TF", "IDF", "TFIDF"),
        "min_gram_length": shortest,
        "max_gram_length": d.int(shortest, 3),
        "max_skip_count": d.int(0, 3),
        "ngram_counts": [0, pools[0].size, pools[0].size + pools[1].size],
        "ngram_indexes": d.rng.permutation(count).tolist(),
        **d.some(weights=d.array([count]).tolist()),
    }
    if d.one_in(2):
        words = np.array(["a", "b", "c", "d"], object)
        x, attributes["pool_strings"] = np.array(words[x], object), words[pool].tolist()
    else:
        attributes["pool_int64s"] = pool.tolist()
    return Use("TfIdfVectorizer", [np.asarray(x)], attributes, 9)


PIECES = r"""a b . * + ? *? {2} {1,} {,2} | ( ) (?: (?i) (?s) [ ] [^ - ^ $ \d \w \s \S \W \b \B
    \z \Z [a-c] [^a] [[:alpha:]] [[:^digit:]] [\s,] [[:punct:]x] \pL \. \1 \x41 é &
    \n [a&&b] [+--]"""
SUBJECTS = (*TEXTS, "a\n", "\v", "é", "É", "1", "٣", "aa", "a{,2}", "-", "]", "[", "&", ".", "\n")


def test_a_pattern_matches_as_in_re2_or_is_refused():
    rng, judged = np.random.default_rng(0), 0
    for count in [1, 2, 3, 4] * 150:
        pattern = "".join(rng.choice(PIECES.split(), count))
        use = Use("RegexFullMatch", [np.array(SUBJECTS, object)], {"pattern": pattern}, 20)
        model, feeds = as_model(use)
        try:
            got = wb.load(model).run(feeds)["y0"]
        except wb.WorkbenchError as error:
            assert isinstance(error.__cause__, Unsupported), pattern
            continue
        judged += 1
        assert got.tolist() == run_in_onnxruntime(model, feeds)["y0"].tolist(), pattern
    assert judged > 150


def test_a_pattern_that_python_lacks_names_the_backend_that_runs_it():
    use = Use("RegexFullMatch", [np.array(["α"], object)], {"pattern": r"\p{Greek}"}, 20)
    model, feeds = as_model(use)
    with pytest.raises(wb.WorkbenchError, match='backend="onnxruntime"'):
        wb.load(model).run(feeds)
    assert wb.load(model).run(feeds, backend="onnxruntime")["y0"].all()
