"""A failing case as a graph, with the values that a reference engine gives each of its tensors."""

import copy
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from harness.comparison.compare import compare
from harness.comparison.tolerance import Criteria, Tolerance
from harness.engines.protocol import graph_for
from harness.engines.targets import Target
from harness.errors import listing
from harness.explain.finding import Finding, Flakiness, Kind, Undecided
from harness.explain.probes import Probe, Prober, ProbeResult
from harness.explain.references import references_for
from harness.explain.rounding import beyond_rounding, compare_arrays
from harness.jobs.open_case import OpenCase
from harness.models.graphs.cutting import Cutter, Part
from harness.models.onnx.model import OnnxModel
from harness.results import Culprit, Place, Result, Stage, Status
from harness.tensors.signature import Array, Tensors

# A fault that comes and goes is given the runs after which it hides only this seldom.
_CHANCE_TO_HIDE, _MOST_REPEATS = 1e-6, 2000
# The runs and the seconds in which it is counted: at first, and then if it has not shown.
_COUNTING = ((20, 0.5), (1000, 3))

# From the least to the most likely to be what a group of nodes is about. Any other operator ranks between the last two.
_QUANTIZERS = ("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear", "QUANTIZE", "DEQUANTIZE", "Constant")
_DATA_MOVEMENT = ("Identity", "Cast", "Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Shape")
_WITH_WEIGHTS = ("Conv", "MatMul", "Gemm", "QLinearConv", "QLinearMatMul", "aten.conv", "aten.linear", "aten.matmul")


class FailingGraph:
    """The data set and step that failed, as one graph that can be cut. Only its own methods change it."""

    def __init__(self, opened: OpenCase, result: Result, prober: Prober) -> None:
        job = opened.job
        self.opened, self.job, self.target, self.prober = opened, job, job.target, prober
        self.model, self.is_onnx = opened.model, job.case.files.format.is_graph
        self._references = references_for(job, is_other_model=opened.reference_model is not self.model)
        self.reference = self._references[0]  # the one that `values` come from
        self.reference_error: str | None = None
        self.references_agree = False  # two of them, though neither passes the case
        self.repeat = job.repeat  # the runs that it takes to see the fault
        self.flakiness: Flakiness | None = None
        self._is_the_case = True  # and not another graph that shows its fault
        prober.runs_one_at_a_time = job.repeat > 1

        place = result.failures[0] if result.failures else None
        self.data_set = opened.data_set_at(place or Place())
        self.loaded = loaded = opened.load_inputs(self.data_set)
        self._step = loaded.feed.steps - 1 if job.timing else (place and place.step) or 0
        wrong = [output.name for output in result.outputs if not output.passed and output.data_set == loaded.name]
        self.output_names = wrong or list(loaded.binding.outputs)

        self.whole = self._whole(self._inputs_at(self._step), self.output_names)
        self.cutter = Cutter(self.whole.graph)
        self.values = dict(self.whole.inputs)
        # By the graph's names for the outputs, which in a lowered graph are not the case's.
        self.criteria = {
            ours: job.policy.criteria_for(loaded.binding.outputs[name].spec.criteria)
            for name, ours in zip(self.output_names, self.whole.outputs, strict=True)
        }

    @property
    def tolerated(self) -> Criteria:
        """The case's tolerance without its rules, since one such as top_k means nothing for a tensor in the middle."""
        return Criteria(next(iter(self.criteria.values())).tolerance or Tolerance(0.05))

    def narrowed_to(self, part: Part, criteria: dict[str, Criteria]) -> "FailingGraph":
        """Returns another graph that shows the fault, such as a loop's body. It has to agree with the reference."""
        other = copy.copy(self)
        other.whole, other.cutter, other.values = part, Cutter(part.graph), dict(part.inputs)
        other.criteria, other._references, other._is_the_case = criteria, [self.reference], False
        return other

    def with_its_functions(self) -> "FailingGraph | None":
        """Returns the case with the calls of its local functions as nodes, if it has any that were inlined."""
        if not (self._is_the_case and isinstance(self.model, OnnxModel) and self.model.as_written.proto.functions):
            return None
        graph = graph_for(self.model, self.whole.inputs, self.output_names)
        other = self.narrowed_to(replace(self.whole, graph=graph), self.criteria)
        other._references, other._is_the_case = self._references, True
        return other

    def learn_values(self, positions: Sequence[int], references: Sequence[Target] = ()) -> bool:
        """Runs these nodes on the first reference that can, and keeps every tensor. Says whether one could."""
        outputs = [name for name in self.cutter.outputs_of(positions) if name in self.whole.outputs]
        names = list(dict.fromkeys([*self.cutter.tensors_of(positions), *outputs]))
        part = self.cutter.part(positions, self.whole.inputs, names)
        errors = []
        for reference in references or self._references:
            (ran,) = self.prober.run(f"every tensor on {reference.name}", self.probe(part, reference))
            if ran.error is None:
                self.reference = reference
                self.values |= ran.outputs
                return True
            errors.append(f"{reference.name}: {ran.error}")
        self.reference_error = self.reference_error or "; ".join(errors)
        return False

    def learn_values_up_to(self, names: Iterable[str]) -> list[int]:
        """Learns every tensor on the way to these, and returns the nodes on that way. Raises Undecided."""
        if not self.learn_values(positions := self.cutter.ancestors(names)):
            raise Undecided(f"no reference runs the model: {self.reference_error}")
        return positions

    def learn_outputs_of(self, part: Part) -> bool:
        """Runs a part on the reference, and keeps its outputs. Says whether it ran."""
        ran = self.on_reference(f"{listing(part.outputs)} on {self.reference.name}", part)
        self.values |= ran.outputs
        return not ran.error

    def learn_inputs_of(self, position: int) -> bool:
        """Learns the values that a node reads, also its sequences. Says whether the reference gives them."""
        missing = [n for n in self.cutter.nodes[position].input if n in self.cutter.producers and n not in self.values]
        positions = self.cutter.ancestors(missing, self.values)
        return not missing or self.learn_outputs_of(self.cutter.part(positions, self.values, missing))

    def forget(self, names: Iterable[str]) -> None:
        """Drops these values, so that a part computes them itself."""
        for name in names:
            self.values.pop(name, None)

    def learn_repeats(self) -> None:
        """Counts how often the model goes wrong. If it does so only at times, every later probe is repeated."""
        expected = {name: self.values[name] for name in self.criteria}
        probe = replace(self.probe(self.whole, self.target), expected=expected, criteria=self.criteria)
        for runs, seconds in _COUNTING:
            (ran,) = self.prober.run("how often it is wrong", replace(probe, more_runs=runs, seconds=seconds))
            if ran.error or ran.wrong_runs or self.job.case.stream:  # one step of a stream may well be right
                break
        if 0 < ran.wrong_runs < ran.runs:
            enough = math.ceil(math.log(_CHANCE_TO_HIDE) / math.log(1 - ran.wrong_runs / ran.runs))
            self.repeat = max(self.repeat, min(enough, _MOST_REPEATS))
            self.flakiness, self.prober.runs_one_at_a_time = Flakiness(ran.wrong_runs, ran.runs), True

    def choose_reference(self, positions: Sequence[int]) -> bool:
        """Learns the values from a reference that passes the case, or else the first that runs. Says if one passes."""
        running = []
        for reference in self._references:
            if self.learn_values(positions, [reference]):
                if self.is_as_expected(self.values):
                    return True
                running.append((reference, dict(self.values)))
        if not running:
            raise Undecided(f"no reference runs the model: {self.reference_error}")
        self.reference, first_values = running[0]
        self.values |= first_values
        self.references_agree = len(running) > 1 and self.meets_criteria(running[-1][1])
        return False

    def probe(self, part: Part, target: Target, last_stage: Stage = Stage.RUN) -> Probe:
        """Makes the probe for a part, with the job's compile cache and, unless on a reference, its repeats."""
        probe = Probe.of(self.model, part, replace(target, cache=self.target.cache), last_stage)
        if self.repeat == 1 or target in self._references:
            return probe
        return self.repeated(probe, self.job.repeat, self.repeat - self.job.repeat)

    def repeated(self, probe: Probe, runs: int, more_runs: int = 0) -> Probe:
        """Has a probe run several times, count the wrong runs, and give its worst outputs."""
        expected = {name: self.values[name] for name in probe.outputs if name in self.values}
        return replace(probe, repeat=runs, more_runs=more_runs, expected=expected)

    def on_reference(self, purpose: str, part: Part) -> ProbeResult:
        """Runs a part on the reference."""
        return self.prober.run(purpose, self.probe(part, self.reference))[0]

    def on_target(self, purpose: str, part: Part, last_stage: Stage = Stage.RUN) -> ProbeResult:
        """Runs a part on the target."""
        return self.prober.run(purpose, self.probe(part, self.target, last_stage))[0]

    def run_node_on_reference(self, position: int, in_model: Tensors) -> ProbeResult:
        """Runs one node on the reference, with the inputs that it had on the target."""
        purpose = f"{self.cutter.nodes[position].op_type} on {self.reference.name}, with the target's inputs"
        return self.on_reference(purpose, self.cutter.part([position], self.values | in_model))

    def judge(self, purpose: str, target: Target, repeat: int | None = None) -> Result:
        """Runs the whole case on another target."""
        return self.prober.judge(purpose, replace(self.job, target=target, repeat=repeat or self.repeat))[0]

    def meets_criteria(self, outputs: Tensors, expected: Tensors | None = None) -> bool:
        """Says whether the case would pass with these outputs, if it expected the reference's values or `expected`."""
        expected = expected or self.values
        return all(
            compare_arrays(name, outputs[name], expected[name], criteria, self._mask(name, expected[name])).passed
            for name, criteria in self.criteria.items()
            if name in outputs
        )

    def would_fail_the_case(self, wrong: Tensors, cutter: Cutter | None = None, right: Tensors | None = None) -> bool:
        """Says whether the case fails with these values put in and all else computed right. It verifies a culprit."""
        cutter, right = cutter or self.cutter, right or self.values
        after = set(cutter.descendants(wrong)) & set(cutter.ancestors(self.criteria, wrong))
        outputs = [name for name in self.criteria if name not in wrong and cutter.producers.get(name) in after]
        if not self.meets_criteria(wrong, right):
            return True
        if not outputs:
            return False
        ran = self.on_reference("what that does to the output", cutter.part(sorted(after), right | wrong, outputs))
        if ran.error:  # as after a wrong shape
            return any(
                (array.shape, array.dtype) != (right[name].shape, right[name].dtype) for name, array in wrong.items()
            )
        return not self.meets_criteria(ran.outputs, right)

    def is_as_expected(self, outputs: Tensors) -> bool:
        """Says whether these outputs, which are the reference's where it takes a whole run, pass the case itself."""
        if not self._is_the_case or (self.job.reference and self.opened.reference_model is self.model):
            return self.meets_criteria(outputs)
        if self.job.reference or self.job.case.stream:
            return self.judge(f"the case on {self.reference.name}", self.reference, repeat=1).status is Status.PASSED
        files = self.opened.load_from_files(self.data_set).expected
        for name, (ours, criteria) in zip(self.output_names, self.criteria.items(), strict=True):
            actual = outputs[ours]
            if not compare(name, actual, files[name].at_step(0, actual), criteria, self._mask(ours, actual)).passed:
                return False
        return True

    def is_wrong(self, outputs: Tensors) -> bool:
        """Says whether a part's outputs are off by more than rounding, and by enough to matter."""
        wrong = beyond_rounding(outputs, self.values)
        return bool(wrong) and self.would_fail_the_case(wrong)

    def blame(self, kind: Kind, summary: str, group: Sequence[int], also_wrong: Iterable[int] = ()) -> Finding:
        """Makes a finding that names these nodes."""
        return Finding(
            kind,
            summary,
            culprit=self.describe(computing_node(self.cutter, group)),
            group={position: self.describe(position) for position in group},
            also_wrong={position: self.describe(position) for position in sorted(also_wrong) if position not in group},
        )

    def describe(self, position: int) -> Culprit:
        """Returns a node's name, operator and layer."""
        return self.whole.graph.describe(self.cutter.nodes[position])

    def title(self, position: int) -> str:
        """Names a node for a message."""
        return self.describe(position).title

    def _mask(self, output: str, values: Array) -> Array | None:
        if not self._is_the_case:
            return None
        return self.loaded.mask_for(self.output_names[list(self.criteria).index(output)], self._step, values)

    def _inputs_at(self, step: int) -> Tensors:
        """Returns the inputs of a step. A stream's state comes from the reference."""
        feed = self.loaded.feed
        state: Tensors = {}
        for earlier in range(step if feed.state else 0):
            part = self._whole(feed.inputs_at(earlier, state), list(feed.state))
            ran = self.on_reference(f"step {earlier} on {self.reference.name}", part)
            if ran.error:
                raise Undecided(f"{self.reference.name} cannot run step {earlier}: {ran.error}")
            state = dict(zip(feed.state, ran.outputs.values(), strict=True))
        return feed.inputs_at(step, state)

    def _whole(self, inputs: Tensors, outputs: list[str]) -> Part:
        graph = self.model.skeleton(inputs, outputs)
        return Part(graph, inputs, graph.output_names[: len(outputs)])


def computing_node(cutter: Cutter, group: Iterable[int]) -> int:
    """Returns the node that does a group's work, and not a quantizer or a reshape around it."""

    def rank(position: int) -> tuple[int, int]:
        op_type = cutter.nodes[position].op_type
        if op_type in _QUANTIZERS:
            return 0, position
        if op_type in _DATA_MOVEMENT:
            return 1, position
        return (3 if op_type.startswith(_WITH_WEIGHTS) else 2), position

    return max(group, key=rank)
