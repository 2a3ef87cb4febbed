"""Sends a finished report to the history and the files that the options name."""

import pkgutil
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from harness.errors import UsageError
from harness.files import check_writable, write_text
from harness.options import Options
from harness.results import Fault, Report

# JSON comes last, so that it records any other report that could not be written.
_RENDERERS = {
    "html": "harness.reports.html:render",
    "junit": "harness.reports.junit:render",
    "markdown": "harness.reports.markdown:render",
    "json": "harness.reports.json_report:render",
}
REPORT_KINDS = tuple(_RENDERERS)


def report_files(options: Options) -> dict[str, Path]:
    return {kind: path for kind in _RENDERERS if (path := getattr(options, kind))}


def check_destinations(options: Options) -> None:
    """Raises UsageError, so that no night is spent on a run whose reports would be lost."""
    written = [
        *report_files(options).values(),
        options.history,
        options.update_known_failures and options.known_failures,
    ]
    for path in written:
        if path:
            check_writable(path)
    named = [path.resolve() for path in (*written[:-1], options.known_failures, options.config) if path]
    if len(set(named)) < len(named):
        raise UsageError("one file is named for two purposes, and would be overwritten")
    if options.history:
        from harness.history.database import open_history

        with open_history(options.history, create=True):
            pass


def publish(report: Report, options: Options, found: Collection[str] | None = None) -> None:
    """What cannot be written becomes a fault of the run. `found` has the id of every case, selected or not."""
    if options.history:
        from harness.history.keeping import keep_in_history

        try:
            keep_in_history(report, options.history, found)
        except UsageError as error:
            report.faults.append(Fault(str(error)))
    write_reports(report, report_files(options))


def write_reports(report: Report, files: dict[str, Path]) -> None:
    for kind, path in files.items():
        try:
            write_text(path, pkgutil.resolve_name(_RENDERERS[kind])(report))
        except OSError as error:
            report.faults.append(Fault(f"cannot write {path}: {error.strerror}"))


def write_reports_of_fault(report: Report, options: Options) -> None:
    """Last night's green report must not outlive tonight's fault. Writes those that can be written safely."""
    kept = {path.resolve() for path in (options.history, options.known_failures, options.config) if path}
    files = {kind: path for kind, path in report_files(options).items() if path.resolve() not in kept}
    write_reports(
        replace(report, faults=list(report.faults)), {k: p for k, p in files.items() if p.is_file() or not p.exists()}
    )
