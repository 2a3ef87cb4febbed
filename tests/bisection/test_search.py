"""The search, on histories whose verdicts are known."""

import random

import pytest
from helpers.repositories import git

from harness.bisection.git import Git
from harness.bisection.search import CommitSearch
from harness.bisection.trials import Verdict

VERDICTS = {"g": Verdict.GOOD, "b": Verdict.BAD, "s": Verdict.PASSED_OVER}


def make(folder, parents):
    """Commit n has the parents `parents[n]`. Gives the hashes."""
    git(folder, "init")
    script = ""
    for n, each in enumerate(parents):
        script += f"commit refs/heads/c{n}\nmark :{n + 1}\ncommitter t <t> {n} +0000\ndata 0\n"
        script += "".join(f"{'merge' if i else 'from'} :{parent + 1}\n" for i, parent in enumerate(each))
    git(folder, "fast-import", "--quiet", "--force", given=script)
    return git(folder, "rev-parse", *(f"c{n}" for n in range(len(parents)))).split()


def search(folder, commits, verdicts, good, bad):
    """Gives last good, first bad, those between, and all that were tried."""
    tried = [good, bad]

    def judge(commit):
        assert commits.index(commit) not in tried
        tried.append(commits.index(commit))
        return VERDICTS[verdicts[tried[-1]]]

    answer = CommitSearch(Git(folder), commits[good], commits[bad], judge).run()
    return (
        commits.index(answer.last_good),
        commits.index(answer.first_bad),
        [*map(commits.index, answer.between)],
        tried,
    )


FORK = [[], [0], [1], [0], [3], [4]]  # 2 ends a release branch, and 5 the main one
MERGE = [[], [0], [0], [2], [1, 3], [4]]
OLD_FIX = [[], [0], [1], [0], [3], [4], [5], [6], [2, 7], [8]]  # 3 to 7 are a side branch from before the fix in 2


@pytest.mark.parametrize(
    ("parents", "verdicts", "ends", "expected"),
    [
        pytest.param(FORK, "bbbbgg", (5, 2), (4, 3, []), id="from a bad tag to a fixed main"),
        pytest.param(FORK, "gggbbb", (2, 5), (0, 3, []), id="from a good tag to a bad main"),
        pytest.param(FORK, "ggbggg", (5, 2), (1, 2, []), id="a break on the release branch"),
        pytest.param(FORK, "sbbbgg", (5, 2), (4, 3, []), id="a fix after a skipped base"),
        pytest.param(FORK, "sbbggg", (5, 2), (3, 1, [0]), id="a change at a skipped base"),
        pytest.param(MERGE, "gggbbb", (1, 5), (2, 3, []), id="a break on a side branch"),
        pytest.param(MERGE, "ggbbbb", (1, 5), (0, 2, []), id="a break at the start of a side branch"),
        pytest.param(MERGE, "bgbbbb", (1, 5), (1, 4, [2, 3]), id="a side branch from before an earlier fix"),
        pytest.param(MERGE, "sgbbbb", (1, 5), (1, 4, [2, 3]), id="a side branch whose start cannot be judged"),
        pytest.param(OLD_FIX, "sbgbbbbbgb", (2, 9), (8, 9, []), id="a fix before the good end"),
    ],
)
def test_the_change_is_found(tmp_path, parents, verdicts, ends, expected):
    *answer, tried = search(tmp_path, make(tmp_path, parents), verdicts, *ends)
    assert tuple(answer) == expected
    assert {*answer[:2]} <= {*tried}


def test_it_halves_and_gets_past_a_stretch_that_does_not_build(tmp_path):
    commits = make(tmp_path, [[], *([n] for n in range(128))])
    assert len(search(tmp_path, commits, "g" * 100 + "b" * 29, 0, 128)[3]) == 2 + 7
    *answer, tried = search(tmp_path, commits, "g" * 40 + "s" * 50 + "g" * 10 + "b" * 29, 0, 128)
    assert answer == [99, 100, []]
    assert len(tried) < 30


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_random_histories(tmp_path, seed):
    rng = random.Random(seed)
    parents, ancestors = [[]], [{0}]
    for n in range(1, 14):
        parents.append(rng.sample(range(max(0, n - 4), n), min(n, rng.choice([1, 1, 2]))))
        ancestors.append({n}.union(*(ancestors[parent] for parent in parents[n])))
    commits = make(tmp_path, parents)
    for _ in range(20):
        culprit, (before, after) = rng.randrange(1, 14), rng.sample("gb", 2)
        has_one_cause, skips = rng.random() < 0.6, rng.choice([0, 0.3])
        truth = [(after if culprit in each else before) if has_one_cause else rng.choice("gb") for each in ancestors]
        if len({*truth}) == 1:
            continue
        ends = [rng.choice([n for n in range(14) if truth[n] == verdict]) for verdict in "gb"]
        verdicts = ["s" if n not in ends and rng.random() < skips else truth[n] for n in range(14)]
        good, bad, between, tried = search(tmp_path, commits, verdicts, *ends)
        assert (verdicts[good], verdicts[bad]) == ("g", "b")
        assert {good, bad} <= {*tried}
        inside = ancestors[ends[0]] ^ ancestors[ends[1]]
        assert {*tried, *between} <= inside.union(*(parents[n] for n in inside))
        assert ends[0] not in ancestors[ends[1]] or good in ancestors[bad]
        assert ends[1] not in ancestors[ends[0]] or bad in ancestors[good]
        assert between or good in parents[bad] or bad in parents[good]
        if has_one_cause:
            assert culprit in (bad if after == "b" else good, *between)
