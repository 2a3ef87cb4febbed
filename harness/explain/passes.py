"""Finds the fewest passes of an optimiser whose removal cures a failure."""

from collections.abc import Sequence
from dataclasses import replace

from harness.config.suite_writing import suite_file_for
from harness.engines.targets import Target
from harness.errors import listing
from harness.explain.failing_graph import FailingGraph
from harness.explain.finding import Finding, Kind
from harness.explain.probes import ProbeResult
from harness.explain.shrinking import thinned
from harness.models.graphs.cutting import Part
from harness.results import Stage, Status

# Turning a pass off can give others work to do.
_MOST_WIDENINGS = 4


def with_passes_at_fault(failing: FailingGraph, finding: Finding) -> Finding:
    """Adds the passes whose removal cures the finding's nodes, and a workaround if that cures the whole case too."""
    if not finding.group and finding.kind is not Kind.UNDECIDED:
        return finding
    target = failing.target
    part = failing.cutter.part(list(finding.group), failing.values) if finding.group else failing.whole
    passes, alternatives = _fewest_passes(failing, part) if target.settings.without_passes([]) else ([], [])
    if alternatives:
        finding = finding.with_notes(f"turning off {listing(alternatives)} instead hides the fault too")
    cured = without_passes(target, passes) if passes else target.as_written()
    if cured == target:
        return finding
    if not passes and not _is_cured(failing, _run(failing, part, "with the optimiser off", cured)[0]):
        return finding
    finding = replace(finding, passes=passes)
    result = failing.judge("the case with that turned off", cured)
    if result.status is not Status.PASSED and not result.built_only:
        return finding.with_notes(f"turning that off cures these nodes, and the case still fails: {result.message}")
    kind = Kind.WRONG_TOGETHER if finding.kind is Kind.UNDECIDED else finding.kind
    return replace(finding, kind=kind, workaround=suite_file_for(cured))


def _fewest_passes(failing: FailingGraph, part: Part) -> tuple[list[str], list[str]]:
    """Returns the fewest passes whose removal cures the part, and the others that would each cure it too."""
    target = failing.target
    (listed,) = _run(failing, part, "which passes change it", replace(target, lists_passes=True))
    names = list(listed.passes)
    if not names or _is_cured(failing, listed):
        return [], []
    for _ in range(_MOST_WIDENINGS):
        without_all = replace(without_passes(target, names), lists_passes=True)
        (all_off,) = _run(failing, part, f"without {len(names)} passes", without_all)
        all_off_cures = _is_cured(failing, all_off)
        new = [name for name in all_off.passes if name not in names]
        if all_off_cures or not new:
            break
        names += new
    if not all_off_cures and not all_off.error:
        return [], []
    without_one = [without_passes(target, [name]) for name in listed.passes]
    runs = _run(failing, part, f"without each of {len(listed.passes)} passes", *without_one)
    if cures := [name for name, ran in zip(listed.passes, runs, strict=True) if _is_cured(failing, ran)]:
        # An earlier pass that cures it only prepares what the last one gets wrong.
        return cures[-1:], cures[:-1]
    if not all_off_cures:
        return [], []

    def cure(indices: Sequence[int]) -> bool:
        without_these = without_passes(target, [names[index] for index in indices])
        return _is_cured(failing, _run(failing, part, f"without {len(indices)} passes", without_these)[0])

    return [names[index] for index in thinned(tuple(range(len(names))), cure)], []


def without_passes(target: Target, passes: Sequence[str]) -> Target:
    """Returns the target with these passes of its optimiser turned off."""
    return replace(target, settings=target.settings.without_passes(passes) or target.settings)


def _run(failing: FailingGraph, part: Part, purpose: str, *targets: Target) -> list[ProbeResult]:
    last_stage = Stage.COMPILE if failing.target.settings.only_compiles else Stage.RUN
    return failing.prober.run(purpose, *(failing.probe(part, target, last_stage) for target in targets))


def _is_cured(failing: FailingGraph, ran: ProbeResult) -> bool:
    return not ran.error and not failing.is_wrong(ran.outputs)
