"""The stages of a job, and what can go wrong in them."""

import re
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum

# Names in quotes, lists, numbers, and a file at the start.
_NAMES_AND_NUMBERS = re.compile(
    r"(?<!\w)'[^']*'|\"[^\"]*\"|\[[^\]]*\]|(?<![A-Za-z\d])\d[\d.,x]*(?<![,.])|^\S+\.\w+(?::\d+)?(?=: )"
)


class Stage(StrEnum):
    """The steps of a job, in their order."""

    LOAD = "load"
    IMPORT = "import"
    COMPILE = "compile"
    RUN = "run"
    COMPARE = "compare"


COMPILE_STAGES = (Stage.IMPORT, Stage.COMPILE)  # all that a compile-only target can show


class FailureKind(StrEnum):
    """The ways in which a case can go wrong."""

    MISMATCH = "mismatch"
    NOT_FINITE = "not finite"  # NaN or infinity out of place
    WRONG_SHAPE = "wrong shape"
    WRONG_DTYPE = "wrong dtype"
    LOST_ACCURACY = "lost accuracy"  # on the labels of its samples
    UNSUPPORTED = "unsupported"
    ENGINE_ERROR = "engine error"
    CRASH = "crash"
    TIMEOUT = "timeout"
    BAD_INPUT = "bad input"
    UNAVAILABLE = "unavailable"
    UNFINISHED = "unfinished"
    HARNESS_FAULT = "harness fault"  # the engine's API is not the one that the harness knows
    SLOWER = "slower"


INFRASTRUCTURE = (FailureKind.UNAVAILABLE, FailureKind.UNFINISHED)
BLOCKING = (FailureKind.BAD_INPUT, FailureKind.HARNESS_FAULT, *INFRASTRUCTURE)


@dataclass(frozen=True, kw_only=True)
class Place:
    """Where in a case something happened."""

    reference: str | None = None  # the reference's name, if it was running and not the target
    data_set: str | None = None
    sample: str | None = None
    repeat: int | None = None  # counted from 1, under --repeat
    step: int | None = None  # counted from 0, in a stream

    @property
    def is_in_the_first_run(self) -> bool:
        """Whether no step or repeat of its data set came before it."""
        return not self.step and self.repeat in (None, 1)


@dataclass(frozen=True)
class Failure(Place):
    """One thing that went wrong. Messages are made from these fields, and never the other way round."""

    kind: FailureKind
    detail: str = ""
    tensor: str | None = None
    operators: tuple[str, ...] = ()
    layer: str | None = None  # in a Caffe or Caffe2 model
    error_type: str | None = None  # of the exception that the engine raised
    signal: str | None = None
    operator: str | None = None  # the one that the engine was working on, where that is known
    stage: Stage | None = None
    got: str = ""  # a wrong shape or dtype, as in float32[1, 4]
    # For a wrong output, over all the steps: how many elements are wrong, and the largest error under each failed rule.
    elements: int | None = None
    off_by: dict[str, float] = field(default_factory=dict, hash=False)
    in_setup: bool = False  # the target's engine never started, or the machine is at fault
    # All the samples that fail so, of which `sample` is the worst. Reports leave them out, as there may be thousands.
    samples: tuple[str, ...] = ()

    def at(self, place: Place) -> "Failure":
        """Returns the same failure at this place."""
        return replace(self, **{each.name: getattr(place, each.name) for each in fields(Place)})

    def in_any_sample(self) -> "Failure":
        """Returns the same failure without its samples, to be compared with one that a report holds."""
        return replace(self, sample=None, samples=())

    @property
    def failing_samples(self) -> tuple[str, ...]:
        return self.samples or (() if self.sample is None else (self.sample,))

    @property
    def blocks(self) -> bool:
        """Whether it kept the target from being tested, and so says nothing about the target."""
        return bool(self.reference) or self.kind in BLOCKING

    @property
    def is_infrastructure(self) -> bool:
        """Whether the machine or the setup is at fault, and neither the case's folder nor the engine."""
        return self.in_setup or (self.kind in INFRASTRUCTURE and self.stage in (None, Stage.LOAD))

    @property
    def text(self) -> str:
        """What went wrong, without the place."""
        return ": ".join(filter(None, [self.tensor, self.error_type, self.detail]))

    @property
    def gist(self) -> str:
        """An error's words without the names and numbers in them, so that two of one cause read alike."""
        return ": ".join(filter(None, [self.error_type, _NAMES_AND_NUMBERS.sub("…", self.detail)]))


UNFINISHED = Failure(FailureKind.UNFINISHED, "the run ended before this case did")
