"""What was red when it last ran, for `--last-failed`. The cache folder has a list for each root."""

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness.cases.case import Case
from harness.config.options import Options
from harness.engines.targets import Target
from harness.errors import listing
from harness.reports.text import counted
from harness.results import UNFINISHED, Key, Result, Status
from harness.support.digests import digest_of
from harness.support.files import locked, write_text

_Entry = tuple[Path, str]  # a case's folder, and a target's name


@dataclass(frozen=True)
class _List:
    """A file with a line for each red result under a folder, and the root of this run that lies in that folder."""

    file: Path
    root: Path  # as the run spells it
    real_root: Path  # as the lines spell it

    def read(self) -> set[_Entry] | None:
        """None if it is missing or damaged."""
        try:
            entries = map(json.loads, self.file.read_bytes().splitlines())
            return {(Path(folder), str(target)) for folder, target in entries}
        except (OSError, ValueError, TypeError):
            return None

    def entry_of(self, case: Case, target: str) -> _Entry:
        return self.real_root / case.folder.relative_to(self.root), target


class LastFailed:
    """The lists of a run's roots. A run also adds to the list of any folder above a root, and goes by that too."""

    def __init__(self, roots: Sequence[Path], options: Options) -> None:
        self._folder = options.cache_folder() / "last-failed"
        self._own: list[_List] = []
        self._above: list[_List] = []
        for root in roots:
            spelled, real = Path(os.path.abspath(root)), Path(os.path.realpath(root))  # noqa: PTH100
            own, *above = (_List(self._folder / digest_of(str(each)), spelled, real) for each in (real, *real.parents))
            self._own.append(own)
            self._above += [each for each in above if os.path.exists(each.file)]  # noqa: PTH110
        # `--no-cache` starts no list, but must not let one go stale.
        self._may_start_a_list = options.last_failed or not options.no_cache

    def among(self, cases: Sequence[Case], targets_of: Callable[[Case], list[Target]]) -> tuple[set[Key] | None, str]:
        """Gives the results to get again, or None to run everything; and a line that says so."""
        if unknown := [each.root for each in self._own if each.read() is None]:
            return None, f"--last-failed has no earlier run of {unknown[0]} to go by, so everything runs"
        entries = {entry for each in (*self._own, *self._above) for entry in each.read() or ()}
        targets = {target for _, target in entries}
        red = [
            (case, target)
            for each in self._own
            for case in cases
            if case.folder.is_relative_to(each.root)
            for target in targets
            if each.entry_of(case, target) in entries
        ]
        failed = {(case.id, name) for case, name in red if name in [target.name for target in targets_of(case)]}
        remarks = [f"only the {counted(len(failed), 'red result')} of earlier runs"]
        if not failed:
            remarks = ["everything, since none of it was red when it last ran"]
        if others := sorted({target for case, target in red if (case.id, target) not in failed}):
            remarks.append(f"it leaves out what was red on {listing(others)}, as that is no target of this run")
        if gone := sorted({folder.name for folder, _ in entries if not os.path.lexists(folder)}):
            remarks.append(f"these were red, and are gone: {listing(gone)}")
        return failed or None, f"--last-failed runs {'; '.join(remarks)}"

    def add(self, result: Result, case: Case) -> None:
        """Notes a red result at once, in case the run is killed."""
        for each in self._lists_of(case) if result.status.is_red else ():
            with suppress(OSError), locked(self._folder):
                if each.file.exists():  # a list of only these would pass for that of a whole run
                    with each.file.open("a") as file:
                        file.write(_line(each.entry_of(case, result.target)))

    def update(self, results: Sequence[Result], cases: Mapping[str, Case]) -> None:
        """Notes the verdicts of a run. What it did not run, or could not try, stays as it was."""
        verdicts: dict[_List, dict[_Entry, bool]] = {}
        for result in (result for result in results if not _was_not_tried(result)):
            for each in self._lists_of(case := cases[result.case]):
                verdicts.setdefault(each, {})[each.entry_of(case, result.target)] = result.status.is_red
        for each, is_red in verdicts.items():
            with suppress(OSError):  # the run has warned of a cache that cannot be written
                if self._may_start_a_list or each.file.exists():
                    self._write(each, is_red)

    def _lists_of(self, case: Case) -> Iterator[_List]:
        return (each for each in (*self._own, *self._above) if case.folder.is_relative_to(each.root))

    def _write(self, listed: _List, is_red: dict[_Entry, bool]) -> None:
        self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._folder.mkdir(exist_ok=True)
        with locked(self._folder):  # shards may end at the same time
            if (before := listed.read()) is None and listed not in self._own:
                return
            red = {entry for entry in (*(before or ()), *is_red) if is_red.get(entry, True)}
            write_text(listed.file, "".join(_line(entry) for entry in sorted(red) if os.path.lexists(entry[0])))


def _line(entry: _Entry) -> str:
    return json.dumps([str(entry[0]), entry[1]]) + "\n"


def _was_not_tried(result: Result) -> bool:
    """Whether the run ended first, or skipped the target because it is not available."""
    return UNFINISHED in result.failures or (result.status is Status.SKIPPED and bool(result.failures))
