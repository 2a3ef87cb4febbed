"""What was red when it last ran, for `--last-failed`. It is kept in the cache folder."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from harness.cases.case import Case
from harness.config.options import Options
from harness.engines.targets import Target
from harness.errors import listing
from harness.reports.text import counted
from harness.results import UNFINISHED, Key, Result, Status
from harness.support.files import locked, write_text

# A case's folder, with a target on which it is red; or a root that has been run, with no target.
_Entry = tuple[str, str | None]
_FILE = Path("last-failed/list.jsonl")


class LastFailed:
    """The list, as a run of these roots sees it. It goes by real paths, so a run of a subfolder counts too."""

    def __init__(self, roots: Sequence[Path], options: Options) -> None:
        self._file = options.cache_folder() / _FILE
        # Each root as discovery spells it, with its real path.
        self._roots = {Path(os.path.abspath(root)): Path(os.path.realpath(root)) for root in roots}  # noqa: PTH100
        # `--no-cache` starts no list, but must not let one go stale.
        self._may_start = options.last_failed or not options.no_cache
        self._gone: set[_Entry] = set()

    def among(self, cases: Sequence[Case], targets_of: Callable[[Case], list[Target]]) -> tuple[set[Key] | None, str]:
        """Gives the results to get again, or None to run everything; and a line that says so."""
        entries = self._read()
        if unknown := [root for root, real in self._roots.items() if (str(real), None) not in entries]:
            return None, f"--last-failed has no earlier run of {unknown[0]} to go by, so everything runs"
        targets = {target for _, target in entries if target}
        red = [(case, target) for case in cases for target in targets if self._entry(case, target) in entries]
        failed = {(case.id, name) for case, name in red if name in [target.name for target in targets_of(case)]}
        remarks = [f"only the {counted(len(failed), 'red result')} of earlier runs"]
        if not failed:
            remarks = ["everything, since none of it was red when it last ran"]
        if others := sorted({target for case, target in red if (case.id, target) not in failed}):
            remarks.append(f"it leaves out what was red on {listing(others)}, as that is no target of this run")
        ours = [
            entry for entry in entries if entry[1] and any(map(Path(entry[0]).is_relative_to, self._roots.values()))
        ]
        self._gone = {entry for entry in ours if not os.path.lexists(entry[0])}
        if self._gone:
            remarks.append(f"these were red, and are gone: {listing(sorted({Path(f).name for f, _ in self._gone}))}")
        return failed or None, f"--last-failed runs {'; '.join(remarks)}"

    def add(self, result: Result, case: Case) -> None:
        """Notes a red result at once, in case the run is killed."""
        if self._roots and result.status.is_red:
            with suppress(OSError), locked(self._file.parent), self._file.open("a") as file:
                file.write(json.dumps(self._entry(case, result.target)) + "\n")

    def update(self, results: Sequence[Result], cases: Mapping[str, Case]) -> None:
        """Notes the verdicts of a run. What it did not run, or could not tell, stays as it was."""
        told = [result for result in results if not _has_no_verdict(result)]
        if not (self._roots and told):
            return
        is_listed = {self._entry(cases[result.case], result.target): result.status.is_red for result in told}
        is_listed |= dict.fromkeys(self._gone, False) | {(str(real), None): True for real in self._roots.values()}
        with suppress(OSError):  # the run has warned of a cache that cannot be written
            if self._may_start:
                self._file.parent.parent.mkdir(0o700, parents=True, exist_ok=True)
                self._file.parent.mkdir(exist_ok=True)
            with locked(self._file.parent):  # shards may end at the same time
                before = self._read()
                after = {entry for entry in (*before, *is_listed) if is_listed.get(entry, True)}
                if after != before:
                    write_text(self._file, "".join(json.dumps(entry) + "\n" for entry in _of_existing_roots(after)))

    def _entry(self, case: Case, target: str) -> _Entry:
        root = next(root for root in self._roots if case.folder.is_relative_to(root))
        return str(self._roots[root] / case.folder.relative_to(root)), target

    def _read(self) -> set[_Entry]:
        """Reads the list. One that is missing or damaged counts as empty."""
        try:
            lines = map(json.loads, self._file.read_bytes().splitlines())
            return {(str(folder), None if target is None else str(target)) for folder, target in lines}
        except (OSError, ValueError, TypeError):
            return set()


def forget_last_failed(cache_folder: Path) -> None:
    """Removes the list."""
    with suppress(OSError):
        (cache_folder / _FILE).unlink(missing_ok=True)
        (cache_folder / _FILE).parent.rmdir()


def _of_existing_roots(entries: set[_Entry]) -> list[_Entry]:
    """Drops the entries of roots that are gone. A missing case stays listed, since it may be on another branch."""
    roots = {folder for folder, target in entries if target is None and os.path.lexists(folder)}
    red = [(f, target) for f, target in entries if target and not roots.isdisjoint([f, *map(str, Path(f).parents)])]
    return [*((root, None) for root in sorted(roots)), *sorted(red)]


def _has_no_verdict(result: Result) -> bool:
    """Says whether the run ended first, the target is not available, or only a baseline excuses the failure."""
    if result.status is Status.XFAILED:
        return bool(result.baseline and result.baseline.status.is_wrong)
    return UNFINISHED in result.failures or (result.status is Status.SKIPPED and bool(result.failures))
