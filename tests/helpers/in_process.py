"""Calls the command line inside the test's own process, which spares starting Python and lets runs share workers."""

import contextlib
import io
from subprocess import CompletedProcess
from unittest import mock

from helpers.folders import PROJECT

from harness.cli.main import main
from harness.cli.run import run_tests


def cli(*arguments, cwd="."):
    """Returns what `helpers.folders.cli` does. The workers are real, and pytest keeps its signal handlers."""
    return _call(main, ["model-harness", *arguments], cwd)


def run_script(*arguments, cwd="."):
    """Returns what `helpers.folders.run_script` does."""
    return _call(run_tests, [PROJECT / "run_tests.py", *arguments], cwd)


def _call(entry_point, argv, cwd):
    stdout, stderr = io.StringIO(), io.StringIO()
    with (
        mock.patch("sys.argv", list(map(str, argv))),
        mock.patch("signal.signal"),
        contextlib.chdir(cwd),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
    ):
        try:
            status = entry_point()
        except SystemExit as exit:  # from argparse
            status = exit.code
    return CompletedProcess(argv, status, stdout.getvalue(), stderr.getvalue())
