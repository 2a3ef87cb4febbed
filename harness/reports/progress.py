"""Progress on standard error: a bar on a terminal, plain lines in a log."""

import contextlib
import shutil
import sys
from collections.abc import Callable
from typing import Any

from harness.reports.text import defused, one_line
from harness.results import Result


class Observer:
    """Hears how a run goes, and says nothing."""

    def started(self, total: int) -> None:
        pass

    def finished(self, result: Result) -> None:
        """Its status takes the known failures into account."""

    def say(self, text: str) -> None:
        pass

    def working(self, text: str) -> None:
        """A step that a terminal need not keep on the screen."""

    def ended(self) -> None:
        pass


class Progress(Observer):
    """Shows each result as it comes."""

    def __init__(self, on_end: Callable[[], object] = lambda: None) -> None:
        self._on_end = on_end
        self._bar: Any = None
        self._total = self._done = self._red = 0

    def started(self, total: int) -> None:
        self._total = total
        if sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(total=total, unit="result", leave=False, dynamic_ncols=True)

    def finished(self, result: Result) -> None:
        status = result.status
        self._done += 1
        self._red += status.is_red
        line = f"{status:7} {result.case} on {result.target} ({result.total_seconds:.2f} s)"
        if self._bar is None:
            self.say(f"[{self._done:{len(str(self._total))}}/{self._total}] {line}")
            return
        if status.is_red:
            self.say(line)
            self._bar.set_postfix_str(f"{self._red} red", refresh=False)
        self._bar.update()

    def say(self, text: str) -> None:
        # A log that can no longer be written is no reason to stop the run.
        with contextlib.suppress(OSError):
            (print if self._bar is None else self._bar.write)(defused(one_line(text)), file=sys.stderr)

    def working(self, text: str) -> None:
        if sys.stderr.isatty():
            width = shutil.get_terminal_size().columns - 1
            print(f"\r{one_line(text)[:width]:{width}}\r", end="", file=sys.stderr)
        else:
            self.say(text)

    def ended(self) -> None:
        self._on_end()
        if self._bar is not None:
            self._bar.close()
            self._bar = None
