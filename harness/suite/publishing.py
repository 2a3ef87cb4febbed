"""Sends a report to the history and the files that the options name."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from harness.config.options import Options, Renderer
from harness.errors import UsageError
from harness.results import Exit, Fault, Report
from harness.support.files import check_writable, write_text

_NOT_FINISHED = Fault("this run has not finished: it is still going, or it was cut short", Exit.INTERRUPTED)


def start_publishing(report: Report, options: Options) -> None:
    """Marks the report files as unfinished, so that a killed run cannot leave an earlier, green one in place.

    Raises UsageError, so that no night is spent on a run whose reports would be lost.
    """
    written = [*(path for path, _ in options.report_files()), options.history]
    for path in filter(None, [*written, options.known_failures if options.update_known_failures else None]):
        check_writable(path)
    named = [path.resolve() for path in (*written, options.known_failures, options.config) if path]
    if len(set(named)) < len(named):
        raise UsageError("one file is named for two purposes, and would be overwritten")
    mark_as_unfinished(report, options)
    if options.history:
        from harness.history.database import DamagedHistory, open_history

        # A damaged history is reported after the run, and costs no verdict.
        with suppress(DamagedHistory), open_history(options.history, create=True):
            pass


def mark_as_unfinished(report: Report, options: Options) -> None:
    """Replaces each report file with one that says that the run has not finished."""
    write_reports(replace(report, faults=[_NOT_FINISHED]), options.report_files())


def publish(report: Report, options: Options, found: Collection[str] | None = None) -> Report:
    """Returns the report with what the history adds, and with a fault for whatever could not be written."""
    if options.history:
        from harness.history.keeping import add_to_history

        try:
            report = add_to_history(report, options.history, found)
        except Exception as error:  # no fault of the history may cost a report
            cause = str(error) if isinstance(error, UsageError) else f"{options.history}: {error!r}"
            report = _with_fault(report, cause)
    return write_reports(report, options.report_files())


def write_reports_of_fault(report: Report, options: Options) -> None:
    """Writes the reports of a run that could not start, so that last night's green ones do not outlive it."""
    if options.history and options.history.is_file() and report.root_names:
        from harness.history.database import open_history
        from harness.history.records import RunRecord

        # The night belongs in the trends, though it has no results. The fault may be the history's own.
        with suppress(Exception), open_history(options.history, create=True) as history:
            history.add(RunRecord.of(report))
    kept = {path.resolve() for path in (options.history, options.known_failures, options.config) if path}
    files = [(path, render) for path, render in options.report_files() if path.resolve() not in kept]
    write_reports(report, [(path, render) for path, render in files if path.is_file() or not path.exists()])


def write_reports(report: Report, files: Sequence[tuple[Path, Renderer]]) -> Report:
    """Returns the report with a fault for each file that could not be written. The others then show that fault."""
    for position, (path, render) in enumerate(files):
        try:
            write_text(path, render(report))
        except Exception as error:  # no fault of one report may cost another
            cause = error.strerror if isinstance(error, OSError) else repr(error)
            report = _with_fault(report, f"cannot write {path}: {cause}{_withdraw(path)}")
            return write_reports(report, [*files[:position], *files[position + 1 :]])
    return report


def _withdraw(path: Path) -> str:
    """Removes an earlier run's report, or else empties it, and says which. Neither needs room on the disk."""
    if not path.is_file():
        return ""
    for action, done in ((path.resolve().unlink, "was removed"), (lambda: os.truncate(path, 0), "was emptied")):
        with suppress(OSError):
            action()
            return f"; the file of an earlier run {done}"
    return "; the file there is from an earlier run"


def _with_fault(report: Report, message: str) -> Report:
    return replace(report, faults=[*report.faults, Fault(message)])
