"""Looks for seeded inputs, and for tensors to check, with which a new case is able to fail."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from harness.authoring.case_files import OutputBound, Steps
from harness.authoring.drafting import DraftError
from harness.authoring.running import OtherModel, Runner
from harness.authoring.values import POSITIVE, SPREADS, Spread
from harness.authoring.weakness import before_a_final_softmax, is_blank, is_saturated, weakness
from harness.cases.inputs import Feed
from harness.comparison.compare import Expected, compare
from harness.comparison.rules import Cosine
from harness.comparison.tolerance import Criteria, Tolerance
from harness.errors import BadInput, HarnessError, listing
from harness.jobs.reference import feed_for
from harness.models.model import Model
from harness.tensors.containers import tensors_in
from harness.tensors.precision import tolerance_for
from harness.tensors.signature import Array, is_integer

SECOND_SET = "other_range"
_WIDEST_MARGIN = 0.1  # for "barely moved", where ten times a tolerance would take in everything


@dataclass(frozen=True)
class InputTrial:
    """Inputs, and the expected tensors that they give."""

    spread: Spread
    feed: Feed
    expected: dict[str, Steps]

    @property
    def weak_outputs(self) -> list[str]:
        return [name for name, steps in self.expected.items() if is_blank(steps) or is_saturated(steps)]

    @property
    def weak_counts(self) -> tuple[int, int]:
        """How many outputs are blank, and how many saturated."""
        return sum(map(is_blank, self.expected.values())), sum(map(is_saturated, self.expected.values()))

    @property
    def gives_only_blanks(self) -> bool:
        """Whether inputs that have values give nothing but zeros, NaN and infinities."""
        outputs, feed = self.expected.values(), self.feed
        sizes = [array.size for name, array in feed.given_at(0).items() if name not in feed.state.values()]
        has_values = min(sizes, default=0) > 0 and any(each.size for steps in outputs for each in tensors_in(*steps))
        return has_values and all(map(is_blank, outputs))


@dataclass(frozen=True)
class Seeder:
    """Tries inputs on `source`, which gives the expected tensors. What it changes is added to `notes`."""

    model: Model
    source: Runner | OtherModel
    make_feed: Callable[[Spread, bool], Feed]  # with True, it draws other values of the same spread
    bound_of: Callable[[str, Array], OutputBound]  # what an output with these values is to be held to
    notes: list[str]

    def first_trial(self, feed: Feed, outputs: list[str]) -> InputTrial:
        """Runs the usual inputs or, if that fails, positive ones, as a negative integer may become a count."""
        try:
            return InputTrial(SPREADS[0], feed, self.source.run(feed, outputs))
        except HarnessError:
            if any(is_integer(array.dtype) and (array < 0).any() for array in feed.given_at(0).values()):
                with suppress(HarnessError):
                    return self._trial(POSITIVE, outputs)
            raise

    def improved(
        self, first: InputTrial, has_given_inputs: bool, may_extend_the_case: bool
    ) -> tuple[InputTrial, InputTrial | None]:
        """Returns the trial for the case, and perhaps one for a second data set. Raises DraftError.

        Other inputs replace the usual ones only where those leave every output weak. Else they are added, since very
        large or very small inputs can hide a fault in an output that was fine.
        """
        weak, trial, second = first.weak_outputs, first, None
        cause = f"the usual seeded inputs left {listing(weak)} blank or saturated"
        if len(weak) == len(first.expected):
            if (trial := self._best(first, SPREADS)) is not first:
                self.notes.append(f"{cause}, so these are {trial.spread}")
        elif weak and may_extend_the_case and (best := self._best(first, self._mild_spreads(first))) is not first:
            second = best
            self.notes.append(f"{cause}, so the data set {SECOND_SET} has some that are {second.spread}")
        if may_extend_the_case and (logits := self._logits(first)):
            names = [*first.expected, *logits]
            trial = self._trial(trial.spread, names)
            second = self._trial(second.spread, names) if second else None
        # Where the inputs that the user gave leave nothing to vary, blank outputs are the user's own choice.
        if trial.gives_only_blanks and not (has_given_inputs and _is_same(self.make_feed(POSITIVE, False), first.feed)):
            cause = f"{self.source.model.files.path} gives only zeros or NaN on every kind of seeded input"
            remedy = "give real data for its inputs with --input, or a tensor inside it with --output"
            raise DraftError(f"{cause}, so the case would check nothing; {remedy}")
        return trial, second

    def warnings(self, trial: InputTrial, second: InputTrial | None) -> list[str]:
        """Names each output that checks little, or that no engine can be expected to match."""
        warnings = {name: weakness(name, steps) for name, steps in trial.expected.items()}
        for name in self._barely_moved(trial):
            warnings[name] = warnings[name] or f"{name} is barely moved by another input, so it checks little"
        if second:
            warnings |= dict.fromkeys(set(trial.weak_outputs) - set(second.weak_outputs))
        for name, steps in self.source.run(trial.feed, list(trial.expected)).items():
            if not _passes(steps, trial.expected[name], Criteria(Tolerance(tolerance_for(steps[0].dtype) or 0))):
                warnings[name] = (
                    f"{name} differs between two runs of the reference on the same inputs, so no target can be "
                    "expected to match it; seed or switch off what is random in the model"
                )
        return list(filter(None, warnings.values()))

    def _trial(self, spread: Spread, outputs: list[str]) -> InputTrial:
        feed = self.make_feed(spread, False)
        return InputTrial(spread, feed, self.source.run(feed, outputs))

    def _best(self, first: InputTrial, spreads: Sequence[Spread]) -> InputTrial:
        """Tries the spreads for the fewest blank, and then saturated, outputs. The first of equals wins."""
        best = first
        for spread in spreads:
            if not best.weak_outputs:
                break
            with suppress(HarnessError):  # the model may refuse such values
                if not _is_same(feed := self.make_feed(spread, False), first.feed):
                    trial = InputTrial(spread, feed, self.source.run(feed, list(first.expected)))
                    best = min(best, trial, key=lambda each: each.weak_counts)
        return best

    def _mild_spreads(self, trial: InputTrial) -> list[Spread]:
        """Returns the spreads that keep good outputs sound. Reduced precision has no room for larger inputs."""
        largest = 1 if any(self.model.precision_of(name).is_reduced for name in trial.expected) else 10
        return [spread for spread in SPREADS if 0.01 <= spread.scale <= largest]

    def _logits(self, trial: InputTrial) -> list[str]:
        """Names the tensors that go into a final softmax which hides most of what they hold."""
        found: list[str] = []
        for output in dict.fromkeys([*trial.weak_outputs, *self._barely_moved(trial)]):
            name = before_a_final_softmax(self.model, trial.feed.given_at(0), output)
            if not name or name in (*trial.expected, *found):
                continue
            hides = f"{output} hides much of {name}, before its softmax"
            if isinstance(other := self.source, OtherModel):
                inputs = feed_for(other.model, trial.feed).given_at(0)
                if name != before_a_final_softmax(other.model, inputs, other.name_of(output)):
                    self.notes.append(f"{hides}; that cannot be checked, as the other model has no logits of this name")
                    continue
            found.append(name)
            self.notes.append(f"{hides}, so that is checked too")
        return found

    def _barely_moved(self, trial: InputTrial) -> list[str]:
        """Names the outputs that other inputs leave within their cosine, or within ten times their tolerance."""
        if not (trial.feed.initial or trial.feed.stepped):
            return []
        try:
            others = self.source.run(self.make_feed(trial.spread, True), list(trial.expected))
        except Exception:  # made-up values may not suit a model whose own inputs were given
            return []
        names = []
        for name, steps in others.items():
            bound = self.bound_of(name, steps[0])
            if "cosine" in bound and "tolerance" not in bound:
                criteria = Criteria(None, (Cosine(bound["cosine"]),))
            else:
                tolerance = bound.get("tolerance", 0)
                criteria = Criteria(Tolerance(max(tolerance, min(10 * tolerance, _WIDEST_MARGIN))))
            if _passes(steps, trial.expected[name], criteria):
                names.append(name)
        return names


def _is_same(feed: Feed, other: Feed) -> bool:
    ours, theirs = feed.given_at(0), other.given_at(0)
    return all(ours[name].tobytes() == theirs[name].tobytes() for name in ours)


def _passes(steps: Steps, expected: Steps, criteria: Criteria) -> bool:
    try:
        return all(compare("", got, Expected(want), criteria).passed for got, want in zip(steps, expected, strict=True))
    except BadInput:  # a cosine has nothing to go by
        return False
