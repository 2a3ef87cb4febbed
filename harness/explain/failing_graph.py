"""A failing case as a graph, with the values that a reference engine gives each of its tensors."""

from collections.abc import Sequence
from dataclasses import replace

from harness.cases.loading import LoadedSet
from harness.engines.onnxruntime import OnnxRuntimeSettings
from harness.engines.registry import BUILT_IN
from harness.errors import HarnessError
from harness.explain.probe_worker import Answer, Question
from harness.explain.probes import Prober
from harness.jobs.job import Job
from harness.jobs.reference import own_inputs, reference_model
from harness.models.formats import open_model
from harness.models.graphs.cutting import Cutter, Part
from harness.models.graphs.specialise import inlined
from harness.models.model import GraphModel
from harness.results import Culprit, Result, Stage
from harness.tensors.signature import TensorInfo, Tensors

# With its optimiser off, onnxruntime computes each node as it is written.
_REFERENCES = (replace(BUILT_IN["onnxruntime"], settings=OnnxRuntimeSettings(opt_level=0)), BUILT_IN["onnx-reference"])


class Undecided(HarnessError):
    """There is no sound conclusion. The text says why."""


class FailingGraph:
    """The data set and step that failed, as one graph that can be cut."""

    def __init__(self, job: Job, result: Result, prober: Prober) -> None:
        self.job, self.prober = job, prober
        model = open_model(job.case.files)
        assert isinstance(model, GraphModel)
        self._model = model
        self._references = [
            r
            for r in (job.reference, *_REFERENCES)
            if r and r.name != job.target.name and r.takes(job.case.files.format)
        ]
        self.reference = self._references[0]
        self.reference_error: str | None = None

        wrong = [output for output in result.outputs if not output.passed]
        loaded = self._failing_set(result)
        wrong = [output for output in wrong if output.data_set == loaded.name]
        names = [output.name for output in wrong] or list(loaded.binding.outputs)
        self.whole = self._whole(self._inputs_at(loaded, result.failures[0].step or 0), names)
        self.cutter = Cutter(self.whole.graph)
        self.values = dict(self.whole.inputs)
        # A lowered graph has its own names for the outputs.
        self.rules = {
            ours: job.policy.criteria_for(loaded.binding.outputs[name].spec.criteria)
            for name, ours in zip(names, self.whole.outputs, strict=True)
        }

    def learn_values(self, positions: Sequence[int]) -> bool:
        """Runs these nodes on the first reference that can, and keeps every tensor."""
        part = self.cutter.part(positions, self.values, self.cutter.tensors_of(positions))
        errors = []
        for reference in self._references:
            (answer,) = self.prober.ask(f"every tensor on {reference.name}", Question(part, reference))
            if answer.error is None:
                self.reference = reference
                self.values |= answer.outputs
                return True
            errors.append(f"{reference.name}: {answer.error}")
        self.reference_error = self.reference_error or "; ".join(errors)
        return False

    def on_target(self, purpose: str, *parts: Part, last_stage: Stage = Stage.RUN) -> list[Answer]:
        return self.prober.ask(purpose, *(Question(part, self.job.target, last_stage) for part in parts))

    def describe(self, position: int) -> Culprit:
        node = self.cutter.nodes[position]
        return Culprit(
            node.name or next(filter(None, node.output)), node.op_type, self.whole.graph.layers.get(node.name)
        )

    def title(self, position: int) -> str:
        return self.describe(position).title

    def _failing_set(self, result: Result) -> LoadedSet:
        sets = self.job.case.data_sets
        failing = next((each for each in sets if each.name == result.failures[0].data_set), sets[0])
        return own_inputs(self.job, failing, self._model, reference_model(self.job.case, self._model))

    def _inputs_at(self, loaded: LoadedSet, step: int) -> Tensors:
        """A stream's state comes from the reference."""
        state: Tensors = {}
        for earlier in range(step if loaded.feed.state else 0):
            part = self._whole(loaded.feed.inputs_at(earlier, state), list(loaded.feed.state))
            (answer,) = self.prober.ask(f"step {earlier} on {self.reference.name}", Question(part, self.reference))
            if answer.error:
                raise Undecided(f"{self.reference.name} cannot run step {earlier}: {answer.error}")
            state = dict(zip(loaded.feed.state, answer.outputs.values(), strict=True))
        return loaded.feed.inputs_at(step, state)

    def _whole(self, inputs: Tensors, outputs: list[str]) -> Part:
        graph = inlined(self._model.graph({name: TensorInfo.of(array) for name, array in inputs.items()}, outputs))
        return Part(graph, inputs, graph.output_names[: len(outputs)])
