"""The table of statuses in docs/comparison.md, row by row."""

import itertools
from dataclasses import replace

import pytest

from harness.comparison.symptoms import KnownFailure, Symptom
from harness.engines.identity import Identity
from harness.jobs.measurement import Measurement
from harness.results import UNFINISHED, BaselineResult, Failure, FailureKind, OutputResult, Stage
from harness.suite.verdict import decide


def output(passed):
    return OutputResult("y", passed, "relative_max_diff", 0.05, "", relative_max_diff=0.5)


def failing(kind, stage=Stage.RUN, **fields):
    return replace(NOTHING, stage=stage, message="it fails", failures=[Failure(kind, stage=stage, **fields)])


def on_main(measured):
    return replace(measured, target="main", engine="tvm 1", identity=Identity("main", "main"))


NOTHING = Measurement("a", "pr", identity=Identity("pr", "pr"))
RIGHT = replace(NOTHING, outputs=[output(True)])
BUILT = replace(NOTHING, built_only=True)
SKIPPED = replace(NOTHING, is_skipped=True)
UNCOMPARED = replace(failing(FailureKind.MISMATCH, Stage.COMPARE, tensor="y"), outputs=[output(False)])
AS_ON_MAIN = replace(UNCOMPARED, new_error=None)
CRASH, SLOWER = failing(FailureKind.CRASH), failing(FailureKind.SLOWER)
NO_IMPORT, NO_START = failing(FailureKind.UNSUPPORTED, Stage.IMPORT), failing(FailureKind.CRASH, Stage.LOAD)
ABSENT = failing(FailureKind.UNAVAILABLE, None)
BLOCKED = [
    ABSENT,
    failing(FailureKind.BAD_INPUT, Stage.LOAD),
    failing(FailureKind.HARNESS_FAULT, Stage.LOAD),
    failing(FailureKind.CRASH, Stage.LOAD, reference="onnxruntime"),
    replace(failing(FailureKind.UNAVAILABLE, Stage.LOAD, reference="onnxruntime"), is_optional=True),
    replace(CRASH, failures=CRASH.failures + ABSENT.failures, is_optional=True),
    replace(NOTHING, failures=[UNFINISHED]),
    NOTHING,
    replace(NOTHING, outputs=[output(False)]),
]
AT = {stage: KnownFailure(stage, "a reason") for stage in Stage}


@pytest.mark.parametrize(
    ("measured", "known", "baseline", "status"),
    [
        (SKIPPED, AT["run"], on_main(RIGHT), "skipped"),
        (replace(ABSENT, is_optional=True), None, None, "skipped"),
        (replace(CRASH, is_optional=True), None, None, "failed"),
        (RIGHT, None, None, "passed"),
        (RIGHT, None, on_main(CRASH), "passed"),
        (RIGHT, AT["run"], None, "xpassed"),
        (BUILT, None, None, "skipped"),
        (BUILT, AT["run"], None, "skipped"),
        (BUILT, AT["import"], None, "xpassed"),
        (BUILT, AT["compile"], None, "xpassed"),
        (replace(CRASH, is_incomplete=True), AT["run"], on_main(CRASH), "failed"),
        (SLOWER, AT["run"], None, "failed"),
        (SLOWER, None, on_main(SLOWER), "failed"),
        (CRASH, None, None, "failed"),
        (CRASH, AT["run"], None, "xfailed"),
        (CRASH, AT["import"], None, "failed"),
        (CRASH, KnownFailure(Stage.RUN, "", (Symptom(FailureKind.TIMEOUT),)), None, "failed"),
        (CRASH, AT["run"], on_main(RIGHT), "failed"),
        (CRASH, AT["run"], on_main(NO_IMPORT), "failed"),
        (CRASH, AT["run"], on_main(SKIPPED), "xfailed"),
        (CRASH, AT["run"], on_main(ABSENT), "xfailed"),
        (CRASH, AT["run"], on_main(BUILT), "xfailed"),
        (CRASH, None, on_main(BUILT), "failed"),
        (NO_IMPORT, AT["import"], on_main(BUILT), "failed"),
        (CRASH, None, on_main(CRASH), "xfailed"),
        (CRASH, AT["import"], on_main(CRASH), "xfailed"),
        (CRASH, None, CRASH, "failed"),
        (CRASH, None, replace(CRASH, identity=Identity("pr", "elsewhere")), "failed"),
        (CRASH, None, replace(CRASH, identity=Identity("alias", "pr")), "failed"),
        (CRASH, AT["run"], CRASH, "xfailed"),
        (CRASH, AT["run"], RIGHT, "failed"),
        (NO_START, None, on_main(NO_START), "failed"),
        (AS_ON_MAIN, None, on_main(UNCOMPARED), "xfailed"),
        (AS_ON_MAIN, None, on_main(CRASH), "failed"),
        (UNCOMPARED, AT["compare"], on_main(UNCOMPARED), "failed"),
    ],
)
def test_each_row(measured, known, baseline, status):
    assert decide(measured, known, baseline).status == status


def test_nothing_excuses_a_target_that_was_not_tested():
    for measured, known in itertools.product(BLOCKED, [None, *AT.values()]):
        for baseline in (None, on_main(measured), on_main(RIGHT)):
            assert decide(measured, known, baseline).status == "blocked"


def test_a_result_says_why_it_has_its_status():
    assert decide(CRASH).message == "it fails"
    assert decide(NOTHING).message == "no output was found to be right"
    assert decide(CRASH, AT["import"]).message == "it fails (not the known failure: it fails at run, and not at import)"
    assert decide(RIGHT, AT["run"]).message.startswith("known to fail at run, but now passes")
    for measured, stage in ((CRASH, "run"), (CRASH, "import"), (RIGHT, "run")):
        assert decide(measured, AT[stage]).known_failure == "a reason"
    assert decide(CRASH, None, on_main(CRASH)).known_failure == "fails on the baseline, main, too"
    result = decide(replace(UNCOMPARED, new_error="y[0] differs"), None, on_main(UNCOMPARED))
    assert result.message == "it fails (not as on the baseline: y[0] differs)"
    assert result.baseline == BaselineResult("main", "failed", Stage.COMPARE, "it fails", "tvm 1", 0.5)
