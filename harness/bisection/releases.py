"""Bisects the published releases of an engine."""

import contextlib
from pathlib import Path

from packaging.version import InvalidVersion, Version

from harness.bisection.trials import BisectResult, Trials, Verdict
from harness.config.options import Options
from harness.engines.builds.installer import Installer, OnlyYanked
from harness.engines.targets import Target
from harness.errors import UsageError


def bisect_releases(trials: Trials, target: Target, good: str, bad: str, options: Options) -> BisectResult:
    """Checks both ends, and finds the change by binary search. The good end may be the later one."""
    try:
        good, bad = str(Version(good)), str(Version(bad))  # after `@`, `v1.20` would be a path
    except InvalidVersion as error:
        raise UsageError(f"{error}; for commits, give --repo") from None
    if Version(good) == Version(bad):
        raise UsageError("--good and --bad are the same release")

    def target_at(version: str) -> Target:
        return options.target_named(f"{target.name}@{version}")

    trials.check_good(good, target_at(good))
    trials.check_bad(bad, target_at(bad))
    earliest, latest = sorted([good, bad], key=Version)
    build = target_at(good).build
    between = releases_between(target.package or "", earliest, latest, build.interpreter if build else None)
    releases = [good, *(between if good == earliest else reversed(between)), bad]
    last_good, first_bad, passed_over = 0, len(releases) - 1, set()
    while candidates := [n for n in range(last_good + 1, first_bad) if n not in passed_over]:
        middle = candidates[len(candidates) // 2]
        match trials.judge(releases[middle], target_at(releases[middle])):
            case Verdict.GOOD:
                last_good = middle
            case Verdict.BAD:
                first_bad = middle
            case Verdict.PASSED_OVER:
                passed_over.add(middle)
    return BisectResult(releases[last_good], releases[first_bad], releases[last_good + 1 : first_bad])


def releases_between(package: str, earliest: str, latest: str, python: Path | None = None) -> list[str]:
    """Lists the releases strictly between the two that this Python can install, oldest first.

    Yanked releases are left out. So are pre-releases, except those of the same release as an end that is one.
    uv lists no versions, so it is asked for the latest one under a bound, again and again.
    """
    installer, ends = Installer(), [Version(earliest), Version(latest)]
    with_prereleases = {Version(end.base_version) for end in ends if end.is_prerelease}
    releases: list[str] = []
    lower, upper = (Version(end.public) for end in ends)
    # uv fails alike for an empty range and for an index that refuses. So each range has an answer: the earlier end.
    with contextlib.suppress(OnlyYanked):
        while upper > lower:
            # Not `<`, which leaves out the pre-releases of its bound.
            version = Version(installer.latest_version(package, f">={lower},<={upper},!={upper}", python))
            upper = Version(version.public)
            if upper != lower and (not version.is_prerelease or Version(version.base_version) in with_prereleases):
                releases.insert(0, str(version))
    return releases
