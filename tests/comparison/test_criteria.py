"""Tolerances and rules as a config sets them."""

import pydantic
import pytest

from harness.comparison.rules import Cosine, TopK
from harness.comparison.schema import CriteriaSettings
from harness.comparison.tolerance import Criteria, Policy, Tolerance


@pytest.mark.parametrize(
    ("keys", "tolerance"),
    [
        ({"tolerance": 0.1}, Tolerance(0.1, None, "here")),
        ({"rtol": 0.1, "atol": 2}, Tolerance(0.1, 2, "here")),
        ({"rtol": 0}, Tolerance(0, 1e-7, "here")),
        ({"atol": 0}, Tolerance(1e-3, 0, "here")),
    ],
)
def test_each_way_to_give_a_tolerance(keys, tolerance):
    assert CriteriaSettings(**keys).criteria("here") == Criteria(tolerance, (), "here")
    assert Tolerance.given("here", **tolerance.as_keys()) == tolerance


def test_rules_alone_and_nothing_at_all():
    assert CriteriaSettings(top_k=2, cosine=1).criteria("here") == Criteria(None, (Cosine(1), TopK(2)), "here")
    assert CriteriaSettings().criteria("here") is None


@pytest.mark.parametrize(
    ("keys", "key", "cause"),
    [
        ({"tolerance": 0.1, "atol": 1}, "tolerance", "give either tolerance, or rtol and atol, not both"),
        ({"atol": -1}, "atol", "a tolerance must be finite and not negative, not -1.0"),
        ({"top_k": 0}, "top_k", "top_k must be a whole number from 1, not 0"),
    ],
)
def test_a_fault_names_its_key(keys, key, cause):
    with pytest.raises(pydantic.ValidationError) as raised:
        CriteriaSettings(**keys)
    fault = raised.value.errors()[0]["ctx"]["error"]
    assert (fault.key, str(fault)) == (key, cause)


def test_a_floor_raises_each_bound_by_itself():
    assert Tolerance(0.1, 0.01).at_least(Tolerance(0.01, 0.5, "floor")) == Tolerance(0.1, 0.5, "floor")
    assert Tolerance(0.01, 0.5).at_least(Tolerance(0.1, 0, "floor")) == Tolerance(0.1, 0.5, "floor")


def test_one_tolerance_allows_all_of_another_only_under_the_same_rule():
    assert Tolerance(0.1).allows_all_of(Tolerance(0.1))
    assert not Tolerance(0.1).allows_all_of(Tolerance(0.2))
    assert not Tolerance(0.1).allows_all_of(Tolerance(0.01, 0))


def test_only_an_outputs_own_tolerance_covers_integers():
    policy = Policy(Criteria(Tolerance(0.1), source="the case"))
    assert policy.criteria_for(None) == Criteria(Tolerance(0.1), (), "the case", covers_integers=False)
    own = Criteria(Tolerance(0.2), source="the output")
    assert policy.criteria_for(own) == Criteria(Tolerance(0.2), (), "the output", covers_integers=True)
