"""Runs one part of a graph, inside a worker."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, field

from harness.cases.case import DataSet
from harness.comparison.compare import badness
from harness.comparison.symptoms import KnownFailure
from harness.engines.targets import Target
from harness.explain.rounding import against
from harness.jobs.job import Job
from harness.jobs.open_case import OpenCase
from harness.jobs.session import Session, failure_in_worker
from harness.jobs.transposes import wrong_input_layout, wrong_output_layout
from harness.models.model import Model
from harness.results import Failure, Stage
from harness.tensors.signature import Array, Tensors
from harness.workers.link import Link


@dataclass(frozen=True)
class Question:
    """What does this target make of this part?"""

    model: Model
    # In the order of the model's signature, which may have other names for them.
    inputs: list[Array]
    outputs: list[str]
    target: Target
    last_stage: Stage = Stage.RUN
    # For a fault that comes and goes: each output is taken from the run in which it is furthest from `right`.
    repeat: int = 1
    right: Tensors = field(default_factory=dict)


@dataclass(frozen=True)
class Answer:
    """The part's outputs, or how and where it failed."""

    outputs: Tensors = field(default_factory=dict)
    failure: Failure | None = None
    stage: Stage | None = None
    passes: Sequence[str] = ()

    @property
    def error(self) -> str | None:
        return self.failure.text if self.failure else None

    def fails_like(self, other: "Answer") -> bool:
        """Whether it is the same failure. A part may lack fewer operators than the whole."""
        if not (self.failure and other.failure):
            return False
        return not KnownFailure.of(other.stage, [other.failure]).difference(self.stage, [self.failure])


class _FarEnough(Exception):
    """The stage in question has ended without an error."""


class _ShortSession(Session):
    """Stops once the stage in question is behind it: a part that imports need not be compiled."""

    last_stage = Stage.RUN

    def _enter(self, stage: Stage) -> None:
        if list(Stage).index(stage) > list(Stage).index(self.last_stage):
            raise _FarEnough
        super()._enter(stage)


def answer(question: Question, link: Link) -> Answer:
    worst: Tensors = {}
    signature = question.model.signature
    inputs, names = (
        dict(zip(signature.inputs, question.inputs, strict=True)),
        list(signature.outputs)[: len(question.outputs)],
    )
    passes: Sequence[str] = ()
    try:
        session = _ShortSession(question.target, question.model, link)
        session.last_stage = question.last_stage
        passes = tuple(session.prepare(inputs, names).passes)
        for _ in range(question.repeat):
            for name, array in zip(question.outputs, session.run(inputs, names).values(), strict=True):
                if name not in worst or _is_worse(array, worst[name], question.right.get(name)):
                    worst[name] = array
    except _FarEnough:
        return Answer(passes=passes)
    except Exception as error:
        return Answer(failure=failure_in_worker(error, question.target, link), stage=link.progress.stage, passes=passes)
    return Answer(worst, passes=passes)


def find_wrong_layout(argument: tuple[Job, DataSet], link: Link) -> str | None:
    """Tries the usual transposes of the inputs, and then those of the expected tensors."""
    job, data_set = argument
    with contextlib.suppress(Exception):  # the finding stands without it
        opened = OpenCase(job, link)
        loaded, session = opened.load_from_files(data_set), opened.session
        return wrong_input_layout(job, loaded, session) or wrong_output_layout(job, loaded, session)
    return None


def _is_worse(array: Array, other: Array, right: Array | None) -> bool:
    return right is not None and badness(against("", array, right)) > badness(against("", other, right))
