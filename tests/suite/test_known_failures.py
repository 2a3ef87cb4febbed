from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import yaml
from helpers.folders import make_case, report_of, write_files

import harness
from harness.jobs.measurement import Measurement
from harness.results import Failure, FailureKind, Result, Stage, Status
from harness.suite.known_failures_file import read_known_failures, update_known_failures
from harness.suite.verdict import decide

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
        "data_sets": ["."],
        "elements": 4,
        "off_by": {"diff": 4},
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


def status_under(entries, failures, case="a"):
    measured = Measurement(case, "llvm", Stage.COMPARE, "it fails", failures)
    return decide(measured, entries.find(measured.key)).status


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
    assert status_under(entries, known) == "xfailed"
    assert status_under(entries, now) == status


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


def off(diff, elements=10):
    return Failure(FailureKind.MISMATCH, "off", "y", elements=elements, off_by={"diff": diff})


def test_an_entry_without_a_size_opens_and_an_update_fills_it_in(tmp_path):
    path = write_files(tmp_path, {"k.yaml": "llvm: {a: {stage: compare, kind: mismatch, tensors: [y]}}"}) / "k.yaml"
    assert status_under(read_known_failures(path), [off(0.9)]) == "xfailed"
    update_known_failures(path, [failed(off(0.01))], {"a"})
    assert status_under(read_known_failures(path), [off(0.9)]) == "failed"


@pytest.mark.parametrize(
    ("now", "recorded"),
    [
        (off(0.019, 19), off(0.01)),
        (off(0.006, 6), off(0.01)),
        *((each, each) for each in (off(0.02), off(0.005), off(0.01, 5))),
    ],
)
def test_an_update_rewrites_a_size_only_once_it_has_doubled_or_halved(tmp_path, now, recorded):
    for failure in (off(0.01), now):
        update_known_failures(tmp_path / "k.yaml", [failed(failure)], {"a"})
    (symptom,) = read_known_failures(tmp_path / "k.yaml").entries["llvm"]["a"].symptoms
    assert (symptom.elements, symptom.off_by) == (recorded.elements, recorded.off_by)


@pytest.mark.parametrize("target", ["llvm", "ll*"])
def test_under_a_glob_each_case_keeps_its_own_size(tmp_path, target):
    path = write_files(tmp_path, {"k.yaml": f"{target}: {{'*': {{stage: compare, reason: mine}}}}"}) / "k.yaml"
    update_known_failures(path, [failed(off(0.5), case="far"), failed(off(0.001), case="near")], {"far", "near"})
    entries = read_known_failures(path)
    assert [status_under(entries, [off(0.5)], case) for case in ("far", "near")] == ["xfailed", "failed"]
    assert entries.find(("near", "llvm")).reason == "mine"


def test_a_slowdown_never_goes_on_the_list(tmp_path):
    update_known_failures(tmp_path / "k.yaml", [failed(Failure(FailureKind.SLOWER), stage=Stage.RUN)], {"a"})
    assert read_known_failures(tmp_path / "k.yaml").entries == {}


def test_an_entry_whose_values_vary_has_no_size_and_an_update_keeps_that(tmp_path):
    path = write_files(tmp_path, {"k.yaml": "llvm: {a: {stage: compare, varies: true}}"}) / "k.yaml"
    update_known_failures(path, [failed(off(0.01))], {"a"})
    text = path.read_text()
    assert "varies: true" in text
    entries = read_known_failures(path)
    assert status_under(entries, [replace(off(9, 999), kind=FailureKind.NOT_FINITE)]) == "xfailed"
    assert status_under(entries, [replace(off(0.01), tensor="z")]) == "failed"
    update_known_failures(path, [failed(off(9, 999))], {"a"})
    assert path.read_text() == text
    update_known_failures(path, [failed(off(9), replace(off(0.01), tensor="z"))], {"a"})
    entries = read_known_failures(path)
    assert status_under(entries, [off(99)]) == "xfailed"
    assert status_under(entries, [replace(off(99), tensor="z")]) == "failed"


def test_a_glob_of_targets_gives_way_to_those_that_did_not_run(tmp_path):
    make_case(tmp_path / "suite/a")
    write_files(tmp_path, {"known.yaml": "'onnxruntime*': {a: {stage: compare, reason: mine}}"})
    write_files(tmp_path, {"s.yaml": "targets: {onnxruntime2: {engine: onnxruntime}}"})
    assert statuses(tmp_path, update_known_failures=True, config=tmp_path / "s.yaml")[1].ok
    entries = read_known_failures(tmp_path / "known.yaml")
    assert entries.find(("a", "onnxruntime2")).reason == "mine"
    assert entries.find(("a", "onnxruntime")) is entries.find(("a", "llvm")) is None


def test_an_update_keeps_the_comments_inside_what_has_not_changed(tmp_path):
    text = "llvm:\n  a:\n    stage: compare\n    off_by:\n      diff: 1e-2  # on the board\n"
    path = write_files(tmp_path, {"k.yaml": text}) / "k.yaml"
    update_known_failures(path, [failed(off(0.01))], {"a"})
    assert "elements: 10\n    off_by:\n      diff: 1e-2  # on the board\n" in path.read_text()
