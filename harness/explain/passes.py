"""Finds the fewest passes of an optimiser whose removal cures a failure."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from harness.config.suite_writing import suite_file_for
from harness.engines.targets import Target
from harness.errors import listing
from harness.explain.failing_graph import FailingGraph
from harness.explain.finding import Finding
from harness.explain.probe_worker import Answer
from harness.explain.shrinking import thinned
from harness.models.graphs.cutting import Part
from harness.results import Stage, Status

# Turning a pass off can give others work to do.
_MOST_WIDENINGS = 4


def name_the_passes(failing: FailingGraph, finding: Finding, part: Part) -> None:
    """The search runs on `part`, which shows the fault. Its answer is then tried on the whole case."""
    target = failing.job.target

    def is_cured(answer: Answer) -> bool:
        return not answer.error and not failing.is_wrong(answer)

    search = _Search(failing, part, is_cured)
    names = search.fewest(finding.notes) if target.settings.without_passes([]) else []
    cured = _without(target, names) if names else target.as_written()
    if cured == target or not (names or is_cured(search.ask("with the optimiser off", cured)[0])):
        return
    finding.passes = names
    (result,) = failing.prober.judge("the case with that turned off", replace(failing.job, target=cured))
    if result.status is Status.PASSED or result.built_only:
        finding.workaround = suite_file_for(cured)
    else:
        finding.notes.append(f"turning that off cures these nodes, and the case still fails: {result.message}")


def _without(target: Target, names: Sequence[str]) -> Target:
    return replace(target, settings=target.settings.without_passes(names) or target.settings)


class _Search:
    """Runs one part under many settings."""

    def __init__(self, failing: FailingGraph, part: Part, is_cured: Callable[[Answer], bool]) -> None:
        self._failing, self._part, self._is_cured = failing, part, is_cured
        self._stage = Stage.COMPILE if failing.job.target.settings.only_builds else Stage.RUN

    def ask(self, purpose: str, *targets: Target) -> list[Answer]:
        return self._failing.prober.ask(purpose, *(self._failing.question(self._part, t, self._stage) for t in targets))

    def fewest(self, notes: list[str]) -> list[str]:
        target = self._failing.job.target
        (listed,) = self.ask("which passes change it", replace(target, lists_passes=True))
        names = list(listed.passes)
        if not names or self._is_cured(listed):
            return []
        for _ in range(_MOST_WIDENINGS):
            (all_off,) = self.ask(f"without {len(names)} passes", replace(_without(target, names), lists_passes=True))
            if self._is_cured(all_off) or not (new := [name for name in all_off.passes if name not in names]):
                break
            names += new
        if not self._is_cured(all_off) and not all_off.error:
            return []
        answers = self.ask(
            f"without each of {len(listed.passes)} passes", *(_without(target, [n]) for n in listed.passes)
        )
        if cures := [name for name, answer in zip(listed.passes, answers, strict=True) if self._is_cured(answer)]:
            # An earlier pass that cures it only prepares what the last one gets wrong.
            if cures[:-1]:
                notes.append(f"turning off {listing(cures[:-1])} instead hides the fault too")
            return cures[-1:]
        if not self._is_cured(all_off):
            return []

        def holds(numbers: Sequence[int]) -> bool:
            return self._is_cured(
                self.ask(f"without {len(numbers)} passes", _without(target, [names[n] for n in numbers]))[0]
            )

        return [names[number] for number in thinned(tuple(range(len(names))), holds)]
