"""Whether two failures are the same one."""

from dataclasses import replace

import pytest

from harness.comparison.schema import KnownFailureSettings
from harness.comparison.symptoms import KnownFailure, Symptom, combined, has_worsened
from harness.results import Accuracy, Failure, FailureKind, Stage

OFF = Failure(FailureKind.MISMATCH, "off", "y", stage=Stage.COMPARE, step=2, elements=10, off_by={"diff": 0.02})
ONE = replace(OFF, elements=1)
SHAPE = Failure(FailureKind.WRONG_SHAPE, "wrong shape", "y", stage=Stage.COMPARE, got="float32[2]")
ERROR = Failure(
    FailureKind.ENGINE_ERROR, "cannot divide 3 by 0", error_type="ValueError", operator="Resize", stage=Stage.RUN
)
NO_DET = Failure(FailureKind.UNSUPPORTED, "no Det or Erf", operators=("Det", "Erf"), stage=Stage.IMPORT)
NO_TEXT = Failure(FailureKind.UNSUPPORTED, "no strings", stage=Stage.IMPORT)
CRASH = Failure(FailureKind.CRASH, "crashed with SIGSEGV", stage=Stage.RUN)


@pytest.mark.parametrize(
    ("known", "changes", "difference"),
    [
        (OFF, {"off_by": {"diff": 0.039}, "elements": 19, "step": 3, "detail": "other words"}, None),
        (OFF, {"off_by": {"diff": 0.04}}, "y is off by 0.04 (diff), up from 0.02"),
        (OFF, {"off_by": {"diff": 0.02, "top_k": 1e-9}}, "y now fails top_k too"),
        (OFF, {"elements": 20}, "y has 20 wrong elements, up from 10"),
        (OFF, {"step": 1}, "y goes wrong at step 1, and did from step 2"),
        (replace(OFF, step=1), {"step": None}, "y goes wrong at step 0, and did from step 1"),
        (replace(OFF, step=None), {"step": 0}, None),
        (OFF, {"tensor": "z"}, "mismatch (z) is new"),
        (OFF, {"data_set": "big"}, "mismatch (y) in big is new"),
        (replace(OFF, data_set="big"), {"data_set": None}, "mismatch (y) is new"),
        (OFF, {"kind": FailureKind.NOT_FINITE}, "not finite (y) is new"),
        (ONE, {"elements": 3}, None),
        (ONE, {"elements": 4}, "y has 4 wrong elements, up from 1"),
        (replace(OFF, off_by={"diff": 0}), {"off_by": {"diff": 0}}, None),
        (replace(OFF, off_by={"diff": 0}), {"off_by": {"diff": 1.1e-6}}, "y is off by 1.1e-06 (diff), up from 0"),
        (SHAPE, {"got": "float32[3]"}, "wrong shape (y is float32[3]) is new"),
        (ERROR, {"detail": "cannot divide 8 by 0"}, None),
        (ERROR, {"operator": None}, None),
        (replace(ERROR, operator=None), {"operator": "Pad"}, None),
        (ERROR, {"operator": "Pad"}, "engine error (ValueError: cannot divide … by …) is new"),
        (ERROR, {"detail": "out of memory"}, "engine error (ValueError: out of memory) is new"),
        (replace(ERROR, detail="x" * 68 + "a"), {"detail": "x" * 68 + "b"}, None),
        (
            replace(ERROR, detail="x" * 67 + "a"),
            {"detail": "x" * 67 + "b"},
            f"engine error (ValueError: {'x' * 67}b) is new",
        ),
        (NO_DET, {"operators": ("Det",), "data_set": "big", "detail": "no Det"}, None),
        (NO_DET, {"operators": ("Det", "Abs")}, "unsupported (Det, Abs) is new"),
        (NO_DET, {"operators": (), "detail": "no text"}, "unsupported (no text) is new"),
        (NO_TEXT, {"detail": "no maps"}, "unsupported (no maps) is new"),
        (CRASH, {"detail": "other words"}, None),
        (replace(CRASH, signal="SIGSEGV"), {"signal": "SIGABRT"}, "crash (SIGABRT) is new"),
        (CRASH, {"signal": "SIGABRT"}, "crash (SIGABRT) is new"),
        (replace(CRASH, signal="SIGSEGV"), {"signal": None}, "crash (no signal) is new"),
        (replace(CRASH, step=4), {"step": 3}, "crash goes wrong at step 3, and did from step 4"),
    ],
)
def test_what_goes_beyond_a_known_failure(known, changes, difference):
    entry = KnownFailure.of(known.stage, [known])
    assert entry.difference(known.stage, [known]) is None
    assert entry.difference(known.stage, [known, replace(known, **changes)]) == difference


def test_an_entry_with_only_a_stage_covers_only_what_happens_at_that_stage():
    entry = KnownFailure(Stage.RUN)
    assert entry.difference(Stage.RUN, [CRASH, ERROR, replace(ERROR, stage=None)]) is None
    assert entry.difference(Stage.RUN, [CRASH, OFF]) == "mismatch (y) is new"
    assert entry.difference(Stage.IMPORT, [NO_DET]) == "it fails at import, and not at run"
    assert KnownFailure.of(Stage.RUN, [CRASH, OFF]).difference(Stage.RUN, [CRASH, OFF]) is None


def test_one_symptom_that_covers_a_failure_is_enough():
    narrow, wide = Symptom(elements=1), Symptom(FailureKind.MISMATCH)
    assert KnownFailure(Stage.COMPARE, "", (narrow, wide)).difference(Stage.COMPARE, [OFF]) is None


def test_the_failures_of_several_cases_give_the_widest_sizes():
    other = replace(OFF, step=5, elements=30, off_by={"diff": 0.001, "cosine": 0.123456})
    for failures in ([OFF, other], [other, OFF]):
        (symptom,) = KnownFailure.of(Stage.COMPARE, failures).symptoms
        assert (symptom.step, symptom.elements, symptom.off_by) == (2, 30, {"diff": 0.02, "cosine": 0.123})
    assert combined(OFF, other) == replace(OFF, elements=40, off_by={"diff": 0.02, "cosine": 0.123456})
    assert combined(SHAPE, SHAPE) == SHAPE
    assert KnownFailure.of(Stage.COMPARE, [SHAPE, SHAPE]).symptoms[0].elements is None


def test_with_any_values_only_the_place_of_wrong_values_counts():
    entry = KnownFailure.of(Stage.COMPARE, [OFF, replace(SHAPE, tensor="z", step=1)]).with_any_values()
    far_worse = replace(OFF, kind=FailureKind.NOT_FINITE, step=0, elements=999, off_by={"cosine": 2})
    assert entry.difference(Stage.COMPARE, [far_worse, replace(SHAPE, tensor="z", step=1)]) is None
    for failure in (replace(OFF, tensor="z"), replace(OFF, data_set="big"), SHAPE, replace(SHAPE, tensor="z")):
        assert entry.difference(Stage.COMPARE, [failure])


def test_an_entry_as_a_file_spells_it():
    given = {"stage": "compare", "reason": "why", "tensors": "y", "elements": "3", "off_by": {"diff": "0.5"}}
    entry = KnownFailureSettings.model_validate(given | {"also": [{"data_sets": ["."], "operators": "Det"}, {}]})
    symptoms = Symptom(tensors=("y",), elements=3, off_by={"diff": 0.5}), Symptom(data_sets=(".",), operators=("Det",))
    assert entry.known_failure() == KnownFailure(Stage.COMPARE, "why", symptoms)


def test_an_accuracy_worsens_only_under_one_rule():
    assert has_worsened(Accuracy(0.01), Accuracy(0.02))
    assert not has_worsened(Accuracy(0.01), Accuracy(0.019))
    assert not has_worsened(Accuracy(0.01), Accuracy(0.5, "cosine", 0.5))
    assert not has_worsened(Accuracy(0), Accuracy(1e-6))
    assert not has_worsened(None, Accuracy(0.5))
    assert not has_worsened(Accuracy(0.5), None)


def test_a_symptom_in_words():
    assert str(Symptom()) == "a failure"
    assert str(Symptom(FailureKind.CRASH, data_sets=("a", "b"))) == "crash in a, b"
    many = [replace(OFF, tensor=name) for name in "abcd"]
    assert KnownFailure.of(Stage.COMPARE, [OFF]).difference(Stage.COMPARE, many).endswith("(c) is new and 1 more")


def test_a_known_failure_keeps_its_reason():
    assert KnownFailure.of(Stage.RUN, [], "why") == KnownFailure(Stage.RUN, "why")
    assert KnownFailure.of(Stage.RUN, []) == KnownFailure(Stage.RUN)
    assert Symptom.of(OFF).without_size() == Symptom(FailureKind.MISMATCH, ("y",), (".",))
    assert Symptom(FailureKind.WRONG_SHAPE).matches(SHAPE)


def test_once_an_error_is_mended_the_wrong_outputs_beside_it_are_still_known():
    assert KnownFailure.of(Stage.RUN, [CRASH, OFF]).difference(Stage.COMPARE, [OFF]) is None
    for entry in (KnownFailure.of(Stage.RUN, [CRASH]), KnownFailure(Stage.RUN, "", (Symptom(tensors=("y",)),))):
        assert entry.difference(Stage.COMPARE, [OFF]) == "it fails at compare, and not at run"
    for entry in (KnownFailure.of(Stage.RUN, [OFF]), KnownFailure(Stage.RUN)):
        assert entry.difference(Stage.COMPARE, [OFF]) == "it fails at compare, and not at run"
    assert KnownFailure.of(Stage.COMPARE, [OFF]).difference(Stage.RUN, [CRASH]) == "it fails at run, and not at compare"


def test_a_failure_that_varies_may_have_any_wrong_values_in_its_own_tensors():
    entry = KnownFailureSettings(stage="compare", kind="mismatch", tensors="y", elements=1, varies=True).known_failure()
    assert entry.difference(Stage.COMPARE, [OFF]) is None
    assert entry.difference(Stage.COMPARE, [replace(OFF, tensor="z")]) == "mismatch (z) is new"
    assert entry.difference(Stage.RUN, [CRASH]) == "it fails at run, and not at compare"


def test_varies_holds_for_its_own_symptom_alone_and_needs_no_kind():
    given = {"tensors": "y", "elements": 1, "varies": True, "also": [{"tensors": "z", "elements": 1}]}
    entry = KnownFailureSettings(stage="compare", **given).known_failure()
    assert entry.difference(Stage.COMPARE, [OFF]) is None
    assert entry.difference(Stage.COMPARE, [replace(OFF, tensor="z")]) == "z has 10 wrong elements, up from 1"
    assert entry.difference(Stage.COMPARE, [replace(SHAPE, elements=4)]) == "y has 4 wrong elements, up from 1"
    assert not Symptom(FailureKind.CRASH, varies=True).matches(OFF)


@pytest.mark.parametrize(
    ("given", "failures", "is_known"),
    [
        ({"stage": "run", "also": [{"kind": "mismatch"}]}, [ERROR, OFF], True),
        ({"stage": "run", "also": [{"kind": "mismatch"}]}, [ERROR, SHAPE], False),
        ({"stage": "run", "also": [{"kind": "mismatch"}, {"kind": "crash"}]}, [ERROR], False),
        ({"stage": "run", "kind": "mismatch"}, [ERROR], False),
        ({"stage": "compare", "also": [{"kind": "mismatch"}]}, [SHAPE], False),
    ],
)
def test_a_bare_stage_still_stands_for_its_error_beside_wrong_outputs(given, failures, is_known):
    entry = KnownFailureSettings(**given).known_failure()
    assert (entry.difference(entry.stage, failures) is None) is is_known


def test_a_symptom_with_no_signal_allows_any():
    assert Symptom(FailureKind.CRASH).matches(replace(CRASH, signal="SIGABRT"))
    assert Symptom.of(ERROR).signal == ""
    assert KnownFailureSettings(stage="run").known_failure() == KnownFailure(Stage.RUN)


def test_only_what_varied_before_still_varies():
    earlier = [Symptom(tensors=("y",), varies=True), Symptom(tensors=("z",))]
    failures = [replace(OFF, kind=FailureKind.NOT_FINITE), replace(OFF, tensor="z"), SHAPE]
    assert KnownFailure.of(Stage.COMPARE, failures, "", earlier).symptoms == (
        Symptom(FailureKind.MISMATCH, ("y",), (".",), varies=True),
        *map(Symptom.of, failures[1:]),
    )


def test_the_error_of_a_bare_stage_stays_first_so_that_it_is_written_back_beside_the_stage():
    entry = KnownFailureSettings(stage="run", also=[{"kind": "mismatch"}]).known_failure()
    assert entry.symptoms == (Symptom(), Symptom(FailureKind.MISMATCH))
