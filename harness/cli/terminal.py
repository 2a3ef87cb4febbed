"""Standard streams and signals, for every command."""

import contextlib
import io
import os
import signal
import sys

from harness.reports import console
from harness.reports.summary import summary_lines
from harness.reports.text import escape_summary_markers, one_line
from harness.results import Report
from harness.support.signals import STOP_SIGNALS


def set_up() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    for number in STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:  # nohup
            signal.signal(number, _interrupt)


def finish_undisturbed() -> None:
    """From here on only the reports are left to write, and a signal must not cut them short."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _interrupt(*_: object) -> None:
    finish_undisturbed()
    raise KeyboardInterrupt


def show(text: str) -> None:
    _write(escape_summary_markers(text))


def complain(text: str) -> None:
    print(escape_summary_markers(one_line(text)), file=sys.stderr)


def show_report(report: Report, verbose: bool = False, summary: bool = True) -> None:
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    _write("\n".join([console.render(report, verbose, colour), *(["", *summary_lines(report)] if summary else [])]))


def _write(text: str) -> None:
    try:
        print(text, flush=True)
    except BrokenPipeError:  # as under `| head`
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
