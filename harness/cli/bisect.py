"""The `bisect` command."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from harness.cases.discovery import case_at
from harness.cli import arguments as shared
from harness.cli import terminal
from harness.config.options import MEASUREMENT_OPTIONS
from harness.errors import UsageError, listing
from harness.reports.text import one_line
from harness.results import Exit
from harness.suite.commands import explain_command
from harness.suite.planning import Planner
from harness.support.files import check_writable, write_text

if TYPE_CHECKING:
    from harness.bisection.trials import Answer, Trials


def define(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=command)
    parser.epilog = "Exit status: 0 found, or narrowed to a range; 1 an end is not as it was said to be; 2 wrong call."
    parser.add_argument("case", type=Path, metavar="CASE", help="a case folder")
    shared.add_targets(parser, "whose engine to bisect (default: llvm)")
    parser.add_argument("--good", required=True, metavar="BUILD", help="a release or commit on which the case passes")
    parser.add_argument("--bad", required=True, metavar="BUILD", help="one on which it fails; it may be the earlier")
    parser.add_argument("--repo", type=Path, metavar="DIR", help="bisect the commits of this checkout, not releases")
    parser.add_argument("--build", metavar="COMMAND", help="builds each commit; a shell runs it in that folder")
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
    from harness.bisection.commits import Commits
    from harness.bisection.releases import bisect_releases
    from harness.bisection.repository import Repository
    from harness.bisection.trials import Answer, NothingToFind, Trials

    options = shared.options_from(arguments)
    _check(arguments)
    case = case_at(arguments.case)
    target, *others = Planner(options).targets_of(case)
    if others:
        raise UsageError("name one target with --target")
    trials, answer = Trials(case, options, arguments.slowdown, terminal.complain), Answer()
    try:
        if not arguments.repo:
            answer = bisect_releases(trials, target, arguments.good, arguments.bad, options)
            terminal.complain("yanked releases and pre-releases may lie between these two; they were not tried")
            name = f"{target.name}@{answer.first_bad}"
            _show(answer, trials, explain_command("model-harness run", case, name, options))
            return Exit.OK
        if target.build and target.build.version:
            raise UsageError(f"{target.name} is a published release, so no commit of --repo would change it")
        with Repository(arguments.repo, terminal.complain) as repository:
            commits = Commits(repository, arguments.repo, arguments.build, terminal.complain)
            answer = commits.bisect(trials, target, arguments.good, arguments.bad)
            explain = explain_command("model-harness run", case, target.name, options)
            # Before the repository is put back, which may fail.
            _show(answer, trials, f"{commits.command_for(str(answer.first_bad))} && {explain}")
        return Exit.OK
    except NothingToFind as error:
        terminal.complain(f"nothing to find: {error}")
        return Exit.RED
    finally:
        if arguments.answer_file and trials.tried:
            facts = {"schema": 1, "case": case.id, "target": target.name, **asdict(answer)}
            subjects = {trial.build: trial.subject for trial in trials.tried}
            facts |= {f"{end}_subject": subjects.get(getattr(answer, end)) for end in ("last_good", "first_bad")}
            facts["tried"] = [asdict(trial) for trial in trials.tried]
            write_text(arguments.answer_file, json.dumps(facts, indent=1, ensure_ascii=False) + "\n")


def _show(answer: "Answer", trials: "Trials", next_command: str) -> None:
    lines = [f"last good: {trials.label(str(answer.last_good))}", f"first bad: {trials.label(str(answer.first_bad))}"]
    if answer.between:
        passed_over = {trial.build for trial in trials.tried if trial.verdict == "passed over"}
        how = "judged" if passed_over.issuperset(answer.between) else "ruled out"
        suspects = listing(map(trials.label, answer.between), 20)
        lines.append(f"the change lies in that range; these could not be {how}: {suspects}")
    terminal.show("\n".join(map(one_line, [*lines, f"next: {next_command}"])))


def _check(arguments: argparse.Namespace) -> None:
    if arguments.build and not arguments.repo:
        raise UsageError("--build needs --repo")
    if arguments.slowdown is not None and not arguments.slowdown > 1:
        raise UsageError("--max-slowdown is a ratio over 1, as in 1.2")
    if arguments.answer_file:
        check_writable(arguments.answer_file)
