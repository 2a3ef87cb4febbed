"""A failing case as a graph, with the values that a reference engine gives each of its tensors."""

from collections.abc import Sequence
from dataclasses import replace

from harness.cases.loading import LoadedSet, load_from_files
from harness.comparison.compare import compare
from harness.engines.registry import BUILT_IN
from harness.engines.targets import Target
from harness.errors import HarnessError
from harness.explain.finding import Group
from harness.explain.probe_worker import Answer, Question
from harness.explain.probes import Prober
from harness.explain.rounding import against
from harness.jobs.job import Job
from harness.jobs.open_case import OpenCase
from harness.models.graphs.cutting import Cutter, Part
from harness.results import Culprit, Result, Stage, Status
from harness.tensors.signature import Array, Tensors

# From the least to the most likely to be what a group of nodes is about. Any other operator ranks between the last two.
_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QUANTIZE", "DEQUANTIZE")
_MOVERS = ("Constant", "Identity", "Cast", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Shape")
_WITH_WEIGHTS = ("Conv", "MatMul", "Gemm", "QLinearConv", "QLinearMatMul")


class Undecided(HarnessError):
    """There is no sound conclusion. The text says why."""


class FailingGraph:
    """The data set and step that failed, as one graph that can be cut."""

    def __init__(self, opened: OpenCase, result: Result, prober: Prober) -> None:
        job = opened.job
        self.opened, self.job, self.prober = opened, job, prober
        self.model, self.other_model = opened.model, opened.reference_model
        self.references = _references_for(job, is_other_model=self.other_model is not self.model)
        self.reference = self.references[0]
        self.reference_error: str | None = None
        place = result.failures[0] if result.failures else None
        sets = job.case.data_sets
        self.data_set = next((each for each in sets if place and each.name == place.data_set), sets[0])
        self.loaded = loaded = opened.load_inputs(self.data_set)
        wrong = [output.name for output in result.outputs if not output.passed and output.data_set == loaded.name]
        self.names = wrong or list(loaded.binding.outputs)
        self._step = (place and place.step) or 0
        self.whole = self._whole(self._inputs_at(loaded, self._step), self.names)
        self.cutter = Cutter(self.whole.graph)
        self.values = dict(self.whole.inputs)
        # A lowered graph has its own names for the outputs.
        self.rules = {
            ours: job.policy.criteria_for(loaded.binding.outputs[name].spec.criteria)
            for name, ours in zip(self.names, self.whole.outputs, strict=True)
        }

    def learn_values(self, positions: Sequence[int], references: Sequence[Target] = ()) -> bool:
        """Runs these nodes on the first reference that can, and keeps every tensor."""
        part = self.cutter.part(positions, self.whole.inputs, self.cutter.tensors_of(positions))
        errors = []
        for reference in references or self.references:
            answer = self.on(reference, f"every tensor on {reference.name}", part)
            if answer.error is None:
                self.reference = reference
                self.values |= answer.outputs
                return True
            errors.append(f"{reference.name}: {answer.error}")
        self.reference_error = self.reference_error or "; ".join(errors)
        return False

    def question(self, part: Part, target: Target, last_stage: Stage = Stage.RUN) -> Question:
        inputs, outputs = [part.inputs[name] for name in part.graph.input_names], part.outputs
        question = Question(
            self.model.of_part(part), inputs, outputs, replace(target, cache=self.job.target.cache), last_stage
        )
        if self.job.repeat == 1 or target in self.references:
            return question
        return replace(question, repeat=self.job.repeat, right={n: self.values[n] for n in outputs if n in self.values})

    def on(self, target: Target, purpose: str, part: Part) -> Answer:
        return self.prober.ask(purpose, self.question(part, target))[0]

    def on_target(self, purpose: str, *parts: Part, last_stage: Stage = Stage.RUN) -> list[Answer]:
        return self.prober.ask(purpose, *(self.question(part, self.job.target, last_stage) for part in parts))

    def meets_the_rules(self, outputs: Tensors, right: Tensors | None = None) -> bool:
        """Whether these would pass, if the reference's values, or else `right`, were the expected ones."""
        right = right or self.values
        return all(
            against(name, outputs[name], right[name], rule, self._mask(name, right[name])).passed
            for name, rule in self.rules.items()
            if name in outputs
        )

    def would_fail_the_case(self, wrong: Tensors, cutter: Cutter | None = None, right: Tensors | None = None) -> bool:
        """The test of every culprit: with these values put in, and all else computed right, does the case fail?"""
        cutter, right = cutter or self.cutter, right or self.values
        after = set(cutter.descendants(wrong)) & set(cutter.ancestors(self.rules, wrong))
        outputs = [name for name in self.rules if name not in wrong and cutter.producers.get(name) in after]
        if not self.meets_the_rules(wrong, right):
            return True
        if not outputs:
            return False
        answer = self.on(
            self.reference, "what that does to the output", cutter.part(sorted(after), right | wrong, outputs)
        )
        if answer.error:  # as after a wrong shape
            return any(
                (array.shape, array.dtype) != (right[name].shape, right[name].dtype) for name, array in wrong.items()
            )
        return not self.meets_the_rules(answer.outputs, right)

    def is_as_expected(self, outputs: Tensors) -> bool:
        """Whether these are what the case itself expects."""
        if self.job.reference and self.other_model is self.model:
            return self.meets_the_rules(outputs)
        if self.job.reference or self.job.case.stream:  # it takes a whole run to say
            (result,) = self.prober.judge(
                f"the case on {self.reference.name}", replace(self.job, target=self.reference, repeat=1)
            )
            return result.status is Status.PASSED
        expected = load_from_files(self.job.case, self.data_set, self.model, self.job.pad_tensors).expected
        return all(
            compare(
                name,
                outputs[ours],
                expected[name].at_step(0, outputs[ours]),
                self.rules[ours],
                self._mask(ours, outputs[ours]),
            ).passed
            for name, ours in zip(self.names, self.rules, strict=True)
        )

    def is_wrong(self, answer: Answer) -> bool:
        """Whether a part's outputs are off by more than rounding, and by enough to matter."""
        wrong = {
            n: array
            for n, array in answer.outputs.items()
            if n in self.values and not against(n, array, self.values[n]).passed
        }
        return bool(wrong) and self.would_fail_the_case(wrong)

    def describe(self, position: int) -> Culprit:
        return self.whole.graph.describe(self.cutter.nodes[position])

    def title(self, position: int) -> str:
        return self.describe(position).title

    def computing_node(self, group: Group) -> int:
        """The node that does a group's work, and not a quantizer or a reshape around it."""

        def rank(position: int) -> tuple[int, int]:
            op_type = self.cutter.nodes[position].op_type
            if op_type in _QUANTIZERS or op_type in _MOVERS:
                return int(op_type in _MOVERS and op_type != "Constant"), position
            return 2 + op_type.startswith(_WITH_WEIGHTS), position

        return max(group, key=rank)

    def _mask(self, output: str, values: Array) -> Array | None:
        return self.loaded.mask_for(self.names[list(self.rules).index(output)], self._step, values)

    def _inputs_at(self, loaded: LoadedSet, step: int) -> Tensors:
        """A stream's state comes from the reference."""
        state: Tensors = {}
        for earlier in range(step if loaded.feed.state else 0):
            part = self._whole(loaded.feed.inputs_at(earlier, state), list(loaded.feed.state))
            answer = self.on(self.reference, f"step {earlier} on {self.reference.name}", part)
            if answer.error:
                raise Undecided(f"{self.reference.name} cannot run step {earlier}: {answer.error}")
            state = dict(zip(loaded.feed.state, answer.outputs.values(), strict=True))
        return loaded.feed.inputs_at(step, state)

    def _whole(self, inputs: Tensors, outputs: list[str]) -> Part:
        graph = self.model.skeleton(inputs, outputs)
        return Part(graph, inputs, graph.output_names[: len(outputs)])


def _references_for(job: Job, is_other_model: bool) -> list[Target]:
    """The case's live reference if it has one, then the format's own with its optimiser off, then ONNX's evaluator."""
    format, target = job.case.files.format, job.target
    usual = [BUILT_IN[name].as_written().as_reference() for name in (format.reference, "onnx-reference")]
    if usual[0].name == target.name:
        usual[0] = replace(usual[0], name=f"{target.name} as written")
    candidates = [job.reference] if job.reference and not is_other_model else usual
    references = [
        r
        for r in candidates
        if r.takes(format) and (r.kind, r.settings, r.build) != (target.kind, target.settings, target.build)
    ]
    if not references:
        raise Undecided(
            f"{target.name} is itself the only reference for {format} models; name another with --reference"
        )
    return references
