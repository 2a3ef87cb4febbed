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
    """Sets the streams to UTF-8, and makes each stop signal act as Ctrl-C does."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    for number in STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:  # nohup
            signal.signal(number, _interrupt)


def ignore_stop_signals() -> None:
    """Ignores stop signals from here on, so that none cuts the reports short."""
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _interrupt(*_: object) -> None:
    ignore_stop_signals()
    raise KeyboardInterrupt


def show(text: str) -> None:
    """Prints text on standard output, where it cannot pass for a summary line."""
    _write(escape_summary_markers(text))


def complain(text: str) -> None:
    """Prints one line on standard error."""
    print(escape_summary_markers(one_line(text)), file=sys.stderr)


def show_report(report: Report, verbose: bool = False, summary: bool = True) -> None:
    """Prints a report, with its summary lines unless told otherwise."""
    colour = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    text = console.render(report, verbose, colour)
    if summary:
        show_with_summary(text, summary_lines(report))
    else:
        _write(text)


def show_with_summary(text: str, lines: list[str]) -> None:
    """Prints text, and then the summary lines."""
    _write("\n".join([escape_summary_markers(text), "", *lines]))


def _write(text: str) -> None:
    try:
        print(text, flush=True)
    except BrokenPipeError:  # as under `| head`
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
