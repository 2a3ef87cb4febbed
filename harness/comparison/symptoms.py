"""Whether two failures are the same one. Known failures, baselines, the history, bisect and explain ask here."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from harness.errors import listing
from harness.results import Accuracy, Failure, FailureKind, Stage
from harness.support.sorting import natural_order

# A failure counts as another one once its error, or its count of wrong elements, is this many times as large.
GROWTH = 2
SMALLEST_ERROR = 1e-6  # under this, the growing error of a case that passes is only rounding
SMALLEST_COUNT = 2  # so that one wrong element can become two or three
TOP_LEVEL = "."  # the name of the data set that lies in the case's own folder
WRONG_VALUES = (FailureKind.MISMATCH, FailureKind.NOT_FINITE)
_WRONG_OUTPUT = (*WRONG_VALUES, FailureKind.WRONG_SHAPE, FailureKind.WRONG_DTYPE, FailureKind.LOST_ACCURACY)
_NO_SIGNAL = "no signal"  # for a process that exited by itself
_ERROR_PREFIX_LENGTH = 80


@dataclass(frozen=True)
class Symptom:
    """One way of failing. What is left empty may be anything."""

    kind: FailureKind | None = None
    tensors: tuple[str, ...] = ()
    data_sets: tuple[str, ...] = ()
    operators: tuple[str, ...] = ()  # those that the engine lacks
    operator: str = ""  # the one at which the engine fails
    error: str = ""  # the start of an engine's error, without the names and numbers in it
    signal: str = ""
    got: str = ""  # a wrong shape or dtype
    step: int = 0  # the first one that goes wrong
    elements: int | None = None
    off_by: Mapping[str, float] = field(default_factory=dict, hash=False)
    varies: bool = False  # its wrong values differ from run to run, as with uninitialised memory
    samples: tuple[str, ...] = ()  # those that may fail so

    @classmethod
    def of(cls, failure: Failure) -> "Symptom":
        """Returns the narrowest symptom that covers this failure."""
        if failure.operators:  # an operator is missing for every data set
            return cls(failure.kind, operators=failure.operators, samples=failure.failing_samples)
        return cls(
            failure.kind,
            tensors=(failure.tensor,) if failure.tensor else (),
            data_sets=(failure.data_set or TOP_LEVEL,),
            operator=failure.operator or "",
            error=error_prefix(failure),
            signal=_signal_of(failure),
            got=failure.got,
            step=failure.step or 0,
            elements=failure.elements,
            off_by={rule: float(f"{size:.3g}") for rule, size in failure.off_by.items()},
            samples=failure.failing_samples,
        )

    @property
    def is_of_an_output(self) -> bool:
        return self.kind in _WRONG_OUTPUT

    def matches(self, failure: Failure) -> bool:
        """Returns whether the failure is of this kind and in this place, whatever its size."""
        conditions = [
            self.kind in (None, failure.kind) or (self.kind in WRONG_VALUES and self.allows_any_values_in(failure)),
            not self.tensors or failure.tensor in self.tensors,
            not self.data_sets or (failure.data_set or TOP_LEVEL) in self.data_sets,
            not self.operators or (failure.operators and set(failure.operators) <= set(self.operators)),
            not self.operator or failure.operator in (None, self.operator),
            not self.samples or failure.failing_samples,
            failure.gist.startswith(self.error),
            self.signal in ("", _signal_of(failure)),
            self.got in ("", failure.got),
        ]
        return all(conditions)

    def growth(self, failure: Failure) -> str | None:
        """Says how a failure that matches is larger than this symptom allows."""
        subject, known = failure.tensor or failure.kind, set(self.samples)
        if known and (others := [name for name in failure.failing_samples if name not in known]):
            return f"{subject} fails in other samples too: {listing(others, 5)}"
        if self.allows_any_values_in(failure):
            return None
        if (failure.step or 0) < self.step:
            return f"{subject} goes wrong at step {failure.step or 0}, and did from step {self.step}"
        if has_multiplied(self.elements, failure.elements):
            return f"{subject} has {failure.elements:,} wrong elements, up from {self.elements:,}"
        if not self.off_by:
            return None
        for rule, size in failure.off_by.items():
            if rule not in self.off_by:
                return f"{subject} now fails {rule} too"
            if has_grown(self.off_by[rule], size):
                return f"{subject} is off by {size:.3g} ({rule}), up from {self.off_by[rule]:.3g}"
        return None

    def allows_any_values_in(self, failure: Failure) -> bool:
        """Returns whether the failure is of wrong values, and this symptom lets those vary."""
        return self.varies and failure.kind in WRONG_VALUES

    def without_size(self) -> "Symptom":
        """Returns the same symptom, with no bound on its step, its count, its error or its samples."""
        return replace(self, step=0, elements=None, off_by={}, samples=())

    def __str__(self) -> str:
        subject = ", ".join(self.tensors or self.operators) or self.error or self.signal
        subject += f" is {self.got}" if self.got else ""
        place = f" in {', '.join(self.data_sets)}" if set(self.data_sets) - {TOP_LEVEL} else ""
        kind = self.kind or "a failure"
        return f"{kind} ({subject}){place}" if subject else f"{kind}{place}"


@dataclass(frozen=True)
class KnownFailure:
    """How a case is known to fail on a target. With no symptoms, any failure at the stage is known."""

    stage: Stage | None
    reason: str = ""
    symptoms: tuple[Symptom, ...] = ()

    @classmethod
    def of(
        cls, stage: Stage | None, failures: Iterable[Failure], reason: str = "", earlier: Sequence[Symptom] = ()
    ) -> "KnownFailure":
        """Returns the narrowest description of these failures. Those that an `earlier` symptom let vary still may."""
        symptoms: dict[Symptom, Symptom] = {}
        for failure in failures:
            new = Symptom.of(failure)
            if any(symptom.allows_any_values_in(failure) and symptom.matches(failure) for symptom in earlier):
                new = replace(new.without_size(), kind=FailureKind.MISMATCH, varies=True, samples=new.samples)
            key = new.without_size()
            old = symptoms.get(key, new)
            elements = max(old.elements or 0, new.elements or 0) or None
            samples = tuple(sorted({*old.samples, *new.samples}, key=natural_order))
            step, off_by = min(old.step, new.step), _largest(old, new)
            symptoms[key] = replace(key, step=step, elements=elements, off_by=off_by, samples=samples)
        return cls(stage, reason, tuple(symptoms.values()))

    def difference(self, stage: Stage | None, failures: Sequence[Failure]) -> str | None:
        """Says how these failures go beyond the known one. Returns None if they are the same failure."""
        # Once an error is fixed, the wrong outputs that were known beside it are left.
        has_an_error_and_outputs = {symptom.is_of_an_output for symptom in self.symptoms} == {True, False}
        if stage != self.stage and not (stage is Stage.COMPARE and has_an_error_and_outputs):
            return f"it fails at {stage}, and not at {self.stage}"
        differences = []
        for failure in failures:
            # A symptom with no kind stands only for what happens at the known stage.
            candidates = [s for s in self.symptoms or [Symptom()] if s.kind or failure.stage in (None, self.stage)]
            growths = [symptom.growth(failure) for symptom in candidates if symptom.matches(failure)]
            if not growths:
                differences.append(f"{Symptom.of(failure)} is new")
            elif all(growths):
                differences.append(str(growths[0]))
        return listing(dict.fromkeys(differences), 3) if differences else None

    def with_any_values(self) -> "KnownFailure":
        """Returns the same known failure, in which the wrong values of an output may be any."""
        return replace(self, symptoms=tuple(replace(symptom, varies=True) for symptom in self.symptoms))


def _signal_of(failure: Failure) -> str:
    return failure.signal or (_NO_SIGNAL if failure.kind is FailureKind.CRASH else "")


def error_prefix(failure: Failure) -> str:
    """Returns the prefix that tells an engine's error from another. Other failures are told apart by their fields."""
    has_words = failure.kind in (FailureKind.ENGINE_ERROR, FailureKind.UNSUPPORTED)
    return failure.gist[:_ERROR_PREFIX_LENGTH].strip() if has_words else ""


def combined(first: Failure, *others: Failure) -> Failure:
    """Returns the first failure, with the wrong elements of them all and the largest of their errors."""
    elements = sum(failure.elements or 0 for failure in (first, *others))
    return replace(first, elements=elements or None, off_by=_largest(first, *others))


def _largest(*sized: Failure | Symptom) -> dict[str, float]:
    rules = dict.fromkeys(rule for each in sized for rule in each.off_by)
    return {rule: max(each.off_by[rule] for each in sized if rule in each.off_by) for rule in rules}


def has_grown(error_before: float, error_now: float) -> bool:
    """Returns whether an error has grown enough to count as another failure."""
    return error_now > error_before and error_now >= GROWTH * error_before


def has_multiplied(count_before: int | None, count_now: int | None) -> bool:
    """Returns whether a count of wrong elements has grown enough to count as another failure."""
    return bool(count_before and count_now and count_now >= GROWTH * max(count_before, SMALLEST_COUNT))


def has_worsened(before: Accuracy | None, now: Accuracy | None) -> bool:
    """Returns whether the error under one rule has grown, and is more than rounding."""
    if not (before and now) or before.rule != now.rule:
        return False
    return now.error > SMALLEST_ERROR and has_grown(before.error, now.error)
