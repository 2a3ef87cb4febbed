from unittest.mock import Mock

from helpers.indexes import make_index, without_settings

from harness.bisection.releases import bisect_releases
from harness.bisection.trials import Answer, Verdict
from harness.config.overrides import suite_options


def test_a_fix_between_ends_that_are_spelled_otherwise(tmp_path, monkeypatch):
    without_settings(tmp_path, monkeypatch)
    monkeypatch.setenv("UV_DEFAULT_INDEX", make_index(tmp_path / "index", ["1.20.0rc1", "1.21.0", "1.22.0"]))
    options, trials = suite_options(None), Mock(judge=lambda *_: Verdict.GOOD)
    answer = bisect_releases(trials, options.target_named("onnxruntime"), "1.22", "v1.20.0-RC1", options)
    assert (answer, trials.check_bad.call_args.args[1].build.version) == (Answer("1.21.0", "1.20.0rc1"), "1.20.0rc1")
