"""What was red when it last ran, for `--last-failed`. The cache folder has a list for each root."""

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
from harness.support.digests import digest_of
from harness.support.files import locked, write_text

_Entries = set[tuple[str, str]]  # a case's folder, and a target's name


class LastFailed:
    """The lists of a run's roots. They go by folder, since a case's id depends on how many roots there are."""

    def __init__(self, roots: Sequence[Path], options: Options) -> None:
        self._folder = options.cache_folder() / "last-failed"
        # Spelled as discovery spells the folders of their cases.
        self._roots = [Path(os.path.abspath(root)) for root in roots]  # noqa: PTH100
        # `--no-cache` starts no list, but must not let one go stale.
        self._may_start_a_list = options.last_failed or not options.no_cache

    def among(self, cases: Sequence[Case], targets_of: Callable[[Case], list[Target]]) -> tuple[set[Key], str]:
        """Gives the results to get again, and a line that says so. If there are none, everything is to run."""
        entries: _Entries = set()
        for root in self._roots:
            if (listed := self._read(root)) is None:
                return set(), f"--last-failed has no earlier run of {root} to go by, so everything runs"
            entries |= listed
        by_folder = {str(case.folder): case for case in cases}
        red = [(by_folder[folder], target) for folder, target in entries if folder in by_folder]
        failed = {(case.id, name) for case, name in red if name in [target.name for target in targets_of(case)]}
        remark = f"only the {counted(len(failed), 'red result')} of earlier runs"
        if not failed:
            remark = "everything, since none of it was red when it last ran"
        if others := sorted({target for case, target in red if (case.id, target) not in failed}):
            remark += f"; it leaves out what was red on {listing(others)}, as that is no target of this run"
        return failed, f"--last-failed runs {remark}"

    def update(self, results: Sequence[Result], cases: Mapping[str, Case]) -> None:
        """Notes the verdicts of this run. What it did not run, or could not try, stays as it was."""
        tried = [result for result in results if not _was_not_tried(result)]
        for root in self._roots:
            ours = [result for result in tried if cases[result.case].folder.is_relative_to(root)]
            with suppress(OSError):  # the run has warned of a cache that cannot be written
                if ours and (self._may_start_a_list or self._file(root).exists()):
                    self._write(root, {(str(cases[r.case].folder), r.target): r.status.is_red for r in ours})

    def _read(self, root: Path) -> _Entries | None:
        try:
            return {(str(root / folder), str(target)) for folder, target in json.loads(self._file(root).read_bytes())}
        except (OSError, ValueError, TypeError):
            return None

    def _write(self, root: Path, is_red: dict[tuple[str, str], bool]) -> None:
        self._folder.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._folder.mkdir(exist_ok=True)
        with locked(self._folder):  # shards may end at the same time
            before = self._read(root)
            after = {entry for entry in (*(before or ()), *is_red) if is_red.get(entry, True)}
            if after != before:
                listed = sorted((os.path.relpath(folder, root), target) for folder, target in after)
                write_text(self._file(root), json.dumps(listed))

    def _file(self, root: Path) -> Path:
        return self._folder / f"{digest_of(os.path.realpath(root))}.json"


def _was_not_tried(result: Result) -> bool:
    """Whether the run ended first, or skipped the target because it is not available."""
    return UNFINISHED in result.failures or (result.status is Status.SKIPPED and bool(result.failures))
