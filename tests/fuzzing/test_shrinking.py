"""What a failing trial is shrunk to."""

import numpy as np
import pytest
from helpers.builds import suite_of
from helpers.trials import LINK, agreed, array, one_node

from harness.config.overrides import suite_options
from harness.fuzzing.shrinking import Suspect, shrunk
from harness.fuzzing.tester import Setup

pytestmark = pytest.mark.slow
IS_IDENTITY = "b'Identity' in session._model_bytes"


def fault_of(trial, change, folder, examples):
    target = suite_options(suite_of(folder, pr=change)).target_named("pr")
    setup = Setup(target, None, timeout=20, repeat=1)
    _, fault = shrunk(Suspect(agreed(trial), setup, 21, examples, [], ["Identity", *trial.operators]), LINK)
    return fault.operators, sorted(fact.claim for fact in fault.needs)


def test_it_ends_although_no_plain_values_make_the_result_finite(tmp_path, examples):
    all_ignored = one_node("SoftmaxCrossEntropyLoss", [[1, 2]], array([0], "int64"), ignore_index=0)
    assert np.isnan(agreed(all_ignored).computed["y0"])
    assert "has NaN" in fault_of(all_ignored, "y = np.nan_to_num(y)", tmp_path, examples)[1]


def test_a_fault_of_negative_values_is_not_said_to_need_an_infinity(tmp_path, examples):
    assert fault_of(one_node("Abs", [-np.inf]), "y = x", tmp_path, examples) == (("Abs",), [])


def test_a_wrong_identity_explains_no_crash(tmp_path, examples):
    change = f"y = (y + 1 if {IS_IDENTITY} else os.abort()) if y.dtype == np.float64 else y"
    assert fault_of(one_node("Neg", array([1], "float64")), change, tmp_path, examples) == (("Neg",), ["is float64"])


@pytest.mark.parametrize(
    ("is_wrong", "blamed"),
    [
        ("y.dtype == np.float64", "Identity"),
        (f"y.dtype == np.float64 and not {IS_IDENTITY}", "Neg"),
        (f"y.dtype == np.float64 or {IS_IDENTITY}", "Neg"),
    ],
    ids=["every operator", "only Neg", "Neg, beside a broken Identity"],
)
def test_a_fault_that_needs_only_a_tensor_is_put_down_to_no_operator(tmp_path, examples, is_wrong, blamed):
    trial = one_node("Neg", array([1, 2, 3], "float64"))
    assert fault_of(trial, f"y = y + 1 if {is_wrong} else y", tmp_path, examples) == ((blamed,), ["is float64"])
