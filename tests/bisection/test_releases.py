import argparse
from unittest.mock import Mock

from helpers.folders import make_case
from helpers.indexes import make_index, without_settings

from harness.bisection.releases import bisect_releases
from harness.bisection.trials import BisectResult, Verdict
from harness.cli import bisect
from harness.config.overrides import suite_options


def test_a_fix_between_ends_that_are_spelled_otherwise(tmp_path, monkeypatch):
    without_settings(tmp_path, monkeypatch)
    monkeypatch.setenv("UV_DEFAULT_INDEX", make_index(tmp_path / "index", ["1.20.0rc1", "1.21.0", "1.22.0"]))
    options, trials = suite_options(None), Mock(judge=lambda *_: Verdict.GOOD)
    answer = bisect_releases(trials, options.target_named("onnxruntime"), "1.22", "v1.20.0-RC1", options)
    assert answer == BisectResult("1.21.0", "1.20.0rc1")
    assert trials.check_bad.call_args.args[1].build.version == "1.20.0rc1"


def test_the_answer_says_which_releases_were_left_out(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("harness.bisection.releases.bisect_releases", lambda *_: BisectResult("1.20.0", "1.22.0"))
    bisect.define(parser := argparse.ArgumentParser())
    words = [str(make_case(tmp_path)), "--target=onnxruntime", "--good=1.20.0", "--bad=1.22.0"]
    assert bisect.command(parser.parse_args(words)) == 0
    assert "yanked releases and pre-releases" in capsys.readouterr().err
