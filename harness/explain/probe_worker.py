"""Runs one part of a graph, inside a worker."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from harness.engines.registry import engine_for
from harness.execution.link import Link
from harness.execution.session import Session, error_message
from harness.explain.probes import Answer, Question
from harness.formats import Format, ModelFiles
from harness.models.graph import Graph
from harness.models.model import GraphModel
from harness.results import Stage
from harness.signature import Signature, TensorInfo


class _PartModel(GraphModel):
    def __init__(self, graph: Graph) -> None:
        super().__init__(ModelFiles(Format.ONNX, Path()), Signature({}, {}))
        self._graph = graph

    def graph(self, inputs: Mapping[str, TensorInfo], outputs: Sequence[str]) -> Graph:
        return self._graph


class _FarEnough(BaseException):
    pass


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
        engine_for(question.target)
        session = _ShortSession(question.target, _PartModel(part.graph), link, None)
        session.last_stage = question.last_stage
        results = session.run(part.inputs, part.graph.output_names[: len(part.outputs)])
    except _FarEnough:
        return Answer()
    except Exception as error:
        link.retire = question.target.on_local_gpu
        return Answer(error=error_message(error), stage=link.progress.stage)
    return Answer(dict(zip(part.outputs, map(np.asarray, results.values()), strict=True)))
