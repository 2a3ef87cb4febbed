"""Sends a finished report to the files that the options name."""

import pkgutil
from pathlib import Path

from harness.errors import UsageError
from harness.files import check_writable, write_text
from harness.options import Options
from harness.results import Fault, Report

# JSON comes last, so that it records any other report that could not be written.
_RENDERERS = {
    "json": "harness.reports.json_report:render",
}


def destinations(options: Options) -> dict[str, Path]:
    return {kind: path for kind in _RENDERERS if (path := getattr(options, kind))}


def check_destinations(options: Options) -> None:
    paths = [*destinations(options).values()]
    for path in paths:
        check_writable(path)
    if len({path.resolve() for path in paths}) < len(paths):
        raise UsageError("two reports would be written to the same file")


def publish(report: Report, options: Options) -> None:
    """A file that cannot be written becomes a fault of the run."""
    for kind, path in destinations(options).items():
        try:
            write_text(path, pkgutil.resolve_name(_RENDERERS[kind])(report))
        except OSError as error:
            report.faults.append(Fault(f"cannot write {path}: {error.strerror}"))
