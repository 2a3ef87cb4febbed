"""Looks for seeded inputs, and for tensors to check, with which a new case is able to fail."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from harness.authoring.case_files import Steps
from harness.authoring.running import OtherModel, Runner
from harness.authoring.values import SPREADS, Spread
from harness.authoring.weakness import before_a_final_softmax, count_weak, is_blank, is_saturated, weakness
from harness.cases.inputs import Feed
from harness.comparison.compare import Expected, compare
from harness.comparison.criteria import Criteria
from harness.comparison.tolerance import Tolerance
from harness.errors import HarnessError, listing
from harness.models.model import Model
from harness.tensors.precision import tolerance_for


class CannotFail(HarnessError):
    """No seeded inputs give an output that is worth checking."""


@dataclass(frozen=True)
class Trial:
    """Inputs, and the expected tensors that they give."""

    spread: Spread
    feed: Feed
    expected: dict[str, Steps]

    @property
    def weak_outputs(self) -> list[str]:
        return [name for name, steps in self.expected.items() if is_blank(steps) or is_saturated(steps)]

    @property
    def gives_only_blanks(self) -> bool:
        """Whether inputs that have values give nothing but zeros, NaN and infinities."""
        outputs, feed = self.expected.values(), self.feed
        is_fed = all(array.size for name, array in feed.given_at(0).items() if name not in feed.state.values())
        return is_fed and any(step.size for steps in outputs for step in steps) and all(map(is_blank, outputs))


class Seeder:
    """Tries inputs on `source`, which gives the expected tensors. What it changes is added to `notes`."""

    def __init__(
        self, model: Model, source: Runner | OtherModel, feed_for: Callable[[Spread, bool], Feed], notes: list[str]
    ) -> None:
        """`feed_for` draws the inputs for a spread; with True, other values of the same spread."""
        self._model, self._source, self._feed_for, self._notes = model, source, feed_for, notes

    def first_trial(self, feed: Feed, outputs: list[str]) -> Trial:
        return Trial(SPREADS[0], feed, self._source.run(feed, outputs))

    def improved(self, first: Trial, may_add_outputs: bool) -> Trial:
        """Gives the trial with the fewest blank or saturated outputs. Raises CannotFail."""
        trial, others_were_tried = self._best(first)
        if trial is not first:
            cause = f"the usual seeded inputs left {listing(first.weak_outputs)} blank or saturated"
            self._notes.append(f"{cause}, so they were drawn {trial.spread}")
        if may_add_outputs and (logits := self._logits(first)):
            trial = replace(trial, expected=self._source.run(trial.feed, [*trial.expected, *logits]))
        if others_were_tried and trial.gives_only_blanks:
            cause = f"{self._source.model.files.path} gives only zeros or NaN on every kind of seeded input"
            remedy = "give real data with --input, or a tensor inside the model with --output"
            raise CannotFail(f"{cause}, so the case would check nothing; {remedy}")
        return trial

    def warnings(self, trial: Trial) -> list[str]:
        """Names each output that checks little, or that no engine can be expected to match."""
        warnings = {name: weakness(name, steps) for name, steps in trial.expected.items()}
        for name, steps in self._source.run(trial.feed, list(trial.expected)).items():
            if not warnings[name] and not _close(steps, trial.expected[name], tolerances=1):
                warnings[name] = (
                    f"{name} differs between two runs of the reference on the same inputs, so no target can be "
                    "expected to match it; seed or switch off what is random in the model"
                )
        for name in self._barely_moved(trial):
            warnings[name] = warnings[name] or f"{name} is barely moved by another input, so it checks little"
        return list(filter(None, warnings.values()))

    def _best(self, first: Trial) -> tuple[Trial, bool]:
        """Tries the other spreads in turn, and keeps the first of equals. Also says whether any changed the inputs."""
        best, fewest, others_were_tried = first, count_weak(first.expected), False
        for spread in SPREADS[1:]:
            if not any(fewest):
                break
            with suppress(HarnessError):  # the model may refuse such values
                if _is_same(feed := self._feed_for(spread, False), first.feed):
                    continue
                others_were_tried = True
                if (weak := count_weak(expected := self._source.run(feed, list(first.expected)))) < fewest:
                    best, fewest = Trial(spread, feed, expected), weak
        return best, others_were_tried

    def _logits(self, trial: Trial) -> list[str]:
        """The tensors that go into a final softmax which hides most of what they hold."""
        found: list[str] = []
        for output in dict.fromkeys([*trial.weak_outputs, *self._barely_moved(trial)]):
            name = before_a_final_softmax(self._model, trial.feed.given_at(0), output)
            if name and name not in (*trial.expected, *found) and name in self._source.model.signature.intermediates:
                found.append(name)
                self._notes.append(f"{output} hides much of {name}, before its softmax, so that is checked too")
        return found

    def _barely_moved(self, trial: Trial) -> list[str]:
        try:
            others = self._source.run(self._feed_for(trial.spread, True), list(trial.expected))
        except Exception:  # made-up values may not suit a model whose own inputs were given
            return []
        return [name for name, steps in others.items() if _close(steps, trial.expected[name], tolerances=10)]


def seeded_beside_given(feed: Feed, given: list[str]) -> list[str]:
    """Gives a note that names the inputs which were made up, where the user gave others."""
    first = feed.given_at(0)

    def described(name: str) -> str:
        constants = ((0, "zeros"), (1, "ones"))
        return next((f"{name} (all {word})" for value, word in constants if (first[name] == value).all()), name)

    seeded = [described(name) for name in feed.order if name not in given and name not in feed.state.values()]
    return [f"{listing(seeded, 24)} had no --input, and got seeded values"] if given and seeded else []


def _is_same(feed: Feed, other: Feed) -> bool:
    ours, theirs = feed.given_at(0), other.given_at(0)
    return all(ours[name].tobytes() == theirs[name].tobytes() for name in ours)


def _close(steps: Steps, expected: Steps, tolerances: int) -> bool:
    rule = Criteria(Tolerance(tolerances * (tolerance_for(steps[0].dtype) or 0)))
    return all(compare("", got, Expected(want), rule).passed for got, want in zip(steps, expected, strict=True))
