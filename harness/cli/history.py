"""The `history` command."""

import argparse
from pathlib import Path

from harness.cli import arguments as shared
from harness.cli import terminal
from harness.errors import UsageError
from harness.results import Exit


def define(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `history` to its parser."""
    parser.set_defaults(command=command)
    parser.add_argument(
        "database", nargs="?", type=Path, metavar="DB", help="what --history wrote; alone, lists its runs"
    )
    question = parser.add_mutually_exclusive_group()
    question.add_argument("--case", metavar="ID", help="one case over time, and the run where it first went red")
    question.add_argument("--compare", nargs=2, metavar=("OLD", "NEW"), help="two run numbers, or two JSON reports")
    shared.add_targets(parser, "with --case; repeatable")
    parser.add_argument("--last", type=int, default=30, metavar="N", help="how many runs to show (default: 30)")


def command(arguments: argparse.Namespace) -> int:
    """Prints the runs, one case over time, or the changes between two runs."""
    from harness.history import views

    if arguments.last < 1:
        raise UsageError("--last must be above 0")
    if arguments.compare:
        terminal.show(views.compare(arguments.database, *arguments.compare))
    elif not arguments.database:
        raise UsageError("name the history database, or give two JSON reports to --compare")
    elif arguments.case:
        terminal.show(views.case_over_time(arguments.database, arguments.case, arguments.targets, arguments.last))
    else:
        terminal.show(views.list_runs(arguments.database, arguments.last))
    return Exit.OK
