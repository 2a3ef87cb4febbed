from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from helpers.folders import make_case, report_of, write_files

import harness
from harness.results import Failure, FailureKind, Result, Stage, Status
from harness.suite.known_failures import expecting
from harness.suite.known_failures_file import read_known_failures, update_known_failures

WRONG = {"y": "0 0 0 0"}


def statuses(root, **options):
    report = report_of(root / "suite", ["onnxruntime"], known_failures=root / "known.yaml", **options)
    return {result.case: result.status for result in report.results}, report


def test_each_status(tmp_path):
    for name, arguments in {
        "known": WRONG,
        "glob/a": WRONG,
        "mended": {},
        "moved": WRONG,
        "blocked": {"x": None},
    }.items():
        make_case(tmp_path / "suite" / name, **arguments)
    make_case(tmp_path / "suite/own", config="targets: {onnxruntime: {known_failure: {stage: compare}}}", **WRONG)
    stages = {"known": "compare", "glob/*": "compare", "mended": "run", "moved": "import", "blocked": "load"}
    write_files(tmp_path, {"known.yaml": yaml.dump({"onnx*": {case: {"stage": s} for case, s in stages.items()}})})
    found, report = statuses(tmp_path)
    assert found == dict.fromkeys(("known", "glob/a", "own"), "xfailed") | {
        "mended": "xpassed",
        "moved": "failed",
        "blocked": "blocked",
    }
    assert report.summary == {"blocked": 1, "failed": 2, "passed": 0, "skipped": 3}


def test_an_update_turns_the_run_green_keeps_reasons_and_spares_what_did_not_run(tmp_path):
    for name in ("a/still", "a/unselected", "new[1]", "007", "moved"):
        make_case(tmp_path / "suite" / name, **WRONG)
    for name in ("a/mended", "new1"):
        make_case(tmp_path / "suite" / name)
    before = {
        "cuda": {"a/mended": {"stage": "run", "reason": "other target"}},
        "onnxruntime": {
            "a/*": {"stage": "compare", "reason": "mine"},
            "moved": {"stage": "run", "reason": "also mine"},
        },
    }
    write_files(tmp_path, {"known.yaml": yaml.dump(before)})
    assert statuses(tmp_path, update_known_failures=True, patterns=["a/still", "a/mended", "new", "007", "moved"])[1].ok
    text = (tmp_path / "known.yaml").read_text()
    after = yaml.safe_load(text)
    assert after["cuda"] == before["cuda"]
    assert sorted(after["onnxruntime"]) == ["007", "a/still", "a/unselected", "moved", "new[[]1]"]
    assert after["onnxruntime"]["a/still"]["reason"] == "mine"
    assert after["onnxruntime"]["moved"] == {
        "stage": "compare",
        "kind": "mismatch",
        "tensors": ["y"],
        "reason": "also mine",
    }
    assert statuses(tmp_path)[1].ok
    statuses(tmp_path, update_known_failures=True, patterns=["a/still", "new", "007", "moved"])
    assert (tmp_path / "known.yaml").read_text() == text


def test_an_update_creates_the_file_but_cannot_excuse_a_blocked_case(tmp_path):
    make_case(tmp_path / "suite/blocked", x=None)
    assert not statuses(tmp_path, update_known_failures=True)[1].ok
    assert yaml.safe_load((tmp_path / "known.yaml").read_text()) is None


def test_a_bad_file_is_refused_and_left_as_it_is(tmp_path):
    make_case(tmp_path / "suite/a")
    write_files(tmp_path, {"known.yaml": (text := "llvm:\n  a:\n    stage: linking\n")})
    with pytest.raises(harness.UsageError, match=r"known\.yaml:3: "):
        statuses(tmp_path, update_known_failures=True)
    assert (tmp_path / "known.yaml").read_text() == text


def failed(*failures, case="a", stage=Stage.COMPARE):
    return Result(case, "llvm", Status.FAILED, stage, "it fails", failures=list(failures))


SMALL = Failure(FailureKind.MISMATCH, "off", "y", data_set="first")
NO_DET = Failure(FailureKind.UNSUPPORTED, "no Det", operators=("Det",))
ERROR = Failure(FailureKind.ENGINE_ERROR, "cannot broadcast [2, 3] in 'add_7'", error_type="ValueError")


@pytest.mark.parametrize(
    ("known", "now", "status"),
    [
        ([SMALL], [SMALL], "xfailed"),
        ([SMALL], [SMALL, Failure(FailureKind.MISMATCH, "off", "z", data_set="first")], "failed"),
        ([SMALL], [Failure(FailureKind.MISMATCH, "off", "y", data_set="second")], "failed"),
        ([SMALL], [Failure(FailureKind.NOT_FINITE, "NaN", "y", data_set="first")], "failed"),
        ([SMALL, Failure(FailureKind.NOT_FINITE, "", "z")], [SMALL], "xfailed"),
        ([SMALL, Failure(FailureKind.NOT_FINITE, "", "z")], [Failure(FailureKind.NOT_FINITE, "", "y")], "failed"),
        ([NO_DET], [Failure(FailureKind.CRASH, signal="SIGSEGV")], "failed"),
        ([NO_DET], [Failure(FailureKind.UNSUPPORTED, operators=("Det", "Relu"))], "failed"),
        ([ERROR], [Failure(ERROR.kind, "cannot broadcast [8, 3] in 'add_9'", error_type="ValueError")], "xfailed"),
        ([ERROR], [Failure(ERROR.kind, "out of memory", error_type="ValueError")], "failed"),
    ],
)
def test_an_entry_covers_only_what_it_was_written_for(tmp_path, known, now, status):
    update_known_failures(tmp_path / "k.yaml", [failed(*known)], {"a"})
    entries = read_known_failures(tmp_path / "k.yaml")
    assert expecting(failed(*known), entries.find(failed())).status == "xfailed"
    assert expecting(failed(*now), entries.find(failed())).status == status


def test_an_update_fills_old_entries_in_and_keeps_every_comment(tmp_path):
    text = """# Triaged on Mondays.
llvm:
  007: {stage: compare, reason: no}  # see the tracker
  mended:
    stage: compare
  # The rest is ours.
  ops/*: &shared
    stage: import
  other/*: *shared
"""
    path = write_files(tmp_path, {"k.yaml": text}) / "k.yaml"
    results = [failed(SMALL, case="007"), Result("mended", "llvm", Status.PASSED)]
    results += [failed(NO_DET, case=case, stage=Stage.IMPORT) for case in ("ops/det", "other/det")]
    update_known_failures(path, results, {"007", "mended", "ops/det", "other/det", "other/did_not_run"})
    assert all(comment in path.read_text() for comment in ("# Triaged", "# see the tracker", "# The rest is ours."))
    entries = read_known_failures(path).entries["llvm"]
    assert {case: list(map(str, known.symptoms)) for case, known in entries.items()} == {
        "007": ["mismatch (y) in first"],
        "ops/*": ["unsupported (Det)"],
        "other/*": [],
    }
    assert entries["007"].reason == "no"


def test_updates_at_the_same_time_lose_nothing(tmp_path):
    names = [f"case {number}: #\t" for number in range(12)]
    with ThreadPoolExecutor(len(names)) as threads:
        list(threads.map(lambda n: update_known_failures(tmp_path / "k.yaml", [failed(SMALL, case=n)], names), names))
    assert set(read_known_failures(tmp_path / "k.yaml").entries["llvm"]) == set(names)
