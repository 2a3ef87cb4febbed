"""The row of `fuzz` in the matrix. It reads no case folders, so it gets the matrix's model as a trial."""

import numpy as np
import pytest
from helpers.trials import agreed
from planted_faults import engine_faults
from planted_faults.cells import CONTROL, Cell, X, write_suite

from harness.config.overrides import suite_options
from harness.fuzzing import tester as testing
from harness.fuzzing.faults import Outcome
from harness.fuzzing.trial import Node, Trial

NODES = {"y": ("Neg", "x"), "z": ("Abs", "x"), "w": ("Add", "x", "x"), "planted": ("Identity", "plant")}


@pytest.fixture(scope="module")
def builds(tmp_path_factory):
    folder = write_suite(tmp_path_factory.mktemp("suite"), [Cell(CONTROL, "tolerance", "nothing")])
    return {name: suite_options(folder / "suite.yaml").target_named(name) for name in ("pr", "main")}


def outcome_of(fault, target, baseline=None):
    nodes = tuple(Node(operator, 21, tuple(inputs), (name,)) for name, (operator, *inputs) in NODES.items())
    trial = agreed(Trial(nodes, {"x": X + 0.1, "plant": np.array([engine_faults.FAULTS.index(fault), 0])}))
    return testing.tester().verdict(trial, testing.Setup(target, baseline, timeout=20, repeat=1)).outcome


@pytest.mark.parametrize("baseline", [None, "main"])
@pytest.mark.parametrize("fault", engine_faults.FAULTS, ids=lambda fault: fault.__name__ if fault else "sound")
def test_every_fault_is_a_failure_and_the_control_passes(builds, fault, baseline):
    outcome = outcome_of(fault, builds["pr"], builds.get(baseline))
    assert outcome.is_failure if fault else outcome is Outcome.PASSED


def crash(argument, link):
    engine_faults.a_crash(None)


def test_a_wrong_result_stays_one_if_the_check_for_rounding_crashes(builds, monkeypatch):
    monkeypatch.setattr(testing, "is_only_rounding", crash)
    assert outcome_of(engine_faults.one_element, builds["pr"]) is Outcome.WRONG
