"""The `merge` command."""

import argparse
import contextlib
from dataclasses import replace
from pathlib import Path

from harness.cli import arguments as shared
from harness.cli.run import with_summary_lines
from harness.config.options import RENDERERS, Group, Options
from harness.errors import BadInput, UsageError
from harness.reports.json_report import read_report
from harness.reports.merging import merge_reports
from harness.results import Report
from harness.suite.heading import new_report
from harness.suite.publishing import publish, start_publishing


def define(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `merge` to its parser."""
    parser.set_defaults(command=command)
    parser.add_argument("parts", nargs="+", type=Path, metavar="REPORT", help="the JSON report of each shard")
    shared.add_options(parser, *shared.options_in(Group.REPORTS))


def command(arguments: argparse.Namespace) -> int:
    """Joins the reports, writes and prints the result, and returns its exit status."""
    parts = {path.resolve() for path in arguments.parts}
    clashes = [kind for kind in RENDERERS if getattr(arguments, kind) and getattr(arguments, kind).resolve() in parts]
    for kind in clashes:  # so that not even the report of the refusal overwrites it
        setattr(arguments, kind, None)

    def merge(options: Options) -> Report:
        if clashes:
            raise UsageError(f"--{clashes[0]} names one of the parts, which would be overwritten")
        start_publishing(new_report([], options), options)
        with contextlib.suppress(BadInput):  # a refusal, too, belongs on the suite's own dashboard
            first = read_report(arguments.parts[0])
            options.suite_id = arguments.suite_id or first.suite_id
            options.suite_name = arguments.suite_name or first.suite_name
        options.check()
        report = replace(merge_reports(arguments.parts), suite_id=options.suite_id, suite_name=options.suite_name)
        return publish(report, options)

    return with_summary_lines(arguments, [], merge)
