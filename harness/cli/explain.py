"""The `explain` command."""

import argparse
from pathlib import Path

from harness.cli import arguments as shared
from harness.cli import terminal
from harness.config.options import MEASUREMENT_OPTIONS
from harness.reports.text import one_line
from harness.results import Exit


def define(parser: argparse.ArgumentParser) -> None:
    """Declares the arguments of `explain`."""
    parser.set_defaults(command=command)
    parser.epilog = "Exit status: 0 explained, or nothing to explain; 1 no conclusion; 2 wrong call."
    parser.add_argument("case", type=Path, metavar="CASE", help="a case folder")
    shared.add_targets(parser, "where it fails (default: llvm)")
    parser.add_argument("--out", type=Path, metavar="DIR", help="write a reproducer, a script and a bug report there")
    parser.add_argument("--json", dest="finding_file", type=Path, metavar="FILE", help="write the finding there")
    shared.add_config(parser)
    shared.add_options(parser, *MEASUREMENT_OPTIONS, "jobs", *shared.CACHE)
    parser.add_argument("--baseline", metavar="TARGET", help="if the case passes, explain why it is slower than there")
    parser.add_argument("--benchmark", action="store_true", default=None, help="if the case passes, explain a leak")
    shared.add_options(parser, "max_slowdown")


def command(arguments: argparse.Namespace) -> int:
    """Explains one case, prints the finding, and returns the exit status."""
    from harness.explain.command import explain_case
    from harness.explain.finding import Kind
    from harness.explain.text import finding_text

    options = shared.options_from(arguments)
    result, finding = explain_case(arguments.case, options, arguments.out, arguments.finding_file, terminal.complain)
    verdict = f"{result.case} on {result.target}: {result.status}"
    if result.stage:
        verdict += f" at {result.stage}: {result.message}"
    terminal.show(f"{one_line(verdict)}\n\n{finding_text(finding)}")
    return Exit.RED if finding.kind is Kind.UNDECIDED else Exit.OK
