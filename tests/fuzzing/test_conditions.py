"""Which failures are one fault, and under which condition it shows."""

from itertools import product

import pytest
from helpers.trials import agreed, array, one_node
from hypothesis import given
from hypothesis import strategies as st

from harness.comparison.conditions import Counts, deciding
from harness.fuzzing.evidence import Evidence
from harness.fuzzing.facts import SHAPE_OR_OPSET, facts_of
from harness.fuzzing.faults import EngineFault, Outcome, Verdict
from harness.results import Failure, FailureKind

WRONG, PASSED = Verdict(Outcome.WRONG, wrong="values"), Verdict(Outcome.PASSED)


@given(st.sets(st.sampled_from("abcde"), min_size=1))
def test_a_conjunction_is_learned_exactly(condition):
    cases = [{name for name, holds in zip("abcde", row, strict=True) if holds} for row in product([0, 1], repeat=5)]
    failing, passing = [case for case in cases if condition <= case], [case for case in cases if not condition <= case]
    assert set(chosen := deciding("abcde", failing, passing)) == condition
    assert Counts.of(chosen, failing, passing) == Counts(len(failing), len(failing), 0, len(passing))


def facts(dtype="float32", mode=None):
    attributes = {"mode": mode} if mode else {}
    return facts_of(agreed(one_node("Pad", array([1, 2, 3], dtype), array([1, 1], "int64"), **attributes)))


def fault(facts, verdict=WRONG, operators=("Pad",)):
    return EngineFault(
        operators, verdict, frozenset(fact for fact in facts if fact.is_unusual and fact.aspect != SHAPE_OR_OPSET)
    )


@pytest.mark.parametrize(
    ("is_wrong", "shrunk", "said"),
    [
        (lambda dtype, mode: mode == "edge", {"mode": "edge"}, "`mode` is edge; 11 of 11 such cases, 0 of 30 others"),
        (lambda dtype, mode: mode, {"mode": "edge"}, "`mode` is set; 31 of 31 such cases, 0 of 10 others"),
        (lambda dtype, mode: dtype == "int8", {"dtype": "int8"}, "`data` is int8; 9 of 9 such cases, 0 of 32 others"),
        (
            lambda dtype, mode: "int" in dtype,
            {"dtype": "int8"},
            "`data` is an integer; 25 of 25 such cases, 0 of 16 others",
        ),
    ],
)
def test_the_condition_is_as_wide_as_the_evidence(is_wrong, shrunk, said):
    evidence = Evidence()
    for case in 2 * [*product(["float32", "float64", "int8", "int32", "uint8"], [None, "edge", "reflect", "wrap"])]:
        evidence.add("Pad", facts(*case), WRONG if is_wrong(*case) else PASSED)
    condition = evidence.condition_of(fault(facts(**shrunk)), facts(**shrunk), "Pad", [])
    assert str(condition) == f"Pad is wrong when {said}"


def test_another_width_of_integer_is_the_same_fault_and_another_mode_or_float_is_not():
    assert fault(facts("int8")).is_same_as(fault(facts("int64")))
    assert fault(facts(mode="edge")).is_same_as(fault(facts("int8", "edge")))
    assert not fault(facts(mode="edge")).is_same_as(fault(facts(mode="wrap")))
    assert not fault(facts("int8")).is_same_as(fault(facts("float64")))
    assert not fault(facts("int8", "edge")).is_same_as(fault(facts("int8")))
    assert not fault(facts("int8")).is_same_as(fault(facts("int8"), Verdict(Outcome.CRASH)))
    # One that needs nothing unusual hides no other.
    assert not fault(facts()).is_same_as(fault(facts("int8")))
    assert not fault(facts()).explains(facts("int8"), WRONG)


def test_errors_are_alike_whatever_their_dtypes_and_numbers():
    first, second, other = (
        Verdict.of(Failure(FailureKind.ENGINE_ERROR, text))
        for text in ("lv3 takes no int32 at axis 1", "lv12 takes no float16 at axis 3", "divide by zero")
    )
    assert fault(facts("int8"), first).is_same_as(fault(facts("float64"), second))
    assert not fault(facts("int8"), first).is_same_as(fault(facts("float64"), other))
    assert not fault(facts(), first).is_same_as(fault(facts(), first, ("Resize",)))
