"""Looks for seeded inputs on which a model's outputs are worth checking."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

from harness.authoring.case_files import Steps
from harness.authoring.values import SPREADS, Spread
from harness.authoring.weakness import count_weak, is_blank, is_saturated
from harness.cases.inputs import Feed
from harness.errors import HarnessError, listing


@dataclass(frozen=True)
class Trial:
    """Inputs, and the expected tensors that they give."""

    spread: Spread
    feed: Feed
    expected: dict[str, Steps]
    others_were_tried: bool = False

    @property
    def weak_outputs(self) -> list[str]:
        return [name for name, steps in self.expected.items() if is_blank(steps) or is_saturated(steps)]

    @property
    def cannot_fail(self) -> bool:
        """Whether every output is blank, though the inputs have values and others were tried."""
        outputs, feed = self.expected.values(), self.feed
        has_values = any(step.size for steps in outputs for step in steps)
        is_fed = all(array.size for name, array in feed.given_at(0).items() if name not in feed.state.values())
        return self.others_were_tried and is_fed and has_values and all(map(is_blank, outputs))


def best_trial(first: Trial, feed_for: Callable[[Spread], Feed], run: Callable[[Feed], dict[str, Steps]]) -> Trial:
    """Tries the other spreads in turn, until no output is blank or saturated. Of equals, the first is kept."""
    best, fewest, tried = first, count_weak(first.expected), False
    for spread in SPREADS[1:]:
        if not any(fewest):
            break
        with suppress(HarnessError):  # the model may refuse such values
            if _is_same(feed := feed_for(spread), first.feed):
                continue
            tried = True
            if (weak := count_weak(expected := run(feed))) < fewest:
                best, fewest = Trial(spread, feed, expected), weak
    return replace(best, others_were_tried=tried)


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
