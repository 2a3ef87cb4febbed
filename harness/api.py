"""The function that Python programs call."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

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
    report = run_suite(paths, override(suite_options(config), targets, **options))
    if report.exit_status == Exit.INTERRUPTED:
        raise KeyboardInterrupt
    return report
