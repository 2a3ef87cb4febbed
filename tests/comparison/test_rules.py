import numpy as np
import pytest
from helpers.folders import cli, make_case, report_of, verdicts
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from harness.comparison.compare import Expected, compare
from harness.comparison.cosine import Cosine
from harness.comparison.criteria import Criteria
from harness.comparison.top_k import TopK

NAN = np.nan
rows = arrays(np.float32, (3, 4), elements=st.integers(-3, 3))


def check(rule, actual, expected, mask=None):
    return compare("y", np.float32(actual), Expected(np.float32(expected)), Criteria(None, (rule,)), mask)


@pytest.mark.parametrize(
    ("rule", "actual", "expected", "passes"),
    [
        (Cosine(0.99), [[2, 4], [0, 0]], [[1, 2], [0, 0]], True),
        (Cosine(0.99), [[100, 200], [2, 1]], [[100, 200], [1, 2]], False),
        (Cosine(0.1), [0, 0], [1, 2], False),
        (Cosine(0.1), [1e-30, 0], [0, 0], False),
        (Cosine(0.99), [3e38, 3e38], [1e-40, 1e-40], True),
        (Cosine(0.1), [1, NAN], [1, 2], False),
        (Cosine(0.1), [[1, 2]], [1, 2], False),
        (Cosine(1), [0.1, 0.7], [0.1, 0.7], True),
        (TopK(2), [9, 8, 1], [8, 9, 1], True),
        (TopK(1), [9, 8, 1], [8, 9, 1], False),
        (TopK(1), [1, 9, 1], [5, 5, 1], True),
        (TopK(1), [7, 7, 7], [9, 1, 1], False),
        (TopK(2), [0, 5, 5], [9, 5, 5], False),
        (TopK(1), [0, 0, 0], [4, 4, 4], False),
        (TopK(1), [9, NAN, 1], [9, 2, 1], False),
    ],
)
def test_edges(rule, actual, expected, passes):
    assert check(rule, actual, expected).passed is passes


@given(rows, rows, st.integers(1, 3))
def test_top_k_passes_only_where_any_way_of_picking_gives_the_expected_values(actual, expected, k):
    assert check(TopK(k), expected, expected).passed
    if check(TopK(k), actual, expected).passed:
        for tie_break in (np.arange(4), -np.arange(4)):
            picked = np.take_along_axis(expected, np.argsort(actual + tie_break / 100)[:, -k:], -1)
            np.testing.assert_array_equal(np.sort(picked), np.sort(expected)[:, -k:])


@given(rows, rows, arrays(bool, 3))
def test_a_mask_is_the_same_as_leaving_those_rows_out(actual, expected, mask):
    assume(mask.any())
    actual[~mask] = NAN
    for rule in (Cosine(0.5), TopK(2)):
        assert check(rule, actual, expected, mask).passed == check(rule, actual[mask], expected[mask]).passed


MASKED = "g (float[2,2] x, int64[2] m) => (float[2,2] y) { y = Neg (x) }"
CONFIGS = {
    "cosine: 0.99\nmask: m": "passed",
    "cosine: 0.99": "failed",
    "outputs: {y: {cosine: 0.99, tolerance: 1e-3, mask: m}}": "failed",
    "outputs: {y: {top_k: 1, mask: m}}": "passed",
    "top_k: 2": "blocked",
    "top_k: 1.5": "blocked",
    "cosine: 0": "blocked",
    "mask: nope": "blocked",
    "data_sets: [empty]\nmask: m": "blocked",
}


def test_rules_in_a_config(tmp_path):
    for number, config in enumerate(CONFIGS):
        files = {"empty/x.txt": "1 2 3 4", "empty/m.txt": "0 0", "empty/y.txt": "1 2 3 4"} if "empty" in config else {}
        make_case(tmp_path / str(number), MASKED, config, files, x="1 2 3 4", m="1 0", y="-1 -2.1 9 9")
    assert [result.status for result in verdicts(tmp_path).values()] == list(CONFIGS.values())


def test_history_and_record_speak_of_the_cosine(tmp_path):
    for y in ("-1 2 -3 -4.1", "-1 2 -3 -4.5"):
        report = report_of(
            make_case(tmp_path / "case", config="cosine: 0.99", y=y), ["onnxruntime"], history=tmp_path / "h.db"
        )
    assert report.changes.items[0].detail.startswith("cosine 0.9999")
    assert "cosine 0.998" in cli("record", tmp_path / "case", "--dry-run").stdout
