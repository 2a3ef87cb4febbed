"""The `merge` command."""

import argparse
import contextlib
from dataclasses import replace
from pathlib import Path

from harness.cli import arguments as shared
from harness.cli.run import with_summary_lines
from harness.errors import BadInput, UsageError
from harness.merging import merge_reports
from harness.options import Options
from harness.publishing import REPORT_KINDS, check_destinations, publish
from harness.reports.json_report import read_report
from harness.results import Report


def define(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=command)
    parser.add_argument("parts", nargs="+", type=Path, metavar="REPORT", help="the JSON report of each shard")
    shared.add_reports(parser)


def command(arguments: argparse.Namespace) -> int:
    parts = {path.resolve() for path in arguments.parts}
    clashes = [
        kind for kind in REPORT_KINDS if getattr(arguments, kind) and getattr(arguments, kind).resolve() in parts
    ]
    for kind in clashes:  # so that not even the report of the refusal overwrites it
        setattr(arguments, kind, None)

    def merge(options: Options) -> Report:
        if clashes:
            raise UsageError(f"--{clashes[0]} names one of the parts, which would be overwritten")
        check_destinations(options)
        with contextlib.suppress(BadInput):  # a refusal, too, belongs on the suite's own dashboard
            first = read_report(arguments.parts[0])
            options.suite_id = arguments.suite_id or first.suite_id
            options.suite_name = arguments.suite_name or first.suite_name
        options.check()
        report = replace(merge_reports(arguments.parts), suite_id=options.suite_id, suite_name=options.suite_name)
        publish(report, options)
        return report

    return with_summary_lines(arguments, [], merge)
