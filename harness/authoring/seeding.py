"""Looks for seeded inputs, and for tensors to check, with which a new case is able to fail."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from harness.authoring.case_files import OutputBound, Steps
from harness.authoring.running import OtherModel, Runner
from harness.authoring.values import POSITIVE, SPREADS, Spread
from harness.authoring.weakness import before_a_final_softmax, count_weak, is_blank, is_saturated, weakness
from harness.cases.inputs import Feed
from harness.comparison.compare import Expected, compare
from harness.comparison.cosine import Cosine
from harness.comparison.criteria import Criteria
from harness.comparison.tolerance import Tolerance
from harness.errors import BadInput, HarnessError, listing
from harness.models.model import Model
from harness.tensors.precision import tolerance_for
from harness.tensors.signature import Array, is_integer

SECOND_SET = "other_range"
_WIDEST_MARGIN = 0.1  # for "barely moved", where ten times a tolerance would take in everything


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
        sizes = [array.size for name, array in feed.given_at(0).items() if name not in feed.state.values()]
        return (
            min(sizes, default=0) > 0
            and any(step.size for steps in outputs for step in steps)
            and all(map(is_blank, outputs))
        )


@dataclass(frozen=True)
class Seeder:
    """Tries inputs on `source`, which gives the expected tensors. What it changes is added to `notes`."""

    model: Model
    source: Runner | OtherModel
    feed_for: Callable[[Spread, bool], Feed]  # with True, it draws other values of the same spread
    bound_of: Callable[[str, Array], OutputBound]  # what an output with these values is to be held to
    notes: list[str]

    def first_trial(self, feed: Feed, outputs: list[str]) -> Trial:
        """A negative integer may still become a count or a zero divisor, so a model that fails gets positive ones."""
        try:
            return Trial(SPREADS[0], feed, self.source.run(feed, outputs))
        except HarnessError:
            if any(is_integer(array.dtype) and (array < 0).any() for array in feed.given_at(0).values()):
                with suppress(HarnessError):
                    return self._trial(POSITIVE, outputs)
            raise

    def improved(self, first: Trial, has_given_inputs: bool, may_add: bool) -> tuple[Trial, Trial | None]:
        """Gives the trial for the case, and perhaps one for a second data set. Raises CannotFail.

        Other inputs replace the usual ones only where those leave every output weak. Else they are added, since very
        large or very small inputs can hide a fault in an output that was fine.
        """
        weak, trial, second = first.weak_outputs, first, None
        cause = f"the usual seeded inputs left {listing(weak)} blank or saturated"
        if len(weak) == len(first.expected):
            if (trial := self._best(first, SPREADS)) is not first:
                self.notes.append(f"{cause}, so these are {trial.spread}")
        elif weak and may_add and (best := self._best(first, self._mild_spreads(first))) is not first:
            second = best
            self.notes.append(f"{cause}, so the data set {SECOND_SET} has some that are {second.spread}")
        if may_add and (logits := self._logits(first)):
            names = [*first.expected, *logits]
            trial, second = self._trial(trial.spread, names), second and self._trial(second.spread, names)
        # Where the inputs that the user gave leave nothing to vary, blank outputs are the user's own choice.
        if trial.gives_only_blanks and not (has_given_inputs and _is_same(self.feed_for(POSITIVE, False), first.feed)):
            cause = f"{self.source.model.files.path} gives only zeros or NaN on every kind of seeded input"
            remedy = "give real data for its inputs with --input, or a tensor inside it with --output"
            raise CannotFail(f"{cause}, so the case would check nothing; {remedy}")
        return trial, second

    def warnings(self, trial: Trial, second: Trial | None) -> list[str]:
        """Names each output that checks little, or that no engine can be expected to match."""
        warnings = {name: weakness(name, steps) for name, steps in trial.expected.items()}
        for name in self._barely_moved(trial):
            warnings[name] = warnings[name] or f"{name} is barely moved by another input, so it checks little"
        if second:
            warnings |= dict.fromkeys(set(trial.weak_outputs) - set(second.weak_outputs))
        for name, steps in self.source.run(trial.feed, list(trial.expected)).items():
            if not _meet(steps, trial.expected[name], Criteria(Tolerance(tolerance_for(steps[0].dtype) or 0))):
                warnings[name] = (
                    f"{name} differs between two runs of the reference on the same inputs, so no target can be "
                    "expected to match it; seed or switch off what is random in the model"
                )
        return list(filter(None, warnings.values()))

    def _trial(self, spread: Spread, outputs: list[str]) -> Trial:
        return Trial(spread, feed := self.feed_for(spread, False), self.source.run(feed, outputs))

    def _best(self, first: Trial, spreads: Sequence[Spread]) -> Trial:
        """Tries the spreads for the fewest blank, and then saturated, outputs. The first of equals wins."""
        best = first
        for spread in spreads:
            if not best.weak_outputs:
                break
            with suppress(HarnessError):  # the model may refuse such values
                if not _is_same(feed := self.feed_for(spread, False), first.feed):
                    trial = Trial(spread, feed, self.source.run(feed, list(first.expected)))
                    best = min(best, trial, key=lambda each: count_weak(each.expected))
        return best

    def _mild_spreads(self, trial: Trial) -> list[Spread]:
        """Those on which the good outputs stay sound. A float16 or quantized model has no room for larger inputs."""
        largest = 1 if any(self.model.precision_of(name).is_reduced for name in trial.expected) else 10
        return [spread for spread in SPREADS if 0.01 <= spread.scale <= largest]

    def _logits(self, trial: Trial) -> list[str]:
        """The tensors that go into a final softmax which hides most of what they hold."""
        found: list[str] = []
        for output in dict.fromkeys([*trial.weak_outputs, *self._barely_moved(trial)]):
            name = before_a_final_softmax(self.model, trial.feed.given_at(0), output)
            if not name or name in (*trial.expected, *found):
                continue
            hides = f"{output} hides much of {name}, before its softmax"
            if isinstance(other := self.source, OtherModel):
                inputs = other.feed_from(trial.feed).given_at(0)
                if name != before_a_final_softmax(other.model, inputs, other.name_of(output)):
                    self.notes.append(f"{hides}; that cannot be checked, as the other model has no logits of this name")
                    continue
            found.append(name)
            self.notes.append(f"{hides}, so that is checked too")
        return found

    def _barely_moved(self, trial: Trial) -> list[str]:
        """Names the outputs that other inputs leave within their cosine, or within ten times their tolerance."""
        try:
            others = self.source.run(self.feed_for(trial.spread, True), list(trial.expected))
        except Exception:  # made-up values may not suit a model whose own inputs were given
            return []

        def criteria(bound: OutputBound) -> Criteria:
            if "cosine" in bound and "tolerance" not in bound:
                return Criteria(None, (Cosine(bound["cosine"]),))
            tolerance = bound.get("tolerance", 0)
            return Criteria(Tolerance(max(tolerance, min(10 * tolerance, _WIDEST_MARGIN))))

        return [
            n for n, steps in others.items() if _meet(steps, trial.expected[n], criteria(self.bound_of(n, steps[0])))
        ]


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


def _meet(steps: Steps, expected: Steps, criteria: Criteria) -> bool:
    try:
        return all(compare("", got, Expected(want), criteria).passed for got, want in zip(steps, expected, strict=True))
    except BadInput:  # a cosine has nothing to go by
        return False
