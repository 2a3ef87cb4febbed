"""Explains wrong numbers."""

from collections.abc import Sequence
from dataclasses import replace

from harness.explain.failing_graph import FailingGraph, Undecided
from harness.explain.finding import Finding, Kind, Row
from harness.explain.probe_worker import Question
from harness.explain.rounding import against, is_cancellation, is_summing, is_tie, size_of_error
from harness.explain.shrinking import Group, shrink
from harness.results import OutputResult, Status
from harness.tensors.signature import Tensors

_SPREAD_ROWS = 5


def explain_numbers(failing: FailingGraph) -> tuple[Finding, Group]:
    return _Search(failing).conclude()


def first_wrong_alone(failing: FailingGraph, positions: Sequence[int], alone: Tensors) -> tuple[Finding, Group] | None:
    """The first node whose output matters, and is wrong although its inputs were the reference's."""
    cutter, values = failing.cutter, failing.values
    mattering = {name for position in positions for name in cutter.reads[position]} | set(failing.rules)
    rule = next(iter(failing.rules.values()))
    wrong = []
    for position in positions:
        node, inputs = cutter.nodes[position], [values[name] for name in cutter.reads[position] if name in values]
        for name in mattering.intersection(node.output, alone):
            result = against(name, alone[name], values[name])
            if not result.passed and not is_cancellation(node, inputs, result, values[name]):
                wrong.append((against(name, alone[name], values[name], rule).passed, position, result.name, result))
    if not wrong:
        return None
    # A node that is off by less than the case allows yields to one that is off by more.
    _, position, name, result = min(wrong, key=lambda item: item[:3])
    fault = result.failure.text if result.failure else ""
    summary = f"{failing.title(position)} is wrong when given {failing.reference.name}'s inputs: {fault}"
    finding = Finding(Kind.WRONG_NODE, summary)
    node = cutter.nodes[position]
    if node.input and node.input[0] in values and is_tie(node, values[node.input[0]], alone[name], values[name]):
        finding.kind = Kind.TIE
        finding.notes.append(
            "the indices differ because of a tie: both pick equal values, though ONNX says which to take"
        )
    if others := sorted({item[1] for item in wrong} - {position}):
        finding.notes.append(f"{len(others)} more wrong by themselves, the first being {failing.title(others[0])}")
    return finding, (position,)


class _Search:
    """Runs every node both within the model and alone, and draws a conclusion from the two."""

    def __init__(self, failing: FailingGraph) -> None:
        self._failing, self._cutter, self._values = failing, failing.cutter, failing.values
        self._upstream = failing.cutter.ancestors(failing.rules)
        # Exposing a shape would stop it from being resolved, and so change what the engine is given.
        self._carriers = [
            p for p in self._upstream if failing.cutter.from_shapes.isdisjoint(failing.cutter.nodes[p].output)
        ]
        self._in_model: Tensors = {}
        self._alone: Tensors = {}

    def conclude(self) -> tuple[Finding, Group]:
        failing, cutter = self._failing, self._cutter
        if not failing.learn_values(self._upstream):
            raise Undecided(f"no reference runs the model: {failing.reference_error}")
        exposed = cutter.part(
            self._upstream, self._values, list(dict.fromkeys([*failing.rules, *cutter.tensors_of(self._carriers)]))
        )
        apart = cutter.side_by_side(self._carriers, self._values)
        answers = failing.on_target(f"{len(self._carriers)} nodes, each alone and all exposed", exposed, apart)
        self._in_model, self._alone = (answer.outputs for answer in answers)
        finding, group = first_wrong_alone(failing, self._upstream, self._alone) or self._without_a_wrong_node()
        finding.table = self._table(group)
        return finding, group

    def _without_a_wrong_node(self) -> tuple[Finding, Group]:
        failing = self._failing
        (plain,) = failing.on_target("the model as it is", failing.whole)
        if plain.error:
            raise Undecided(f"on another try it failed in another way: {plain.error}")
        if self._meets_the_rules(plain.outputs):
            return self._agreement(), ()
        beyond_rounding = not all(against(n, plain.outputs[n], self._values[n]).passed for n in failing.rules)
        if not beyond_rounding:
            return self._small_error()
        if self._alone and self._in_model and (magnified := self._magnification()):
            return magnified, ()

        group = shrink(self._upstream, self._is_wrong)
        if len(group) == 1:
            return Finding(
                Kind.WRONG_NODE,
                f"{failing.title(group[0])} is wrong when cut out with {failing.reference.name}'s inputs",
            ), group
        finding = Finding(Kind.WRONG_TOGETHER, f"no node is wrong alone, but these {len(group)} are wrong together")
        if self._in_model and self._meets_the_rules(self._in_model):
            finding.notes.append("exposing the tensors between them hides the fault, which points to fusion")
        return finding, group

    def _agreement(self) -> Finding:
        failing = self._failing
        agree = f"{failing.job.target.name} and {failing.reference.name} agree with each other"
        (result,) = failing.prober.judge(
            f"the case on {failing.reference.name}", replace(failing.job, target=failing.reference)
        )
        if result.status is Status.PASSED:
            cause = (
                "over the steps of the stream"
                if failing.job.case.stream
                else "just past the tolerance, or only at times"
            )
            return Finding(
                Kind.ROUNDING, f"no node is wrong: given the same inputs {agree}; the error builds up {cause}"
            )
        if failing.job.case.reference and failing.job.case.reference.model:
            return Finding(Kind.STALE, f"{agree}, so it is the two models that differ")
        return Finding(
            Kind.STALE, f"{agree} and not with the file, so the expected tensor is stale; see `model-harness record`"
        )

    def _small_error(self) -> tuple[Finding, Group]:
        """Under the elementwise rule, a node can ruin small elements and still be right on the whole."""
        failing = self._failing
        for name, rule in failing.rules.items():
            position = self._cutter.producers[name]
            if (
                rule.tolerance
                and rule.tolerance.elementwise
                and name in self._alone
                and not is_summing(self._cutter.nodes[position])
            ):
                result = against(name, self._alone[name], self._values[name], rule)
                if result.failure:
                    summary = f"{failing.title(position)} is wrong in its small elements: {result.failure.text}"
                    return Finding(Kind.WRONG_NODE, summary), (position,)
        return Finding(
            Kind.ROUNDING, "no node is wrong: rounding accumulates, and the tolerance is too tight for it"
        ), ()

    def _magnification(self) -> Finding | None:
        """Whether the first node that is far off does just what the reference would do with the same inputs."""
        failing = self._failing
        position = next((p for p in self._carriers if not all(r.passed for r in self._errors(p, self._in_model))), None)
        if position is None:
            return None
        node = self._cutter.nodes[position]
        part = self._cutter.part([position], self._values | self._in_model)
        (answer,) = failing.prober.ask(
            f"{node.op_type} on {failing.reference.name}, with the target's inputs", Question(part, failing.reference)
        )
        if answer.error or not all(against(n, self._in_model[n], array).passed for n, array in answer.outputs.items()):
            return None
        indices = node.output[-1]
        if is_tie(
            node, self._values.get(node.input[0], self._values[indices]), self._in_model[indices], self._values[indices]
        ):
            return Finding(
                Kind.TIE,
                f"no node is wrong: an index differs because of a tie, within rounding, in {failing.title(position)}",
            )
        return Finding(
            Kind.ROUNDING, f"no node is wrong: rounding accumulates, and {failing.title(position)} magnifies it"
        )

    def _is_wrong(self, group: Group) -> bool:
        (answer,) = self._failing.on_target(
            f"a cut of {len(group)} of the nodes", self._cutter.part(group, self._values)
        )
        return not all(against(name, array, self._values[name]).passed for name, array in answer.outputs.items())

    def _meets_the_rules(self, outputs: Tensors) -> bool:
        return all(
            against(name, outputs[name], self._values[name], rule).passed for name, rule in self._failing.rules.items()
        )

    def _errors(self, position: int, outputs: Tensors) -> list[OutputResult]:
        names = self._cutter.nodes[position].output
        return [against(name, outputs[name], self._values[name]) for name in names if name in outputs]

    def _table(self, group: Group) -> list[Row]:
        """A few nodes spread over the graph, and those around the culprit."""
        carriers = [p for p in self._carriers if self._cutter.nodes[p].op_type != "Constant"]
        near = [n + offset for n, p in enumerate(carriers) if p in group[:3] for offset in (-1, 0, 1)]
        spread = [step * (len(carriers) - 1) // (_SPREAD_ROWS - 1) for step in range(_SPREAD_ROWS)]
        rows = []
        for position in (carriers[n] for n in sorted({*near, *spread}) if 0 <= n < len(carriers)):
            node = self._failing.describe(position)
            errors = (size_of_error(self._errors(position, outputs)) for outputs in (self._in_model, self._alone))
            rows.append(Row(position, node.node, node.op_type, *errors))
        return rows
