import pytest
import yaml
from helpers.folders import make_case, report_of, write_files

import harness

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
    assert list(after["onnxruntime"]) == ["007", "a/still", "a/unselected", "moved", "new[[]1]"]
    assert after["onnxruntime"]["a/still"]["reason"] == "mine"
    assert after["onnxruntime"]["moved"] == {"stage": "compare", "reason": "also mine"}
    assert statuses(tmp_path)[1].ok
    statuses(tmp_path, update_known_failures=True)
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
