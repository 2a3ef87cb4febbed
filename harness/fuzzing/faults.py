"""What a trial did on the target, and whether two failures are one fault."""

import re
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self

from harness.comparison.symptoms import error_prefix
from harness.fuzzing.facts import SHAPE_OR_OPSET, Fact
from harness.results import Failure, FailureKind


class Outcome(StrEnum):
    """What became of a trial. The last four are failures, and the kinds of a finding."""

    PASSED = "passed"
    BUILT = "built, not run"
    UNSUPPORTED = "unsupported"
    ON_THE_BASELINE_TOO = "fails on the baseline too"
    ROUNDING = "differs only by rounding"
    WRONG = "wrong result"
    ERROR = "error"
    CRASH = "crash"
    TIMEOUT = "timeout"

    @property
    def is_success(self) -> bool:
        return self in (Outcome.PASSED, Outcome.BUILT)

    @property
    def is_failure(self) -> bool:
        return self in (Outcome.WRONG, Outcome.ERROR, Outcome.CRASH, Outcome.TIMEOUT)


@dataclass(frozen=True)
class Verdict:
    """An outcome, with what tells one failure from another. Trials that fail alike have equal verdicts."""

    outcome: Outcome
    error: str = ""  # its first words, without names, numbers and dtypes
    wrong: str = ""  # of a wrong result: its values, its shape or its dtype

    @classmethod
    def of(cls, failure: Failure) -> Self:
        """Makes the verdict for a failure."""
        if failure.tensor:
            return cls(Outcome.WRONG, wrong=_WHAT_IS_WRONG.get(failure.kind, "values"))
        if failure.kind in _WITHOUT_WORDS:
            return cls(_WITHOUT_WORDS[failure.kind])
        return cls(Outcome.ERROR, error_prefix(replace(failure, detail=_DTYPE_OR_SUFFIX.sub("…", failure.detail))))


_WHAT_IS_WRONG = {FailureKind.WRONG_SHAPE: "shape", FailureKind.WRONG_DTYPE: "dtype"}
_WITHOUT_WORDS = {FailureKind.CRASH: Outcome.CRASH, FailureKind.TIMEOUT: Outcome.TIMEOUT}
_DTYPE_OR_SUFFIX = re.compile(r"(u?int|float)\d+|bool|(?<=[a-z])\d+")  # as in the variable lv3


@dataclass(frozen=True)
class EngineFault:
    """What identifies a fault: its operators, how they fail, and the unusual facts without which they do not."""

    operators: tuple[str, ...]
    verdict: Verdict
    needs: frozenset[Fact]

    @property
    def is_special(self) -> bool:
        """Whether it needs NaN, an infinity or an empty tensor."""
        return any(fact.is_special for fact in self.needs)

    def explains(self, facts: frozenset[Fact], verdict: Verdict) -> bool:
        """Says whether a failure of a trial with these facts can be put down to this fault, without shrinking it."""
        if verdict.outcome is not self.verdict.outcome or not facts.issuperset(map(Fact.of_having, self.operators)):
            return False
        if verdict.error:
            return verdict == self.verdict
        # Most trials have any given kind of shape, such as a rank over 2, so that alone would hide other faults.
        return any(fact.aspect != SHAPE_OR_OPSET for fact in self.needs) and self.needs <= facts

    def is_same_as(self, other: "EngineFault") -> bool:
        """Says whether another shrunk failure is this fault again.

        One that needs all this fault does and more is the same. One that needs less is a wider fault, and so a new one.
        """
        if self.verdict.outcome is not other.verdict.outcome:
            return False
        has_same_error = bool(self.verdict.error) and self.verdict == other.verdict
        if set(self.operators) != set(other.operators):
            # A result that no other node can take gives one error with each of them.
            return has_same_error and min(len(self.operators), len(other.operators)) > 1
        if self.needs == other.needs:
            return bool(self.needs) or self.verdict == other.verdict
        if self.verdict.error or other.needs < self.needs:
            return has_same_error
        if self.needs and self.needs < other.needs:
            return True
        # Two shared needs or one shared mode are enough, as the rest often depends on the data that it was found with.
        shared = self.needs & other.needs
        return len(shared) > 1 or any(fact.is_choice for fact in shared)
