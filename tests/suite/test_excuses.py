"""An excuse covers only the fault that it was made for. Each story is one case, on two builds of onnxruntime."""

import numpy as np
import pytest
import yaml
from helpers.builds import suite_of
from helpers.folders import make_case, report_of

GRAPH = "g (float[2] x, float[4,2] v, float[1] s) => (float[4,2] y, float[1] n) { y = Neg (v) n = Neg (s) }"
V = -np.float32([[1, 2], [2, 1], [3, 4], [4, 3]])
TIGHT = {"tolerance": 1e-4}
STREAM = TIGHT | {"stream": {"steps": 3, "state": {"n": "s"}}}
DATA_SETS = TIGHT | {"data_sets": ["1", "2"]}
STRAY = "y[3, 0] = 100 + os.getpid() % 1000 * 100"  # the same for as long as its process lives

# The config, what `main` and `pull` do, and the status against the baseline and under a known failure of main's.
# `at` is the step or the data set, and `call` counts the runs of this story in one process.
STORIES = {
    "the same bits": (TIGHT, "y[3, 0] = 0", "y[3, 0] = 0", "xfailed", "xfailed"),
    "nearly the same": (TIGHT, "y[3, 0] = 0", "y[3, 0] = 0.01", "xfailed", "xfailed"),
    "partly mended": (TIGHT, "y[3] = 0", "y[3, 0] = 0", "xfailed", "xfailed"),
    "another element": (TIGHT, "y[3, 0] = 0", "y[0, 0] = -3", "failed", "xfailed"),
    "half as far again": (TIGHT, "y[3, 0] = 5", "y[3, 0] = 5.5", "failed", "xfailed"),
    "twice as far": (TIGHT, "y[3, 0] = 5", "y[3, 0] = 6", "failed", "failed"),
    "many more": (TIGHT, "y[3, 0] += 1", "y += 1", "failed", "failed"),
    "beside a NaN": (TIGHT, "y[3, 0] = np.nan", "y[3, 0] = np.nan; y[0, 0] = 9", "failed", "failed"),
    "stray memory": (TIGHT, STRAY, "y[3, 0] = -77", "xfailed", "xfailed"),
    "stray memory elsewhere": (TIGHT, STRAY, "y[0, 0] = np.nan", "failed", "failed"),
    "more vectors": ({"cosine": 0.99}, "y[0] = 0", "y[:] = 0", "failed", "failed"),
    "under another rule": (
        TIGHT | {"top_k": 1}, "y[0] = [1.49, 1.51]", "y[0] = [1.51, 1.49]", "failed", "failed"
    ),
    "later steps": (STREAM, "y[0, 0] += 0.01 * (at == 0)", "y[0, 0] += 0.01 if at == 0 else 99", "failed", "failed"),
    "a later repeat": (TIGHT, "y[3, 0] = 0", "y[3, 0] = 0; y[0, 0] += 99 * (call % 2 == 0)", "failed", "failed"),
    "the same shape": (TIGHT, "y = y.T", "y = y.T + 1e-6", "xfailed", "xfailed"),
    "another shape": (TIGHT, "y = y.T", "y = y[:2]", "failed", "failed"),
    "values behind a shape": (TIGHT, "y = y.T", "y = -y.T", "failed", "xfailed"),
    "the same dtype": (TIGHT, "y = np.float64(y)", "y = np.float64(y) + 1e-6", "xfailed", "xfailed"),
    "values behind a dtype": (TIGHT, "y = np.float64(y)", "y = np.float64(-y)", "failed", "failed"),
    "a later shape": (STREAM, "y = y if at else y.T", "y = y[:0] if at else y.T", "failed", "failed"),
    "empty at more steps": (STREAM, "y = y if at else y[:0]", "y = y[:0]", "failed", "failed"),
    "a signal for an exit": (TIGHT, "os._exit(3)", "os.abort()", "failed", "failed"),
    "the same crash": (STREAM, "at == 2 and os.abort()", "at == 2 and os.abort()", "xfailed", "xfailed"),
    "an earlier error": (STREAM, "assert at < 2", "assert at < 1", "failed", "failed"),
    "before a crash": (STREAM, "at == 2 and os.abort()", "y += 9; at == 2 and os.abort()", "failed", "failed"),
    "another data set": (DATA_SETS, "y += at == 0", "y += at != 1", "failed", "failed"),
    "an error in another data set": (DATA_SETS, "assert at != 2", "assert at != 1", "failed", "failed"),
    "after an error": (DATA_SETS, "assert at", "assert at; y += at == 2", "failed", "failed"),
    "after a crash": (DATA_SETS, "at or os.abort()", "at or os.abort(); y += at == 2", "failed", "failed"),
    "a mended error": (DATA_SETS, "y += 1; assert at < 2", "y += at < 2", "xfailed", "xfailed"),
    "another signal": (TIGHT, "os.abort()", "os.kill(os.getpid(), 11)", "failed", "failed"),
    "after a wrong shape": (STREAM, "y = y if at else y.T", "y = 9 * y if at else y.T", "failed", "failed"),
    "errors in each data set": (DATA_SETS, "assert False", "assert False", "xfailed", "xfailed"),
}  # fmt: skip


def change(side):
    """The line for a build that plays one side of every story. The input x says which story it is, and where."""
    lines = [story[side] for story in STORIES.values()]
    count = "calls = vars(run).setdefault(str(x[0]), []); calls.append(1)"
    names = "names = {'y': y, 'at': x[1], 'call': len(calls), 'os': os, 'np': np}"
    return f"{count}; {names}; exec({lines!r}[int(x[0])], names); y = names['y']"


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    work = tmp_path_factory.mktemp("excuses")
    for number, (name, (config, *_)) in enumerate(STORIES.items()):
        parts = [{"x": np.float32([number, at]), "v": V, "y": -V} for at in range(3)]
        if config is STREAM:
            files = {f"{tensor}.npy": np.stack([part[tensor] for part in parts]) for tensor in parts[0]}
        else:
            folders = ["", "1/", "2/"] if config is DATA_SETS else [""]
            start = {"s": np.float32([0])}
            files = {
                f"{at}{key}.npy": values
                for at, part in zip(folders, parts, strict=False)
                for key, values in (part | start).items()
            }
        make_case(work / "models" / name, GRAPH, yaml.dump(config | {"outputs": ["y"]}), files)
    return work


def statuses(report):
    return {result.case: result.status for result in report.results}


@pytest.mark.slow
def test_against_a_baseline(work):
    suite = suite_of(work / "gate", main=change(1), pull=change(2))
    report = report_of(work / "models", ["pull"], config=suite, baseline="main", repeat=2)
    assert statuses(report) == {name: story[3] for name, story in STORIES.items()}
    changes = {change.case: change for change in report.changes.items}
    assert {name for name, story in STORIES.items() if story[3] == "failed"} == set(changes)
    assert {change.kind for change in changes.values()} == {"fails differently"}
    assert "y at [0, 0] is -3.0, and 1.0 on the baseline" in changes["another element"].detail


@pytest.mark.slow
def test_under_a_known_failure(work):
    options = {"known_failures": work / "known.yaml", "repeat": 2, "history": work / "history.db"}
    assert report_of(
        work / "models", config=suite_of(work / "then", ort=change(1)), update_known_failures=True, **options
    ).ok
    report = report_of(work / "models", config=suite_of(work / "now", ort=change(2)), **options)
    assert statuses(report) == {name: story[4] for name, story in STORIES.items()}
    assert {change.case for change in report.changes.items} == {r.case for r in report.results if r.status.is_red}
    assert "off_by: {diff: 1.0}" in (work / "known.yaml").read_text()


@pytest.mark.slow
def test_data_sets_that_never_ran_are_not_excused(work):
    suite = suite_of(work / "hanging", main="time.sleep(60)", pull="time.sleep(60)")
    (result,) = report_of(work / "models/after a crash", ["pull"], config=suite, baseline="main", timeout=1).results
    assert (result.status, [failure.kind for failure in result.failures]) == ("failed", ["timeout"] * 2)
    assert "the later data sets did not run" in result.message
