"""The `bisect` command."""

import argparse
import contextlib
import json
from dataclasses import asdict, replace
from pathlib import Path

from harness.cases.discovery import case_at
from harness.cli import arguments as shared
from harness.cli import terminal
from harness.config.options import MEASUREMENT_OPTIONS
from harness.errors import UsageError
from harness.reports.text import one_line
from harness.results import Exit
from harness.suite.commands import explain_command
from harness.suite.planning import Planner
from harness.support.files import check_writable, write_text


def define(parser: argparse.ArgumentParser) -> None:
    """Declares the arguments."""
    parser.set_defaults(command=command)
    parser.epilog = "Exit status: 0 found, or narrowed to a range; 1 an end is not as it was said to be; 2 wrong call."
    parser.add_argument("case", type=Path, metavar="CASE", help="a case folder")
    shared.add_targets(parser, "whose engine to bisect (default: llvm)")
    parser.add_argument("--good", required=True, metavar="BUILD", help="a release or commit on which the case passes")
    parser.add_argument("--bad", required=True, metavar="BUILD", help="one on which it fails; it may be the earlier")
    parser.add_argument("--repo", type=Path, metavar="DIR", help="bisect the commits of this checkout, not releases")
    parser.add_argument(
        "--build", dest="build_command", metavar="COMMAND", help="builds each commit; a shell runs it in that folder"
    )
    parser.add_argument(
        "--max-slowdown",
        dest="slowdown",
        type=float,
        metavar="X",
        help="find where it became X times as slow as --good",
    )
    parser.add_argument("--json", dest="answer_file", type=Path, metavar="FILE", help="write the answer there")
    shared.add_config(parser)
    shared.add_options(parser, *MEASUREMENT_OPTIONS, *shared.CACHE)


def command(arguments: argparse.Namespace) -> int:
    """Bisects releases or commits, prints the result, and returns the exit status."""
    from harness.bisection.commits import CommitBisection
    from harness.bisection.releases import bisect_releases
    from harness.bisection.repository import Repository
    from harness.bisection.trials import BisectResult, NothingToFind, Trials

    options = shared.options_from(arguments)
    _check(arguments)
    case = case_at(arguments.case)
    target, *others = Planner(options).targets_of(case)
    if others:
        raise UsageError("name one target with --target")
    if arguments.repo and target.build and target.build.version:
        raise UsageError(f"{target.name} is a published release, so no commit of --repo would change it")
    repository = Repository(arguments.repo, terminal.complain) if arguments.repo else None
    trials, result = Trials(case, options, arguments.slowdown, repository, terminal.complain), BisectResult()

    def explain(bad: str, good: str) -> str:
        timed = replace(options, baseline=good, max_slowdown=arguments.slowdown, benchmark=False)
        return explain_command("model-harness run", case, bad, timed, of_costs=bool(arguments.slowdown))

    try:
        with repository or contextlib.nullcontext():
            if repository:
                bisection = CommitBisection(repository, trials, arguments.repo, arguments.build_command)
                result, checkout = bisection.run(target, arguments.good, arguments.bad)
                next_step = f"{checkout} && {explain(target.name, f'{target.name}@GOOD')}"
                if arguments.slowdown:
                    terminal.complain(
                        "in the next step, GOOD stands for a second environment with the last good commit"
                    )
            else:
                result = bisect_releases(trials, target, arguments.good, arguments.bad, options)
                terminal.complain("yanked releases and pre-releases may lie between these two; they were not tried")
                next_step = explain(f"{target.name}@{result.first_bad}", f"{target.name}@{arguments.good}")
            # Before the repository is restored, which may fail.
            terminal.show("\n".join(map(one_line, [*trials.summary(result), f"next: {next_step}"])))
        return Exit.OK
    except NothingToFind as error:
        terminal.complain(f"nothing to find: {error}")
        return Exit.RED
    finally:
        if arguments.answer_file and trials.tried:
            facts = {"schema": 1, "case": case.id, "target": target.name, **asdict(result)}
            subjects = {trial.build: trial.subject for trial in trials.tried}
            facts |= {f"{end}_subject": subjects.get(getattr(result, end)) for end in ("last_good", "first_bad")}
            facts["tried"] = [asdict(trial) for trial in trials.tried]
            write_text(arguments.answer_file, json.dumps(facts, indent=1, ensure_ascii=False) + "\n")


def _check(arguments: argparse.Namespace) -> None:
    if arguments.build_command and not arguments.repo:
        raise UsageError("--build needs --repo")
    if arguments.slowdown is not None and not arguments.slowdown > 1:
        raise UsageError("--max-slowdown is a ratio over 1, as in 1.2")
    if arguments.answer_file:
        check_writable(arguments.answer_file)
