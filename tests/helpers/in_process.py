"""Calls the command line inside the test's own process, which spares starting Python and importing onnx each time."""

import contextlib
import io
from subprocess import CompletedProcess
from unittest import mock

from harness.cli.main import main


def cli(*arguments, cwd="."):
    """Returns what `helpers.folders.cli` does. The workers are real, and pytest keeps its signal handlers."""
    argv, stdout, stderr = ["model-harness", *map(str, arguments)], io.StringIO(), io.StringIO()
    with (
        mock.patch("sys.argv", argv),
        mock.patch("signal.signal"),
        contextlib.chdir(cwd),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
    ):
        status = main()
    return CompletedProcess(argv, status, stdout.getvalue(), stderr.getvalue())
