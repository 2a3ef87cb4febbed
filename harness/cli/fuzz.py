"""The `fuzz` command."""

import argparse
import time
from pathlib import Path

from harness.cli import arguments as shared
from harness.cli import terminal
from harness.cli.run import fault_for
from harness.config.options import Options
from harness.errors import UsageError
from harness.reports.progress import ProgressPrinter
from harness.reports.summary import lines_for
from harness.results import Fault
from harness.support.files import check_writable, write_text
from harness.support.settings import above_zero

_DEFAULT_SECONDS = 60


def define(parser: argparse.ArgumentParser) -> None:
    """Declares the arguments of `fuzz`."""
    parser.set_defaults(command=command)
    parser.epilog = "Exit status: 0 no finding, 1 a finding, 2 wrong call, 3 nothing was tested, 130 interrupted."
    parser.add_argument("out", type=Path, metavar="DIR", help="gets a case for each new finding")
    shared.add_targets(parser, "the one to test (default: llvm)")
    parser.add_argument("--baseline", metavar="TARGET", help="report only what this target gets right")
    parser.add_argument("--operators", action="append", metavar="A,B", help="only these ONNX operators")
    parser.add_argument("--seconds", type=float, metavar="S", help=f"try cases this long (default: {_DEFAULT_SECONDS})")
    parser.add_argument("--cases", type=int, metavar="N", help="try this many cases, however long it takes")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="another gives other cases (default: 0)")
    parser.add_argument("--json", dest="findings_file", type=Path, metavar="FILE", help="write the findings there")
    parser.add_argument("--timeout", type=float, metavar="S", help="limit per case, past which it hangs (default: 20)")
    shared.add_config(parser)
    shared.add_options(parser, "jobs", "threads", "repeat", "suite_id", "suite_name", *shared.CACHE)


def command(arguments: argparse.Namespace) -> int:
    """Looks for faults, prints the findings and the summary lines, and returns the exit status."""
    from harness.fuzzing.command import Request, fuzz
    from harness.fuzzing.report import FuzzReport

    started, report, options = time.monotonic(), FuzzReport(arguments.seed), Options()
    try:
        options = shared.options_from(arguments)
        _check(arguments)
        operators = [name for names in arguments.operators or [] for name in names.replace(",", " ").split()]
        seconds = arguments.seconds or (None if arguments.cases else _DEFAULT_SECONDS)
        request = Request(arguments.out, operators, seconds, arguments.cases, arguments.seed)
        fuzz(request, options, report, ProgressPrinter(on_end=terminal.ignore_stop_signals))
    except (Exception, KeyboardInterrupt) as error:
        terminal.ignore_stop_signals()
        report.faults.append(fault_for(error))
    report.require_a_verdict()
    report.seconds = round(time.monotonic() - started, 3)
    if arguments.findings_file:
        try:
            write_text(arguments.findings_file, report.json())
        except OSError as error:
            report.faults.append(Fault(f"cannot write {arguments.findings_file}: {error.strerror}"))
    terminal.show_with_summary(report.text(), lines_for(options.suite_id, options.suite_name, report.summary))
    return report.exit_status


def _check(arguments: argparse.Namespace) -> None:
    """Raises UsageError."""
    for name in ("seconds", "cases"):
        try:
            if (value := getattr(arguments, name)) is not None:
                above_zero(value)
        except ValueError as error:
            raise UsageError(f"--{name} {error}") from None
    if arguments.seed < 0:
        raise UsageError(f"--seed must be 0 or more, not {arguments.seed}")
    if not all(names.strip(", ") for names in arguments.operators or []):
        raise UsageError("--operators names no operator; leave it out to try all")
    if arguments.findings_file:
        check_writable(arguments.findings_file)
