"""The main job: `python run_tests.py` and `model-harness run`."""

import argparse
import contextlib
import shlex
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

from harness.cli import arguments as shared
from harness.cli import terminal
from harness.configuration import override, suite_options
from harness.errors import HarnessError, UsageError
from harness.options import Options, check_suite_label
from harness.publishing import write_reports_of_fault
from harness.reports.progress import Progress
from harness.results import Exit, Fault, Report
from harness.runner import Run, new_report

DESCRIPTION = "Run every model folder under the roots, compare its outputs, and print the summary lines."
EPILOG = "Exit status: 0 all well, 1 something failed or was blocked, 2 wrong call, 3 nothing ran, 130 interrupted."


def define(parser: argparse.ArgumentParser) -> None:
    parser.description, parser.epilog = DESCRIPTION, EPILOG
    parser.usage = "%(prog)s ROOT... [options]"
    parser.set_defaults(command=command, program="model-harness run")
    what = parser.add_argument_group("what to run")
    shared.add_roots(what)
    what.add_argument(
        "--target",
        dest="targets",
        action="append",
        metavar="NAME",
        help="repeatable (default: llvm; mnn for MNN models)",
    )
    shared.add_config(what)
    shared.add_allow_code(what)
    what.add_argument("--shard", metavar="I/N", help="only part I of N, counted from 1; `merge` joins the parts")

    verdicts = parser.add_argument_group("verdicts")
    shared.add_tolerance(verdicts)
    verdicts.add_argument("--repeat", type=int, metavar="N", help="run each compiled model N times; all must pass")
    verdicts.add_argument("--reference", metavar="TARGET", help="take expected tensors from this target, not files")
    shared.add_flag(verdicts, "--pad-tensors", help="pad or cut tensor files of the wrong size, with a warning")
    verdicts.add_argument("--known-failures", type=Path, metavar="FILE", help="failures to expect, by target and case")
    shared.add_flag(verdicts, "--update-known-failures", help="create or rewrite that file from this run")
    verdicts.add_argument("--min-cases", type=int, metavar="N", help="fail if fewer cases than this are found")
    shared.add_flag(verdicts, "--explain", help="look for the operator at fault in each failure")
    verdicts.add_argument("--explain-budget", type=float, metavar="S", help="for all of them together (default: 600)")

    reports = parser.add_argument_group("reports")
    shared.add_reports(reports)

    resources = parser.add_argument_group("resources")
    shared.add_limits(resources)
    shared.add_cache(resources)
    resources.add_argument("--scheduler", metavar="ADDRESS", help="run the jobs on this Dask cluster")


def run_tests() -> int:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    define(parser)
    parser.set_defaults(program=f"python {shlex.quote(sys.argv[0])}")
    terminal.set_up()
    return command(parser.parse_intermixed_args())


def command(arguments: argparse.Namespace) -> int:
    def execute(options: Options) -> Report:
        return Run(arguments.roots, options, Progress(terminal.finish_undisturbed), arguments.program).execute()

    return with_summary_lines(arguments, arguments.roots, execute)


def with_summary_lines(arguments: argparse.Namespace, roots: list[Path], make: Callable[[Options], Report]) -> int:
    """Dashboards read the summary lines and not the exit status, so they are printed whatever goes wrong."""
    given = shared.given_options(arguments)
    options = Options()
    try:
        with contextlib.suppress(UsageError):  # so that a bad suite file is reported where the flags ask
            override(options, **given)
        options.config = getattr(arguments, "config", None)
        options = suite_options(options.config)
        report = make(override(options, **given))
    except (Exception, KeyboardInterrupt) as error:
        terminal.finish_undisturbed()
        report = _report_of_fault(error, roots, options)
    terminal.show_report(report, options.verbose)
    return report.exit_status


def _report_of_fault(error: BaseException, roots: list[Path], options: Options) -> Report:
    try:
        check_suite_label(options.suite_id, options.suite_name)
    except UsageError:
        options.suite_id, options.suite_name = Options.suite_id, Options.suite_name
    if isinstance(error, HarnessError):
        fault = Fault(str(error), Exit.USAGE)
        terminal.complain(f"error: {error}")
    elif isinstance(error, KeyboardInterrupt):
        fault = Fault("interrupted", Exit.INTERRUPTED)
    else:
        fault = Fault(f"model-harness itself failed: {error!r}")
        for line in "".join(traceback.format_exception(error)).splitlines():
            terminal.complain(line)
    report = new_report(roots, options)
    report.faults.append(fault)
    write_reports_of_fault(report, options)
    return report
