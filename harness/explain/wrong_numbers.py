"""Explains wrong numbers."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from harness.explain.error_table import with_error_table
from harness.explain.failing_graph import FailingGraph
from harness.explain.finding import Finding, Group, Kind, NotSeenAgain, Undecided
from harness.explain.precision import lost_precision
from harness.explain.rounding import (
    beyond_rounding,
    compare_arrays,
    is_cancellation,
    is_one_step_off,
    is_rounding_of,
    is_summing,
    is_tie,
)
from harness.explain.shrinking import LARGEST_GROUP, shrink
from harness.models.graphs.widening import is_short_float
from harness.tensors.signature import Tensors

_MOST_VERIFIED = 12


def explain_numbers(failing: FailingGraph) -> Finding:
    """Runs every node both within the model and alone, and draws a conclusion from the two."""
    cutter, values = failing.cutter, failing.values
    upstream = cutter.ancestors(failing.criteria)
    reference_passes = failing.choose_reference(upstream)
    failing.learn_repeats()
    # Exposing a shape would stop it from being resolved, and so change what the engine is given.
    exposed = [position for position in upstream if cutter.from_shapes.isdisjoint(cutter.nodes[position].output)]
    names = list(dict.fromkeys([*failing.criteria, *cutter.tensors_of(exposed)]))
    parts = cutter.part(upstream, values, names), cutter.side_by_side(exposed, values)
    probes = [failing.probe(part, failing.target) for part in parts]
    ran = failing.prober.run(f"{len(exposed)} nodes, each alone and all exposed", *probes)
    in_model, alone = ran[0].outputs, ran[1].outputs

    finding = lost_precision(failing, upstream, in_model, reference_passes)
    if not finding and not reference_passes:
        finding = _fault_of_the_files(failing)
    if not finding:
        finding = first_wrong_alone(
            failing, upstream, alone, lambda name: failing.would_fail_the_case({name: alone[name]})
        )
    if not finding:
        finding = _without_a_wrong_node(failing, exposed, in_model, alone)
    return with_error_table(failing, finding, exposed, in_model, alone)


def first_wrong_alone(
    failing: FailingGraph, positions: Sequence[int], alone: Tensors, matters: Callable[[str], bool]
) -> Finding | None:
    """Finds the first node that is wrong although its inputs were the reference's, and whose wrong output `matters`."""
    cutter, values = failing.cutter, failing.values
    used = {name for position in positions for name in cutter.reads[position]} | set(failing.criteria)
    wrong = []
    for position in positions:
        node, inputs = cutter.nodes[position], [values[name] for name in cutter.reads[position] if name in values]
        for name in used.intersection(node.output, alone):
            actual, expected = alone[name], values[name]
            result = compare_arrays(name, actual, expected)
            if (
                result.passed
                or is_cancellation(node, inputs, result, expected)
                or is_one_step_off(node, actual, expected)
            ):
                continue
            is_slight = compare_arrays(name, actual, expected, failing.tolerated).passed
            wrong.append((is_slight, position, name, result.failure.text if result.failure else ""))
    # A node that is off by less than the case allows yields to one that is off by more.
    for _, position, name, fault in sorted(wrong)[:_MOST_VERIFIED]:
        if not matters(name):
            continue
        node = cutter.nodes[position]
        summary = f"{failing.title(position)} is wrong when given {failing.reference.name}'s inputs: {fault}"
        others = {p for is_slight, p, _, _ in wrong if not is_slight or cutter.nodes[p].op_type == node.op_type}
        if node.input and node.input[0] in values and is_tie(node, values[node.input[0]], alone[name], values[name]):
            note = "the indices differ because of a tie: both pick equal values, though ONNX says which to take"
            return failing.blame(Kind.TIE, summary, [position], others).with_notes(note)
        return failing.blame(Kind.WRONG_NODE, summary, [position], others)
    return None


def _fault_of_the_files(failing: FailingGraph) -> Finding | None:
    """Explains a case that no reference passes. Returns None where the search can go on all the same."""
    plain = failing.on_target("the model as it is", failing.whole)
    if plain.error or not failing.meets_criteria(plain.outputs):
        # Exposing a model's tensors makes the reference round the short floats among them.
        if failing.references_agree or (failing.is_onnx and any(map(is_short_float, failing.values.values()))):
            return None
        raise Undecided(
            f"the reference, {failing.reference.name}, fails the case too, and in another way than the target"
        )
    agree = f"{failing.target.name} and {failing.reference.name} agree with each other and not with the file"
    if found := failing.prober.wrong_layout(replace(failing.job, target=failing.reference), failing.data_set):
        return Finding(Kind.LAYOUT, f"{agree}; {found}")
    return Finding(
        Kind.STALE,
        f"{agree}, so either an input or the expected tensor is wrong; check how the inputs were scaled and saved",
        notes=["only if the model or its inputs were changed on purpose is the expected tensor to be recorded again"],
    )


def _without_a_wrong_node(failing: FailingGraph, exposed: Sequence[int], in_model: Tensors, alone: Tensors) -> Finding:
    """Tells rounding from nodes that are only wrong together."""
    plain = failing.on_target("the model as it is", failing.whole)
    if plain.error:
        raise Undecided(f"on another try it failed in another way: {plain.error}")
    if failing.meets_criteria(plain.outputs):
        if not failing.job.case.stream and failing.is_as_expected(plain.outputs):
            raise NotSeenAgain
        agree = f"{failing.target.name} and {failing.reference.name} agree with each other"
        cause = "over the steps of the stream" if failing.job.case.stream else "to just past the tolerance"
        return _rounding(f"given the same inputs {agree}; the error builds up {cause}")
    if not beyond_rounding(plain.outputs, failing.values):
        return _small_error(failing, alone)
    exposing_hides_it = bool(in_model) and failing.meets_criteria(in_model)
    if alone and in_model and not exposing_hides_it and (magnified := _magnification(failing, exposed, in_model)):
        return magnified

    group = _smallest_wrong_group(failing)
    if len(group) > LARGEST_GROUP:
        return Finding(Kind.UNDECIDED, f"no node is wrong alone, and the error builds up over {len(group)} of them")
    if _cancels(failing, group):
        return _rounding(f"{failing.title(group[-1])} cancels its terms, and what is left is their rounding")
    if len(group) == 1:
        summary = f"{failing.title(group[0])} is wrong when cut out with {failing.reference.name}'s inputs"
        return failing.blame(Kind.WRONG_NODE, summary, group)
    summary = f"no node is wrong alone, but these {len(group)} are wrong together"
    notes = ["exposing the tensors between them hides the fault, which points to fusion"] if exposing_hides_it else []
    return failing.blame(Kind.WRONG_TOGETHER, summary, group).with_notes(*notes)


def _small_error(failing: FailingGraph, alone: Tensors) -> Finding:
    """Explains an error within rounding. Under the elementwise rule, a node can still ruin small elements."""
    for name, criteria in failing.criteria.items():
        position = failing.cutter.producers[name]
        is_elementwise = criteria.tolerance and criteria.tolerance.elementwise and not criteria.rules
        if not is_elementwise or name not in alone or is_summing(failing.cutter.nodes[position]):
            continue
        if failure := compare_arrays(name, alone[name], failing.values[name], criteria).failure:
            summary = f"{failing.title(position)} is wrong in its small elements: {failure.text}"
            return failing.blame(Kind.WRONG_NODE, summary, [position])
    return _rounding("rounding accumulates, and the tolerance is too tight for it")


def _magnification(failing: FailingGraph, exposed: Sequence[int], in_model: Tensors) -> Finding | None:
    """Blames rounding, if the first node that is far off does just what the reference does with the same inputs."""
    nodes, values = failing.cutter.nodes, failing.values
    far_off = beyond_rounding(in_model, values)
    position = next((p for p in exposed if not far_off.keys().isdisjoint(nodes[p].output)), None)
    if position is None:
        return None
    node, title, ran = nodes[position], failing.title(position), failing.run_node_on_reference(position, in_model)
    if ran.error:
        return None
    if all(is_one_step_off(node, in_model[name], array) for name, array in ran.outputs.items()):
        return _rounding(f"from {title} on, quantized values round one step apart")
    if beyond_rounding(in_model, ran.outputs):
        return None
    indices = node.output[-1]
    if is_tie(node, values.get(node.input[0], values[indices]), in_model[indices], values[indices]):
        return Finding(Kind.TIE, f"no node is wrong: an index differs because of a tie, within rounding, in {title}")
    return _rounding(f"rounding accumulates, and {title} magnifies it")


def _smallest_wrong_group(failing: FailingGraph) -> Group:
    cutter = failing.cutter

    def is_wrong(group: Group) -> bool:
        part = cutter.part(group, failing.values)
        if not part.outputs:
            return False
        return failing.is_wrong(failing.on_target(f"a cut of {len(group)} of the nodes", part).outputs)

    upstream = cutter.ancestors(failing.criteria)
    return shrink([p for p in upstream if cutter.nodes[p].output[0] not in cutter.quantized_weights], is_wrong)


def _cancels(failing: FailingGraph, group: Group) -> bool:
    """Says whether the group ends in a cancellation: a fused multiply-add rounds once where two nodes round twice."""
    node, values = failing.cutter.nodes[group[-1]], failing.values
    if node.op_type not in ("Add", "Sub"):
        return False
    ran = failing.on_target("those nodes again", failing.cutter.part(group, values))
    terms = [values[name] for name in node.input if name in values]
    return not ran.error and all(is_rounding_of(terms, actual, values[name]) for name, actual in ran.outputs.items())


def _rounding(cause: str) -> Finding:
    return Finding(Kind.ROUNDING, f"no node is wrong: {cause}")
