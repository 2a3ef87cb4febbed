"""The function that Python programs call."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.errors import UsageError
from harness.results import Exit, Report

PathLike = str | os.PathLike[str]


def run(
    roots: PathLike | Sequence[PathLike],
    targets: Sequence[str] | None = None,
    *,
    config: PathLike | None = None,
    **options: Any,
) -> Report:
    """Runs the cases under `roots`, prints nothing, and returns the report.

    `options` are those of the command line, with underscores: `tolerance=1e-4`, `json="report.json"`.
    `-k` is `patterns`. A wrong call raises UsageError.
    """
    # Imported here, as pytest imports this package at every start for the sake of its plugin.
    from harness.config.overrides import override, suite_options
    from harness.runner import run_suite

    paths = [Path(roots)] if isinstance(roots, str | os.PathLike) else list(map(Path, roots))
    try:
        report = run_suite(paths, override(suite_options(config), targets, **options))
    except UsageError:
        _withdraw_earlier_reports(paths, Path(config) if config else None, options)
        raise
    if report.exit_status == Exit.INTERRUPTED:
        raise KeyboardInterrupt
    return report


def _withdraw_earlier_reports(roots: list[Path], config: Path | None, given: dict[str, Any]) -> None:
    from harness.config.earlier_reports import earlier_reports
    from harness.config.options import Options
    from harness.suite.heading import new_report
    from harness.suite.publishing import mark_as_unfinished

    options = Options(**earlier_reports(config, given))
    mark_as_unfinished(new_report(roots, options), options)
