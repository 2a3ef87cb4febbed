"""Sends a finished report to the history and the files that the options name."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from harness.config.options import Options, Renderer
from harness.errors import UsageError
from harness.results import Fault, Report
from harness.support.files import check_writable, write_text


def check_destinations(options: Options) -> None:
    """Raises UsageError, so that no night is spent on a run whose reports would be lost."""
    written = [*(path for path, _ in options.report_files()), options.history]
    for path in filter(None, [*written, options.known_failures if options.update_known_failures else None]):
        check_writable(path)
    named = [path.resolve() for path in (*written, options.known_failures, options.config) if path]
    if len(set(named)) < len(named):
        raise UsageError("one file is named for two purposes, and would be overwritten")
    if options.history:
        from harness.history.database import open_history

        with open_history(options.history, create=True):
            pass


def publish(report: Report, options: Options, found: Collection[str] | None = None) -> Report:
    """Returns the report with what the history adds, and with a fault for whatever could not be written."""
    if options.history:
        from harness.history.keeping import keep_in_history

        try:
            report = keep_in_history(report, options.history, found)
        except UsageError as error:
            report = _with_fault(report, str(error))
    return _write_reports(report, options.report_files())


def write_reports_of_fault(report: Report, options: Options) -> None:
    """Last night's green report must not outlive tonight's fault. Writes those that can be written safely."""
    kept = {path.resolve() for path in (options.history, options.known_failures, options.config) if path}
    files = [(path, render) for path, render in options.report_files() if path.resolve() not in kept]
    _write_reports(report, [(path, render) for path, render in files if path.is_file() or not path.exists()])


def _write_reports(report: Report, files: Iterable[tuple[Path, Renderer]]) -> Report:
    for path, render in files:
        try:
            write_text(path, render(report))
        except OSError as error:
            report = _with_fault(report, f"cannot write {path}: {error.strerror}")
    return report


def _with_fault(report: Report, message: str) -> Report:
    return replace(report, faults=[*report.faults, Fault(message)])
