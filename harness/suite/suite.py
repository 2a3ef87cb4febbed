"""The cases that a run is to judge, and what is known of them beforehand."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import xxhash

from harness.cases.discovery import discover
from harness.config.options import TOLERANCES, Options
from harness.engines.targets import Target
from harness.errors import UsageError, listing
from harness.jobs.job import Job, Outcome
from harness.results import Exit, Fault, Key, Result, Stage, Status
from harness.suite.agreement import with_stale_hints
from harness.suite.baseline import Baseline
from harness.suite.commands import explain_command, rerun_command
from harness.suite.known_failures import KnownFailures, expecting
from harness.suite.planning import Planner
from harness.suite.selection import matching, shard_of


def verdict_settings(options: Options, known: KnownFailures) -> dict[str, str]:
    """All that decides a verdict, beside the cases and the engines. Shards must agree on it."""
    names: tuple[str, ...] = (
        *TOLERANCES,
        "suite_tolerance",
        "repeat",
        "reference",
        "pad_tensors",
        "allow_code",
        "timeout",
    )
    names += ("baseline", "max_slowdown")
    settings = {name: str(getattr(options, name)) for name in names}
    entries = sorted(
        (target, case, k.stage, k.symptoms) for target, ks in known.entries.items() for case, k in ks.items()
    )
    # Shards that update the list read it at different times, and judge by what they write.
    settings["known_failures"] = "updated" if options.update_known_failures else _digest(entries)
    used = [*options.targets, *(options.target_named(name) for name in filter(None, [options.reference]))]
    return settings | {f"target {target.name}": _digest(target.identity) for target in used}


def _digest(value: object) -> str:
    return xxhash.xxh3_64_hexdigest(ascii(value).encode())


class Suite:
    """Finds and selects the cases, plans their jobs, and makes final results of the outcomes."""

    def __init__(self, roots: list[Path], options: Options, program: str = "model-harness run") -> None:
        """Raises UsageError."""
        if not roots:
            raise UsageError("no root was given")
        self._roots, self._options, self._program = roots, options, program
        self._known = KnownFailures()
        if (path := options.known_failures) and (path.exists() or not options.update_known_failures):
            from harness.suite.known_failures_file import read_known_failures

            self._known = read_known_failures(path)
        self.settings = verdict_settings(options, self._known)
        by_root = discover(roots)
        everything = [case for cases in by_root.values() for case in cases]
        self.found = {case.id for case in everything}
        selected = matching(everything, options.patterns)
        scope = [sorted(case.id for case in selected), sorted(target.name for target in options.targets)]
        self.digest = _digest(scope)
        status = Exit.RED if everything else Exit.NOTHING_RAN
        self.faults = [Fault(f"{root}: no case found", status) for root, cases in by_root.items() if not cases]
        if everything and not selected:
            self.faults.append(Fault(f"no case matches {listing(options.patterns)}", Exit.NOTHING_RAN))
        if everything and len(everything) < options.min_cases:
            self.faults.append(Fault(f"found {len(everything)} cases, but --min-cases is {options.min_cases}"))

        shard = options.shard_numbers()
        self._cases = {case.id: case for case in (shard_of(selected, *shard) if shard else selected)}
        self.baseline: Baseline | None = None  # once it has run
        self.planner = Planner(options)
        self.plan: dict[Key, Job | Result] = {
            item.key: item for case in self._cases.values() for item in self.planner.plan(case)
        }

    def baseline_plan(self, baseline: Target, cases: list[str] | None = None) -> list[Job | Result]:
        """By default for each case that a target is to run."""
        names = cases or dict.fromkeys(item.case.id for item in self.plan.values() if isinstance(item, Job))
        return [item for name in names for item in self.planner.plan(self._cases[name], [baseline])]

    def expected(self, result: Result) -> Result:
        """The result with the known failures and the baseline taken into account."""
        own = self._cases[result.case].settings_for(result.target).known_failure
        expected = expecting(result, own or self._known.find(result))
        return self.baseline.judged(result, expected) if self.baseline else expected

    def update_known_failures(self, results: list[Result], path: Path) -> None:
        from harness.suite.known_failures_file import update_known_failures

        # A case that declares its own known failure is not the file's business.
        listed = [r for r in results if not self._cases[r.case].settings_for(r.target).known_failure]
        self._known = update_known_failures(path, listed, self.found)

    def concluded(self, outcomes: Iterable[Outcome]) -> list[Result]:
        """The final results: whether the targets agree, what was known to fail, and what to do next."""
        by_case: defaultdict[str, list[Outcome]] = defaultdict(list)
        for outcome in outcomes:
            by_case[outcome.result.case].append(outcome)
        results = (result for of_one_case in by_case.values() for result in with_stale_hints(of_one_case))
        return [self._with_commands(self.expected(result)) for result in results]

    def _with_commands(self, result: Result) -> Result:
        if result.status is Status.PASSED:
            return result
        case = self._cases[result.case]
        result = replace(result, rerun=rerun_command(self._program, self._roots, result, self._options))
        explainable = case.model and case.model.format.is_explainable and result.stage not in (None, Stage.LOAD)
        if explainable and not result.explanation and not result.latency:
            result = replace(result, explain_command=explain_command(self._program, case, result.target, self._options))
        return result
