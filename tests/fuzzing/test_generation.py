"""What `fuzz` tries."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import onnx
import pytest
from helpers.trials import LINK, agreed, array, one_node

from harness.fuzzing import tester as fuzzing
from harness.fuzzing import values
from harness.fuzzing.examples import load_examples
from harness.fuzzing.facts import Fact, facts_of, features_of
from harness.fuzzing.faults import EngineFault, Outcome, Verdict
from harness.fuzzing.generation import Order, generate
from harness.fuzzing.leads import Leads
from harness.fuzzing.schedule import GRAPHS, Schedule
from harness.fuzzing.trial import at_opset


def trials(examples, count, *operators, **more):
    order, made = Order((0,), operators, len(operators) > 1, tuple(range(7, 22)), examples, **more), []
    for number in range(count):
        if trial := fuzzing.tester().on_the_references(generate, replace(order, seed=(0, number))):
            made.append(trial)
            order.seen.update(features_of(facts_of(trial)))
    return made


def claims(made):
    return {f"{fact.subject} {fact.claim}" for trial in made for fact in facts_of(trial)}


@pytest.mark.slow
def test_it_varies_all_that_a_fault_can_depend_on(examples):
    wanted = {"an input is empty", "an input has NaN", "an input has an infinity", "an input has extreme values"}
    wanted |= {"`A` is float64", "`A` is int8", "`A` is constant", "`B` has a dim over 8", "`A` has ties"}
    wanted |= {"the inputs differ in rank", "`B` is a scalar", "the opset is under 13"}
    assert wanted - claims(trials(examples, 120, "Add")) == set()
    wanted = {"`group` is set", "`B` is given", "`auto_pad` is VALID", "`dilations` is set", "`kernel_shape` is absent"}
    assert wanted - claims(trials(examples, 100, "Conv")) == set()


@pytest.mark.slow
def test_graphs_are_valid_and_have_constants_shared_values_and_quantizers(examples):
    operators = "Add", "Conv", "MatMul", "Relu", "Transpose", "QuantizeLinear", "DequantizeLinear"
    made = trials(examples, 60, *operators)
    for trial in made:
        onnx.checker.check_model(trial.proto(), full_check=True)
        assert all(set(node.inputs) & set(trial.results) for node in trial.nodes[-1:])
    assert {len(trial.nodes) for trial in made} == {2, 3, 4, 5, 6}
    assert {"an input comes from DequantizeLinear", "`W` is constant", "an input comes from Conv"} <= claims(made)
    assert any(
        max(Counter(name for node in t.nodes for name in node.inputs if name in t.computed).values()) > 1 for t in made
    )


@pytest.mark.slow
def test_one_seed_gives_one_trial_and_a_known_fault_is_avoided(examples):
    first, again = ([t.proto().SerializeToString() for t in trials(examples, 10, "Resize")] for _ in range(2))
    assert first == again
    assert len(set(first)) == 10
    known = Fact("LeakyRelu", "`alpha`", "is set", True, "value")
    counts = [
        sum(known in facts_of(trial) for trial in trials(examples, 30, "LeakyRelu", avoid=avoid))
        for avoid in ((), (frozenset([known]),))
    ]
    assert counts[0] > 10 > 3 > counts[1]


@pytest.mark.slow
def test_a_switch_is_0_or_1_and_only_some_integers_are_negative(examples):
    def drawn(operator, name):
        node, rng = known[operator][0].nodes[0], np.random.default_rng(0)
        return {values.attribute(rng, node, name, 4, known) for _ in range(100)}

    known = load_examples(examples)
    assert drawn("HannWindow", "periodic") == drawn("NonMaxSuppression", "center_point_box") == {0, 1}
    assert drawn("LpPool", "p") == {1, 2, 3, 4}
    assert {-1, 0, 2} <= drawn("EyeLike", "k")


@pytest.mark.slow
def test_every_example_can_be_described(examples):
    by_operator = load_examples(examples)
    assert {"Mish", "TfIdfVectorizer", "Constant"} <= by_operator.keys()
    described = [facts_of(trial) for own in by_operator.values() if (trial := agreed(own[0]))]
    assert len(described) > 120


def test_an_attribute_becomes_an_input_in_a_later_opset_and_back():
    old = one_node("Squeeze", array([[1, 2]]), opset=11, axes=[0])
    new = at_opset(old, 13)
    assert (new.nodes[0].attributes, [new.given[name].tolist() for name in new.constants]) == ({}, [[0]])
    assert agreed(new).computed["y0"].tolist() == [1, 2]
    assert at_opset(new, 11).nodes == old.nodes


def test_what_breaks_an_operator_is_tried_once_on_its_siblings():
    leads = Leads(["ArgMax", "ArgMin", "Softmax"])
    for operator in ("ArgMax", "ArgMin"):
        trial = agreed(one_node(operator, [7, 3, 3], select_last_index=1))
        needs = frozenset(fact for fact in facts_of(trial) if fact.is_unusual)
        leads.add(trial, EngineFault((operator,), Verdict(Outcome.WRONG), needs))
    made = generate(Order((0,), ("ArgMin",), False, (21,), None, lead=leads.take("ArgMin")), LINK)
    assert (made.operators, made.computed["y0"].tolist()) == (("ArgMin",), [2])
    assert [leads.take(operator) for operator in ("ArgMax", "ArgMin", "Softmax")] == [None] * 3


def test_time_goes_to_what_has_more_to_vary_and_not_to_what_the_target_lacks():
    schedule = Schedule({"Abs": 1, "Det": 1, "Resize": 13, "Novel": 1}, math.inf)
    outcomes = {"Det": [Outcome.UNSUPPORTED], "Novel": []}
    taken = Counter()
    for _ in range(50):
        taken[key := schedule.next()] += 1
        schedule.record(key, outcomes.get(key, [Outcome.PASSED]))
    assert taken["Det"] == taken["Novel"] == 2
    assert taken["Resize"] > 3 * taken["Abs"] > 0
    assert taken[GRAPHS] >= 9
    assert schedule.for_graphs() == ("Abs", "Resize")
    assert schedule.not_tried() == {"the target lacks": ["Det"], "the references agree on no case of": ["Novel"]}
