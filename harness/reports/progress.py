"""Progress on standard error: a bar on a terminal, plain lines in a log."""

import contextlib
import shutil
import sys
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from harness.reports.text import SCREENFUL, escape_summary_markers, one_line, status_counts
from harness.results import Result, Status

SECONDS_BETWEEN_LINES = 30
SECONDS_BETWEEN_ADVANCES = 10
RED_LINES = 10


class Observer:
    """Receives the events of a run, and ignores them."""

    def started(self, total: int) -> None:
        """Receives the number of results to come."""

    def finished(self, result: Result) -> None:
        """Receives a result, whose status takes the known failures into account."""

    def say(self, text: str) -> None:
        """Receives a line that must be shown."""

    def working(self, text: str, steps: int) -> None:
        """Receives one of this many steps, which need not be shown, nor stay on the screen."""

    def advanced(self, text: str) -> None:
        """Receives how far a case with many samples is, several times a second."""

    def ended(self) -> None:
        """Learns that only the reports are left to write."""


class ProgressPrinter(Observer):
    """Shows each result as it comes. Of a large run it shows the first red ones, and the counts now and then."""

    def __init__(self, verbose: bool = False, on_end: Callable[[], object] = lambda: None) -> None:
        self._verbose, self._on_end = verbose, on_end
        self._bar: Any = None
        self._total = self._red = 0
        self._counts: Counter[Status] = Counter()
        self._next_line_at = self._next_advance_at = 0.0

    def _is_large(self, count: int) -> bool:
        return not self._verbose and count > SCREENFUL

    def started(self, total: int) -> None:
        self._total, self._next_line_at = total, 0.0
        if sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(total=total, unit="result", leave=False, dynamic_ncols=True)

    def finished(self, result: Result) -> None:
        status = result.status
        self._counts[status] += 1
        self._red += status.is_red
        done = self._counts.total()
        position = f"[{done:{len(str(self._total))}}/{self._total}] " if self._bar is None else ""
        line = f"{position}{status:7} {result.case} on {result.target} ({result.total_seconds:.2f} s)"
        if not self._is_large(self._total):
            if status.is_red or self._bar is None:
                self.say(line)
        elif status.is_red and self._red <= RED_LINES:
            self.say(line)
        elif status.is_red and self._red == RED_LINES + 1:
            self.say(f"{position}more are red; the report at the end has them")

        if self._bar is not None:
            self._bar.set_postfix_str(f"{self._red} red" if self._red else "", refresh=False)
            self._bar.update()
        elif self._is_large(self._total) and (done == self._total or self._is_time_for_a_line()):
            self.say(f"{position}{status_counts(self._counts)}; last: {result.case} on {result.target}")

    def say(self, text: str) -> None:
        write = print if self._bar is None else self._bar.write
        # A log that can no longer be written is no reason to stop the run.
        with contextlib.suppress(OSError):
            write(escape_summary_markers(one_line(text)), file=sys.stderr)

    def working(self, text: str, steps: int) -> None:
        if sys.stderr.isatty():
            width = shutil.get_terminal_size().columns - 1
            print(f"\r{one_line(text)[:width]:{width}}\r", end="", file=sys.stderr)
        elif not self._is_large(steps) or self._is_time_for_a_line():
            self.say(text)

    def advanced(self, text: str) -> None:
        if self._bar is not None:
            self._bar.set_postfix_str(one_line(text))
        elif sys.stderr.isatty():
            self.working(text, steps=1)
        elif not self._next_advance_at:  # a case that is soon over needs no line
            self._next_advance_at = time.monotonic() + 1
        elif time.monotonic() >= self._next_advance_at:
            self._next_advance_at = time.monotonic() + SECONDS_BETWEEN_ADVANCES
            self.say(text)

    def ended(self) -> None:
        self._on_end()
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def _is_time_for_a_line(self) -> bool:
        """Says whether the log is due a line, and if so starts the next interval."""
        if time.monotonic() < self._next_line_at:
            return False
        self._next_line_at = time.monotonic() + SECONDS_BETWEEN_LINES
        return True
