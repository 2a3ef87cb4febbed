"""The main job: `python run_tests.py` and `model-harness run`."""

import argparse
import contextlib
import shlex
import sys
import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from harness.cli import arguments as shared
from harness.cli import terminal
from harness.config.options import Group, Options
from harness.config.overrides import override, suite_options
from harness.errors import HarnessError, UsageError
from harness.reports.progress import ProgressPrinter
from harness.reports.summary import check_suite_id, check_suite_name
from harness.results import Exit, Fault, Report
from harness.runner import run_suite
from harness.suite.heading import new_report
from harness.suite.publishing import write_reports_of_fault

DESCRIPTION = "Run every model folder under the roots, compare its outputs, and print the summary lines."
EPILOG = "Exit status: 0 all well, 1 something failed or was blocked, 2 wrong call, 3 nothing ran, 130 interrupted."


def define(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `run` to its parser."""
    parser.description, parser.epilog = DESCRIPTION, EPILOG
    parser.usage = "%(prog)s ROOT... [options]"
    parser.set_defaults(command=command, command_prefix="model-harness run")
    for group in Group:
        section = parser.add_argument_group(group)
        if group is Group.WHAT:
            shared.add_roots(section)
            shared.add_targets(section, "repeatable (default: llvm; mnn for MNN models)")
            shared.add_config(section)
        shared.add_options(section, *shared.options_in(group))


def run_tests() -> int:
    """Runs `python run_tests.py`, and returns its exit status."""
    parser = argparse.ArgumentParser(allow_abbrev=False)
    define(parser)
    parser.set_defaults(command_prefix=f"python {shlex.quote(sys.argv[0])}")
    terminal.set_up()
    return command(parser.parse_intermixed_args())


def command(arguments: argparse.Namespace) -> int:
    """Runs the suite, prints the report, and returns its exit status."""

    def execute(options: Options) -> Report:
        progress = ProgressPrinter(options.verbose, on_end=terminal.ignore_stop_signals)
        return run_suite(arguments.roots, options, progress, command_prefix=arguments.command_prefix)

    return with_summary_lines(arguments, arguments.roots, execute)


def with_summary_lines(arguments: argparse.Namespace, roots: list[Path], make: Callable[[Options], Report]) -> int:
    """Makes a report and prints it, with the summary lines whatever goes wrong, since dashboards read only those."""
    given = shared.given_options(arguments)
    options = Options()
    try:
        with contextlib.suppress(UsageError):  # so that a bad suite file is reported where the flags ask
            override(options, **given)
        options.config = getattr(arguments, "config", None)
        try:
            options = suite_options(options.config)
        except Exception:
            from harness.config.earlier_reports import earlier_reports

            options = replace(options, **earlier_reports(options.config, given))
            raise
        report = make(override(options, **given))
    except (Exception, KeyboardInterrupt) as error:
        terminal.ignore_stop_signals()
        report = _report_of_fault(error, roots, options)
    terminal.show_report(report, options.verbose)
    return report.exit_status


def _report_of_fault(error: BaseException, roots: list[Path], options: Options) -> Report:
    try:
        check_suite_id(options.suite_id)
        check_suite_name(options.suite_name)
    except ValueError:
        options.suite_id, options.suite_name = Options.suite_id, Options.suite_name
    fault = fault_for(error)
    report = new_report(roots, options)
    report.faults.append(fault)
    write_reports_of_fault(report, options)
    return report


def fault_for(error: BaseException) -> Fault:
    """Turns what has ended a command into the fault of its report, and prints an error on standard error too."""
    if isinstance(error, HarnessError):
        terminal.complain(f"error: {error}")
        return Fault(str(error), Exit.USAGE)
    if isinstance(error, KeyboardInterrupt):
        return Fault("interrupted", Exit.INTERRUPTED)
    for line in "".join(traceback.format_exception(error)).splitlines():
        terminal.complain(line)
    return Fault(f"model-harness itself failed: {error!r}")
