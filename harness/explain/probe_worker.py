"""Runs one part of a graph, inside a worker."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from harness.engines.failures import failure_of
from harness.engines.targets import Target
from harness.jobs.session import Session
from harness.models import onnx
from harness.models.graphs.cutting import Part
from harness.models.model import ModelFiles, ReadyGraph
from harness.results import Failure, Stage
from harness.tensors.signature import Tensors
from harness.workers.link import Link

_TELLING_CHARACTERS = 60


@dataclass(frozen=True)
class Question:
    """What does this target make of this part?"""

    part: Part
    target: Target
    last_stage: Stage = Stage.RUN


@dataclass(frozen=True)
class Answer:
    """The part's outputs, or how and where it failed."""

    outputs: Tensors = field(default_factory=dict)
    failure: Failure | None = None
    stage: Stage | None = None

    @property
    def error(self) -> str | None:
        return self.failure.text if self.failure else None

    def fails_like(self, other: "Answer") -> bool:
        """At the same stage and in the same words, names and numbers apart."""
        if not (self.failure and other.failure):
            return False
        ours, theirs = (failure.gist[:_TELLING_CHARACTERS] for failure in (self.failure, other.failure))
        return (self.stage, ours) == (other.stage, theirs)


class _FarEnough(BaseException):
    """Not an Exception, so that no engine catches it."""


class _ShortSession(Session):
    """Stops once the stage in question is behind it: a part that imports need not be compiled."""

    last_stage = Stage.RUN

    def enter(self, stage: Stage) -> None:
        if list(Stage).index(stage) > list(Stage).index(self.last_stage):
            raise _FarEnough
        super().enter(stage)


def answer(question: Question, link: Link) -> Answer:
    part = question.part
    try:
        model = ReadyGraph(ModelFiles(onnx.FORMAT, Path()), part.graph)
        session = _ShortSession(question.target, model, link, None)
        session.last_stage = question.last_stage
        results = session.run(part.inputs, part.graph.output_names[: len(part.outputs)])
    except _FarEnough:
        return Answer()
    except Exception as error:
        link.retire = question.target.on_local_gpu
        return Answer(failure=failure_of(error, question.target.kind), stage=link.progress.stage)
    return Answer(dict(zip(part.outputs, map(np.asarray, results.values()), strict=True)))
