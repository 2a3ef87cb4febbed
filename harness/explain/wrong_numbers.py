"""Explains wrong numbers."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from harness.comparison.criteria import Criteria
from harness.comparison.tolerance import Tolerance
from harness.explain.error_table import ErrorTable
from harness.explain.failing_graph import FailingGraph, Undecided
from harness.explain.finding import Conclusion, Finding, Group, Kind
from harness.explain.precision import lost_precision
from harness.explain.rounding import against, is_cancellation, is_one_step_off, is_rounding_of, is_summing, is_tie
from harness.explain.shrinking import shrink
from harness.models.graphs.widening import is_short_float
from harness.tensors.signature import Tensors

_MOST_VERIFIED, _LARGEST_GROUP = 12, 24


def explain_numbers(failing: FailingGraph) -> Conclusion:
    return _Search(failing).conclude()


def first_wrong_alone(
    failing: FailingGraph, positions: Sequence[int], alone: Tensors, matters: Callable[[str], bool]
) -> Conclusion | None:
    """The first node that is wrong although its inputs were the reference's, and whose wrong output `matters`."""
    cutter, values = failing.cutter, failing.values
    used = {name for position in positions for name in cutter.reads[position]} | set(failing.rules)
    # A rule such as top_k means nothing for a tensor in the middle.
    rule = Criteria(next(iter(failing.rules.values())).tolerance or Tolerance(0.05))
    wrong = []
    for position in positions:
        node, inputs = cutter.nodes[position], [values[name] for name in cutter.reads[position] if name in values]
        for name in used.intersection(node.output, alone):
            result = against(name, alone[name], values[name])
            is_rounding = is_cancellation(node, inputs, result, values[name]) or is_one_step_off(
                node, alone[name], values[name]
            )
            if not result.passed and not is_rounding:
                wrong.append((against(name, alone[name], values[name], rule).passed, position, name, result))
    # A node that is off by less than the case allows yields to one that is off by more.
    wrong.sort(key=lambda item: item[:3])
    if not (first := next((item for item in wrong[:_MOST_VERIFIED] if matters(item[2])), None)):
        return None
    _, position, name, result = first
    fault = result.failure.text if result.failure else ""
    summary = f"{failing.title(position)} is wrong when given {failing.reference.name}'s inputs: {fault}"
    finding = Finding(Kind.WRONG_NODE, summary)
    node = cutter.nodes[position]
    if node.input and node.input[0] in values and is_tie(node, values[node.input[0]], alone[name], values[name]):
        finding.kind = Kind.TIE
        finding.notes.append(
            "the indices differ because of a tie: both pick equal values, though ONNX says which to take"
        )
    others = {other for is_slight, other, _, _ in wrong if not is_slight or cutter.nodes[other].op_type == node.op_type}
    return Conclusion(finding, (position,), tuple(sorted(others - {position})))


def _fault_of_the_files(failing: FailingGraph) -> Finding:
    """The engines agree, which does not say whether it is an input or the expected tensor that is wrong."""
    agree = f"{failing.job.target.name} and {failing.reference.name} agree with each other and not with the file"
    if found := failing.prober.wrong_layout(replace(failing.job, target=failing.reference), failing.data_set):
        return Finding(Kind.LAYOUT, f"{agree}; {found}")
    return Finding(
        Kind.STALE,
        f"{agree}, so either an input or the expected tensor is wrong; check how the inputs were scaled and saved",
        notes=["only if the model or its inputs were changed on purpose is the expected tensor to be recorded again"],
    )


class _Search:
    """Runs every node both within the model and alone, and draws a conclusion from the two."""

    def __init__(self, failing: FailingGraph) -> None:
        self._failing, self._cutter, self._values = failing, failing.cutter, failing.values
        self._upstream = failing.cutter.ancestors(failing.rules)
        # Exposing a shape would stop it from being resolved, and so change what the engine is given.
        self._carriers = [
            p for p in self._upstream if self._cutter.from_shapes.isdisjoint(self._cutter.nodes[p].output)
        ]
        self._in_model: Tensors = {}
        self._alone: Tensors = {}
        self._second_opinion: Tensors | None = None

    def conclude(self) -> Conclusion:
        failing, cutter = self._failing, self._cutter
        is_trusted = self._find_a_reference()
        names = list(dict.fromkeys([*failing.rules, *cutter.tensors_of(self._carriers)]))
        exposed, apart = (
            cutter.part(self._upstream, self._values, names),
            cutter.side_by_side(self._carriers, self._values),
        )
        answers = failing.on_target(f"{len(self._carriers)} nodes, each alone and all exposed", exposed, apart)
        self._in_model, self._alone = (answer.outputs for answer in answers)
        conclusion = lost_precision(failing, self._upstream, self._in_model, is_trusted)
        if not conclusion and not is_trusted:
            conclusion = self._with_no_reference_that_passes()
        conclusion = conclusion or self._wrong_alone() or self._without_a_wrong_node()
        table = ErrorTable(failing, self._carriers, self._in_model, self._alone)
        marked = (*conclusion.group, *conclusion.others)
        conclusion.finding.table, conclusion.finding.curve = table.rows(marked), table.curve(marked)
        return conclusion

    def _find_a_reference(self) -> bool:
        """Whether one passes the case. If none does, the values are those of the first that runs."""
        failing, running = self._failing, []
        for reference in failing.references:
            if failing.learn_values(self._upstream, [reference]):
                if failing.is_as_expected(self._values):
                    return True
                running.append((reference, dict(self._values)))
        if not running:
            raise Undecided(f"no reference runs the model: {failing.reference_error}")
        failing.reference = running[0][0]
        self._values.update(running[0][1])
        self._second_opinion = running[-1][1] if len(running) > 1 else None
        return False

    def _with_no_reference_that_passes(self) -> Conclusion | None:
        """None where the search can go on all the same."""
        failing = self._failing
        (plain,) = failing.on_target("the model as it is", failing.whole)
        if not plain.error and failing.meets_the_rules(plain.outputs):
            return Conclusion(_fault_of_the_files(failing))
        if self._second_opinion and failing.meets_the_rules(self._second_opinion):
            return None  # two references agree with each other, so their values can be trusted
        if failing.job.case.files.format.is_graph and any(map(is_short_float, self._values.values())):
            return None  # exposing its tensors made the reference round them
        raise Undecided(
            f"the reference, {failing.reference.name}, fails the case too, and in another way than the target"
        )

    def _wrong_alone(self) -> Conclusion | None:
        def matters(name: str) -> bool:
            return self._failing.would_fail_the_case({name: self._alone[name]})

        return first_wrong_alone(self._failing, self._upstream, self._alone, matters)

    def _without_a_wrong_node(self) -> Conclusion:
        failing = self._failing
        (plain,) = failing.on_target("the model as it is", failing.whole)
        if plain.error:
            raise Undecided(f"on another try it failed in another way: {plain.error}")
        if failing.meets_the_rules(plain.outputs):
            return self._agreement(plain.outputs)
        if all(against(name, plain.outputs[name], self._values[name]).passed for name in failing.rules):
            return self._small_error()
        if (
            self._alone
            and self._in_model
            and not failing.meets_the_rules(self._in_model)
            and (magnified := self._magnification())
        ):
            return Conclusion(magnified)
        group = shrink(
            [p for p in self._upstream if self._cutter.nodes[p].output[0] not in self._cutter.quantized_weights],
            self._is_wrong,
        )
        if self._cancels(group):
            cause = f"{failing.title(group[-1])} cancels its terms, and what is left is their rounding"
            return Conclusion(Finding(Kind.ROUNDING, f"no node is wrong: {cause}"))
        if len(group) == 1:
            summary = f"{failing.title(group[0])} is wrong when cut out with {failing.reference.name}'s inputs"
            return Conclusion(Finding(Kind.WRONG_NODE, summary), group)
        if len(group) > _LARGEST_GROUP:
            return Conclusion(
                Finding(Kind.UNDECIDED, f"no node is wrong alone, and the error builds up over {len(group)} of them")
            )
        finding = Finding(Kind.WRONG_TOGETHER, f"no node is wrong alone, but these {len(group)} are wrong together")
        if self._in_model and failing.meets_the_rules(self._in_model):
            finding.notes.append("exposing the tensors between them hides the fault, which points to fusion")
        return Conclusion(finding, group)

    def _agreement(self, outputs: Tensors) -> Conclusion:
        failing = self._failing
        if not failing.job.case.stream and failing.is_as_expected(outputs):
            raise Undecided("it did not fail on another try; if it fails only at times, try --repeat")
        agree = f"{failing.job.target.name} and {failing.reference.name} agree with each other"
        cause = "over the steps of the stream" if failing.job.case.stream else "to just past the tolerance"
        return Conclusion(
            Finding(Kind.ROUNDING, f"no node is wrong: given the same inputs {agree}; the error builds up {cause}")
        )

    def _small_error(self) -> Conclusion:
        """Under the elementwise rule, a node can ruin small elements and still be right on the whole."""
        failing = self._failing
        for name, rule in failing.rules.items():
            position = self._cutter.producers[name]
            is_elementwise = rule.tolerance and rule.tolerance.elementwise
            if (
                is_elementwise
                and not rule.rules
                and name in self._alone
                and not is_summing(self._cutter.nodes[position])
            ):
                result = against(name, self._alone[name], self._values[name], rule)
                if result.failure:
                    summary = f"{failing.title(position)} is wrong in its small elements: {result.failure.text}"
                    return Conclusion(Finding(Kind.WRONG_NODE, summary), (position,))
        return Conclusion(
            Finding(Kind.ROUNDING, "no node is wrong: rounding accumulates, and the tolerance is too tight for it")
        )

    def _magnification(self) -> Finding | None:
        """Whether the first node that is far off does just what the reference would do with the same inputs."""
        failing = self._failing
        position = next((p for p in self._carriers if self._is_far_off(p)), None)
        if position is None:
            return None
        node = self._cutter.nodes[position]
        part = self._cutter.part([position], self._values | self._in_model)
        answer = failing.on(
            failing.reference, f"{node.op_type} on {failing.reference.name}, with the target's inputs", part
        )
        if answer.error:
            return None
        if all(is_one_step_off(node, self._in_model[name], array) for name, array in answer.outputs.items()):
            return Finding(
                Kind.ROUNDING,
                f"no node is wrong: from {failing.title(position)} on, quantized values round one step apart",
            )
        if not all(against(name, self._in_model[name], array).passed for name, array in answer.outputs.items()):
            return None
        indices = node.output[-1]
        data = self._values.get(node.input[0], self._values[indices])
        if is_tie(node, data, self._in_model[indices], self._values[indices]):
            cause = f"an index differs because of a tie, within rounding, in {failing.title(position)}"
            return Finding(Kind.TIE, f"no node is wrong: {cause}")
        return Finding(
            Kind.ROUNDING, f"no node is wrong: rounding accumulates, and {failing.title(position)} magnifies it"
        )

    def _cancels(self, group: Group) -> bool:
        """A fused multiply-add rounds once where two nodes round twice."""
        node = self._cutter.nodes[group[-1]]
        if node.op_type not in ("Add", "Sub") or len(group) > _LARGEST_GROUP:
            return False
        (answer,) = self._failing.on_target("those nodes again", self._cutter.part(group, self._values))
        terms = [self._values[name] for name in node.input if name in self._values]
        return not answer.error and all(
            is_rounding_of(terms, got, self._values[n]) for n, got in answer.outputs.items()
        )

    def _is_far_off(self, position: int) -> bool:
        names = [name for name in self._cutter.nodes[position].output if name in self._in_model]
        return not all(against(name, self._in_model[name], self._values[name]).passed for name in names)

    def _is_wrong(self, group: Group) -> bool:
        part = self._cutter.part(group, self._values)
        return bool(part.outputs) and self._failing.is_wrong(
            self._failing.on_target(f"a cut of {len(group)} of the nodes", part)[0]
        )
