"""Whether two failures are the same one. Known failures, the history and baselines all ask that."""

from collections.abc import Iterable
from dataclasses import dataclass

from harness.results import Accuracy, Failure, FailureKind, Result, Stage

# A wrong result counts as another one once its error is this many times as large.
ERROR_GROWTH = 2
SMALLEST_ERROR = 1e-6  # under this, a growing error is only rounding
_TELLING_CHARACTERS = 80


@dataclass(frozen=True)
class Symptom:
    """One way of failing. What is left empty may be anything."""

    kind: FailureKind | None = None
    tensors: tuple[str, ...] = ()
    data_sets: tuple[str, ...] = ()
    operators: tuple[str, ...] = ()
    error: str = ""  # the start of an engine's error, without the names and numbers in it

    def covers(self, failure: Failure) -> bool:
        conditions = [
            self.kind in (None, failure.kind),
            not self.tensors or failure.tensor in self.tensors,
            not self.data_sets or failure.data_set in self.data_sets,
            not self.operators or (failure.operators and set(failure.operators) <= set(self.operators)),
            failure.gist.startswith(self.error),
        ]
        return all(conditions)

    def __str__(self) -> str:
        subject = ", ".join(self.tensors or self.operators) or self.error
        place = f" in {', '.join(self.data_sets)}" if self.data_sets else ""
        return f"{self.kind or 'a failure'}{f' ({subject})' if subject else ''}{place}"


@dataclass(frozen=True)
class KnownFailure:
    """How a case is expected to fail on a target. With no symptoms, any failure at the stage is expected."""

    stage: Stage
    reason: str = ""
    symptoms: tuple[Symptom, ...] = ()

    def unexpected(self, failures: Iterable[Failure]) -> list[Failure]:
        return [failure for failure in failures if self.symptoms and not any(s.covers(failure) for s in self.symptoms)]

    def covers(self, result: Result) -> bool:
        return result.stage is self.stage and not self.unexpected(result.failures)


def symptoms_of(failures: Iterable[Failure]) -> tuple[Symptom, ...]:
    """The fewest symptoms that cover these failures, and no failure of another kind, tensor or operator."""
    # For each kind and tensor, the data sets in which it is wrong.
    wrong: dict[tuple[FailureKind, str], set[str]] = {}
    errors = set()
    for failure in failures:
        if failure.tensor is None:
            in_words = failure.kind in (FailureKind.ENGINE_ERROR, FailureKind.UNSUPPORTED) and not failure.operators
            error = failure.gist[:_TELLING_CHARACTERS].strip() if in_words else ""
            errors.add(Symptom(failure.kind, operators=failure.operators, error=error))
        else:
            wrong.setdefault((failure.kind, failure.tensor), set()).update(filter(None, [failure.data_set]))
    alike: dict[tuple[FailureKind, tuple[str, ...]], list[str]] = {}
    for (kind, tensor), data_sets in sorted(wrong.items()):
        alike.setdefault((kind, tuple(sorted(data_sets))), []).append(tensor)
    outputs = [Symptom(kind, tuple(tensors), data_sets) for (kind, data_sets), tensors in alike.items()]
    return (*sorted(errors, key=str), *outputs)


def in_words(symptoms: Iterable[Symptom]) -> str:
    return " and ".join(map(str, symptoms))


def has_grown(before: float | None, now: float | None) -> bool:
    return bool(before and now and now >= ERROR_GROWTH * before)


def has_worsened(before: Accuracy | None, now: Accuracy | None) -> bool:
    if not (before and now) or before.rule != now.rule:
        return False
    return now.error > SMALLEST_ERROR and now.error >= ERROR_GROWTH * before.error


def fails_the_same_way(old: Result, new: Result) -> bool:
    """Whether all that is wrong with `new` was wrong with `old`, and about as far."""
    if old.stage is None or not KnownFailure(old.stage, "", symptoms_of(old.failures)).covers(new):
        return False
    before = {(output.data_set, output.name): output for output in old.outputs}
    for now in new.outputs:
        if not now.passed and (then := before.get((now.data_set, now.name))):
            counts = [output.mismatch.off if output.mismatch else None for output in (then, now)]
            is_earlier = (now.step or 0) < (then.step or 0)
            if has_worsened(then.accuracy, now.accuracy) or has_grown(*counts) or is_earlier:
                return False
    return True
