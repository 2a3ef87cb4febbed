"""Turns the measurements of a run into its results."""

import copy
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.cases.case import Case
from harness.comparison.latency import is_slower_than_its_baseline
from harness.comparison.rules import RULES
from harness.config.options import Options
from harness.errors import listing
from harness.jobs.measurement import Measurement
from harness.results import UNFINISHED, Key, Report, Result, Stage, Status
from harness.suite.baseline import compare_with_baseline
from harness.suite.commands import explain_command, rerun_command
from harness.suite.known_failures import KnownFailures
from harness.suite.verdict import decide
from harness.tensors.precision import FLOAT32_TOLERANCE


@dataclass
class RunState:
    """All that a run has to go by. It is complete enough for a report at any moment, so that Ctrl-C loses nothing."""

    cases: Mapping[str, Case]
    known: KnownFailures
    measurements: dict[Key, Measurement]  # in the report's order; a job that has not ended is `unfinished`
    baselines: dict[str, Measurement] = field(default_factory=dict)  # by case
    explained: dict[Key, Result] = field(default_factory=dict)

    def verdict(self, measured: Measurement) -> Result:
        """Looks up the known failure and the baseline of a measurement, and decides."""
        own = self.cases[measured.case].settings_for(measured.target).known_failure
        return decide(measured, own or self.known.find(measured.key), self.baselines.get(measured.case))

    def for_the_known_failures_file(self) -> list[Result]:
        """Returns the results before any excuse, without the cases that declare their own known failure."""
        return [
            decide(measured)
            for measured in self.measurements.values()
            if not self.cases[measured.case].settings_for(measured.target).known_failure
        ]


def unfinished(key: Key) -> Measurement:
    """Makes the measurement that stands for a job until it has ended."""
    return Measurement.not_run(key, UNFINISHED)


def conclude(report: Report, state: RunState, roots: Sequence[Path], options: Options, command_prefix: str) -> Report:
    """Gives a copy of the report with the results, what to do about each, and the changes against the baseline."""
    report = copy.deepcopy(report)
    for measured in _with_stale_hints(state.measurements.values()):
        result = _with_explanation(state.verdict(measured), state.explained.get(measured.key))
        result.failures = [replace(each, samples=()) if each.samples else each for each in result.failures]
        report.results.append(_with_commands(result, state.cases[result.case], roots, options, command_prefix))
    if options.baseline:
        pairs = [(m, state.baselines[m.case]) for m in state.measurements.values() if m.case in state.baselines]
        compare_with_baseline(report, options.baseline, pairs, options.max_slowdown)
    report.note_engine_versions()
    report.warnings += report.loose_default_warnings()
    report.require_that_something_ran()
    return report


def _with_explanation(result: Result, explained: Result | None) -> Result:
    names = ("culprit", "explanation", "passes", "error_curve", "warnings") if explained else ()
    return replace(result, **{name: getattr(explained, name) for name in names})


def _with_commands(result: Result, case: Case, roots: Sequence[Path], options: Options, command_prefix: str) -> Result:
    if result.status is not Status.PASSED:
        result = replace(result, rerun=rerun_command(command_prefix, roots, result, options))
    costs_too_much = is_slower_than_its_baseline(result) or bool(result.memory and result.memory.growth)
    has_a_fault = costs_too_much or result.stage not in (None, Stage.LOAD)
    if has_a_fault and case.model and case.model.format.is_explainable and not result.explanation:
        command = explain_command(command_prefix, case, result.target, options, costs_too_much)
        result = replace(result, explain_command=command)
    return result


def _with_stale_hints(measurements: Collection[Measurement]) -> list[Measurement]:
    """Adds a hint to the message of each case on which all the targets give the same wrong output."""
    compared: defaultdict[str, list[Measurement]] = defaultdict(list)
    for measured in sorted(measurements, key=lambda each: each.target):
        if measured.stage is Stage.COMPARE or (measured.outputs and not measured.failures):
            compared[measured.case].append(measured)
    hints = {case: hint for case, of_case in compared.items() if len(of_case) > 1 and (hint := _stale_hint(of_case))}
    return [
        replace(m, message=f"{m.message}; {hints[m.case]}") if m.case in hints and m.stage is Stage.COMPARE else m
        for m in measurements
    ]


def _stale_hint(compared: list[Measurement]) -> str | None:
    first, *others = compared
    stale = []
    for output in first.outputs:
        key = output.data_set, output.name
        sketch = first.sketches.get(key)
        # Under a rule alone, `tolerance` holds that rule's bound, such as a cosine of 0.99.
        tolerance = FLOAT32_TOLERANCE if output.rule in {rule.key for rule in RULES} else output.tolerance
        if sketch and all(key in o.sketches and sketch.agrees_with(o.sketches[key], tolerance) for o in others):
            stale.append(output.name)
    if not stale:
        return None
    targets = listing(measured.target for measured in compared)
    agree = f"{targets} agree with each other on {listing(dict.fromkeys(stale))}"
    hint = f"{agree}, so an input may be wrong, or the expected tensor may be stale"
    one_engine = len({measured.engine for measured in compared}) == 1
    return f"{hint}, or their common engine wrong" if one_engine else hint
