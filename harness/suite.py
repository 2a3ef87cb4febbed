"""The cases that a run is to judge, and what is known of them beforehand."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import xxhash

from harness.cases.discovery import discover
from harness.cases.selection import matching, shard_of
from harness.errors import UsageError, listing
from harness.execution.agreement import note_stale_tensors
from harness.execution.commands import explain_command, rerun_command
from harness.execution.job import Job, Outcome, outcome_of
from harness.execution.planning import Planner
from harness.execution.tasks import Finished
from harness.formats import GRAPH_FORMATS
from harness.known_failures import KnownFailures, excuse
from harness.options import Options
from harness.results import Exit, Fault, Result, Stage, Status

Key = tuple[str, str]  # case and target


class Suite:
    def __init__(self, roots: list[Path], options: Options, program: str = "model-harness run") -> None:
        """Raises UsageError."""
        if not roots:
            raise UsageError("no root was given")
        self._roots, self._options, self._program = roots, options, program
        path = options.known_failures
        self._known = (
            KnownFailures.read(path)
            if path and (path.exists() or not options.update_known_failures)
            else KnownFailures()
        )

        by_root = discover(roots)
        everything = [case for cases in by_root.values() for case in cases]
        self.found = {case.id for case in everything}
        selected = matching(everything, options.patterns)
        scope = [sorted(case.id for case in selected), sorted(target.name for target in options.targets)]
        self.digest = xxhash.xxh3_64_hexdigest(ascii(scope).encode())
        status = Exit.RED if everything else Exit.NOTHING_RAN
        self.faults = [Fault(f"{root}: no case found", status) for root, cases in by_root.items() if not cases]
        if everything and not selected:
            self.faults.append(Fault(f"no case matches {listing(options.patterns)}", Exit.NOTHING_RAN))
        if everything and len(everything) < options.min_cases:
            self.faults.append(Fault(f"found {len(everything)} cases, but --min-cases is {options.min_cases}"))

        shard = options.shard_numbers()
        self._cases = {case.id: case for case in (shard_of(selected, *shard) if shard else selected)}
        self.planner = Planner(options)
        self.plan: dict[Key, Job | Result] = {
            (case.id, target): item for case in self._cases.values() for target, item in self.planner.plan(case)
        }

    def excused_status(self, result: Result) -> Status:
        trial = Result(result.case, result.target, result.status, result.stage, built_only=result.built_only)
        self._excuse(trial)
        return trial.status

    def update_known_failures(self, results: list[Result], path: Path) -> None:
        # A case that declares its own known failure is not the file's business.
        listed = [r for r in results if not self._cases[r.case].settings_for(r.target).known_failure]
        self._known = self._known.updated(listed, self.found)
        self._known.write(path)

    def conclude(self, result: Result) -> None:
        """Applies the known failures, and says what to do next."""
        self._excuse(result)
        case = self._cases[result.case]
        if result.status is not Status.PASSED:
            result.rerun = rerun_command(self._program, self._roots, result, self._options)
        explainable = case.model and case.model.format in GRAPH_FORMATS and result.stage not in (None, Stage.LOAD)
        if explainable and not result.explanation:
            result.explain_command = explain_command(self._program, case, result, self._options)

    def _excuse(self, result: Result) -> None:
        own = self._cases[result.case].settings_for(result.target).known_failure
        excuse(result, own or self._known.find(result))


def results_of(jobs: list[Job], finished: Iterable[Finished]) -> Iterator[Result]:
    """Each result as it comes. Once a case has all of its own, their messages say whether the targets agree."""
    due: defaultdict[str, int] = defaultdict(int)
    for job in jobs:
        due[job.case.id] += 1
    outcomes: defaultdict[str, list[Outcome]] = defaultdict(list)
    for outcome in map(outcome_of, finished):
        case = outcome.result.case
        outcomes[case].append(outcome)
        if len(outcomes[case]) == due[case]:
            note_stale_tensors(sorted(outcomes.pop(case), key=lambda each: each.result.target))
        yield outcome.result
