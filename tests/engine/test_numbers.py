"""No number of a model is rounded to a whole number that it is not."""

import numpy as np
import pytest

import workbench as wb
from tests.judge import parse
from workbench._widget.panels.array_view import brief, value_html
from workbench._widget.panels.changes import _weight
from workbench._widget.state.array_slice import Slices
from workbench.engine.checks.tolerance import worst_entry
from workbench.engine.support.numbers import number_text
from workbench.renderers.labels import attribute_label, weight_label
from workbench.renderers.trace_table import trace_text

NEARLY_ONE = np.float32(0.99999994)


@pytest.mark.parametrize(
    ("number", "text"),
    [
        (NEARLY_ONE, "0.9999999"),
        (np.float32(1.0000001), "1.0000001"),
        (1 + 2**-52, "1.0000000000000002"),
        (-254.9999, "-254.9999"),
        (2.0000123456, "2.00001"),
        (123456.7, "123456.7"),
        (100001.0, "100001"),
        (1e-45, "1e-45"),
        (complex(NEARLY_ONE, -1), "0.9999999-1j"),
        # These mislead nobody, and stay short.
        (1.0, "1"),
        (-0.0, "-0"),
        (1 / 3, "0.33333"),
        (np.float32(0.1), "0.1"),
        (np.float32(1e12), "1e+12"),
        (np.finfo("float32").min, "-3.4028e+38"),
        (1e300, "1e+300"),
        (np.inf, "inf"),
        (np.nan, "nan"),
        (2j, "0+2j"),
    ],
)
def test_a_number_gets_just_the_digits_that_it_needs(number, text):
    assert number_text(number, 5) == text


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("digits", [2, 6])
def test_no_neighbour_of_a_whole_number_looks_whole(dtype, digits):
    wholes = np.arange(-300, 300, dtype=dtype)
    for towards in np.array([-np.inf, np.inf], dtype):
        for number in np.nextafter(wholes, towards):
            assert not float(number_text(number, digits)).is_integer()


def scaled(factor):
    b = wb.Builder()
    return b.build(b.input("x", [6], factor.dtype) * b.weight(factor, "factor"))


def test_cards_arrays_and_traces_show_them():
    graph, entries = scaled(np.array(NEARLY_ONE)), np.full(6, NEARLY_ONE)
    assert weight_label(graph.weights[0]) == brief(entries[:1]) == "0.9999999"
    assert attribute_label([1.0, float(NEARLY_ONE)]) == "[1, 0.9999999]"
    assert ">1</td>" not in value_html(entries, Slices()[6,])
    assert "0.9999999 to 0.9999999" in _weight(scaled(entries).weights[0])
    assert "0.9999999" in trace_text(graph.trace({"x": np.ones(6, "float32")}))


def test_diffs_and_verdicts_show_them():
    assert "1.000000000001" in str(wb.diff(scaled(np.array(2.0)), scaled(np.array(1 + 1e-12))))
    assert worst_entry(np.array(NEARLY_ONE), np.array(2.0), np.array(1)) == "is 2, not 0.9999999"


def test_a_passes_reason_shows_them():
    graph = parse(
        """g (float[4] x) => (float[4] y) <float slope = {0.99999994}>
        { m = Mul(x, slope)  y = Max(m, x) }"""
    )
    (step,) = wb.optimize(graph, ["fuse_leaky_relu"]).steps
    assert "0.9999999·x" in step.reason
