"""Bisects the published releases of an engine."""

from packaging.version import InvalidVersion, Version

from harness.bisection.trials import Answer, Trials, Verdict
from harness.config.options import Options
from harness.engines.builds.installer import releases_between
from harness.engines.targets import Target
from harness.errors import UsageError


def bisect_releases(trials: Trials, target: Target, good: str, bad: str, options: Options) -> Answer:
    try:
        good, bad = str(Version(good)), str(Version(bad))  # after `@`, `v1.20` would be a path
    except InvalidVersion as error:
        raise UsageError(f"{error}; for commits, give --repo") from None
    if Version(good) == Version(bad):
        raise UsageError("--good and --bad are the same release")

    def build(version: str) -> Target:
        return options.target_named(f"{target.name}@{version}")

    trials.check_good(good, build(good), stays=True)
    trials.check_bad(bad, build(bad))
    earliest, latest = sorted([good, bad], key=Version)
    release = build(good).build
    between = releases_between(target.package or "", earliest, latest, release.interpreter if release else None)
    releases = [good, *(between if good == earliest else reversed(between)), bad]
    last_good, first_bad, passed_over = 0, len(releases) - 1, set()
    while open_ones := [n for n in range(last_good + 1, first_bad) if n not in passed_over]:
        middle = open_ones[len(open_ones) // 2]
        match trials.judge(releases[middle], build(releases[middle])):
            case Verdict.GOOD:
                last_good = middle
            case Verdict.BAD:
                first_bad = middle
            case Verdict.PASSED_OVER:
                passed_over.add(middle)
    return Answer(releases[last_good], releases[first_bad], releases[last_good + 1 : first_bad])
