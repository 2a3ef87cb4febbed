"""Goes into the body of a Loop, Scan, If or SequenceMap, where a finding blames such a node as a whole."""

import itertools
from collections.abc import Generator, Iterator
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper

from harness.comparison.tolerance import Criteria
from harness.explain.failing_graph import FailingGraph
from harness.explain.probes import ProbeResult
from harness.explain.rounding import beyond_rounding, compare_arrays, rounding_tolerance
from harness.models.graphs.cutting import Cutter, Part
from harness.models.graphs.graph import Graph, attribute_int, domain_of, opsets_of, subgraphs, tensor_info
from harness.results import Stage
from harness.tensors.containers import is_container, items_of
from harness.tensors.signature import Array, Tensors

MOST_ITERATIONS = 100
_FIRST_OPSET_OF_SCAN = 9  # before it, Scan had a batch axis


@dataclass(frozen=True)
class _Call:
    """One run of a subgraph."""

    body: onnx.GraphProto
    arguments: list[Array]
    place: str  # with `{}` for the node


# Is sent the results of each call, from which it makes the next.
_Calls = Generator[_Call, list[Array], None]


@dataclass(frozen=True)
class Body:
    """A subgraph that can run by itself, with the inputs that it had in the model."""

    failing: FailingGraph
    place: str  # as in "the body of Loop node 'decode', in iteration 2"


def has_a_body(failing: FailingGraph, position: int) -> bool:
    """Says whether the node has a subgraph that can be run by itself."""
    node = failing.cutter.nodes[position]
    if not failing.is_onnx or domain_of(node):
        return False
    if node.op_type == "Scan":
        return opsets_of(failing.whole.graph.proto)[""] >= _FIRST_OPSET_OF_SCAN
    return node.op_type in ("If", "Loop", "SequenceMap")


def failing_body(failing: FailingGraph, position: int, stage: Stage) -> Body | str:
    """Finds the first run of a node's subgraph that shows the node's fault, or says why there is none."""
    node = failing.cutter.nodes[position]
    if not failing.learn_inputs_of(position):
        return f"its subgraph was not examined, as {failing.reference.name} does not give its inputs"
    if stage is Stage.COMPARE:
        return _body_with_wrong_numbers(failing, position)
    whole = failing.on_target(f"{node.op_type} by itself", failing.cutter.part([position], failing.values), stage)
    # A fault of the importer or the compiler needs no particular values, and may lie in a branch that is not taken.
    runs = _runs(failing, position, stage) if stage is Stage.RUN else _each_subgraph(failing, position, stage)
    for place, part, _, ran in runs:
        if ran.fails_like(whole):
            return Body(failing.narrowed_to(part, dict.fromkeys(part.outputs, Criteria(None))), place)
    return "its subgraph does not fail so by itself"


def first_body(failing: FailingGraph, position: int) -> Body | None:
    """Returns the first run that a node makes of its subgraph, if it makes one that computes something."""
    if not (has_a_body(failing, position) and failing.learn_inputs_of(position)):
        return None
    if not (call := next(_calls(failing, position), None)):
        return None
    part, _ = _part_for(failing, call)
    place = call.place.format(failing.title(position))
    return (
        Body(failing.narrowed_to(part, dict.fromkeys(part.outputs, failing.tolerated)), place) if part.outputs else None
    )


def _body_with_wrong_numbers(failing: FailingGraph, position: int) -> Body | str:
    """Takes the first run that is past the case's tolerance, or else the first that is off by more than rounding."""
    tolerated, slightly_off, count = failing.tolerated, None, 0
    results = _results_that_matter(failing, position)
    for place, part, right, ran in _runs(failing, position, Stage.RUN):
        count += 1
        if ran.error or right.error:
            return slightly_off or f"its subgraph does not run by itself: {ran.error or right.error}"
        wrong = beyond_rounding({n: array for n, array in ran.outputs.items() if n in results}, right.outputs)
        if far_off := [n for n in wrong if not compare_arrays(n, wrong[n], right.outputs[n], tolerated).passed]:
            return Body(failing.narrowed_to(part, dict.fromkeys(far_off, tolerated)), place)
        if wrong and not slightly_off:
            criteria = {name: Criteria(rounding_tolerance(right.outputs[name])) for name in wrong}
            slightly_off = Body(failing.narrowed_to(part, criteria), place)
    limit = f" in the first {count} iterations" if count == MOST_ITERATIONS else ""
    return slightly_off or f"its subgraph is right by itself{limit}"


def _results_that_matter(failing: FailingGraph, position: int) -> set[str]:
    """Names the results of a node's subgraphs that go into those of its outputs which fail the case."""
    node = failing.cutter.nodes[position]
    ran = failing.on_target(f"{node.op_type} by itself", failing.cutter.part([position], failing.values))
    wrong = beyond_rounding(ran.outputs, failing.values)
    deciding = {name for name, array in wrong.items() if failing.would_fail_the_case({name: array})}
    places = [place for place, name in enumerate(node.output) if name in deciding]
    return {name for body in subgraphs(node) for name in _results_behind(node, body, places)}


def _results_behind(node: onnx.NodeProto, body: onnx.GraphProto, places: list[int]) -> set[str]:
    """Names the body's results for these outputs of its node, and those that they depend on from earlier iterations."""
    inputs, results = ([value.name for value in values] for values in (body.input, body.output))
    if node.op_type == "Loop":  # its body takes the iteration's number and the condition first, and gives the condition
        states, pending = inputs[1:], [results[0], *(results[place + 1] for place in places)]
    else:
        states = inputs[: len(inputs) - attribute_int(node, "num_scan_inputs", len(inputs))]
        pending = [results[place] for place in places]
    carried, cutter, found = dict(zip(states, results, strict=False)), Cutter(Graph(onnx.ModelProto(graph=body))), set()
    while pending:
        if (name := pending.pop()) not in found:
            found.add(name)
            pending += [carried[each] for each in (name, *cutter.read_by(cutter.ancestors([name]))) if each in carried]
    return found


def _runs(failing: FailingGraph, position: int, stage: Stage) -> Iterator[tuple[str, Part, ProbeResult, ProbeResult]]:
    """Runs the subgraph call after call, on the reference and on the target. The reference's results lead on."""
    calls = _calls(failing, position)
    call = next(calls, None)
    for _ in range(MOST_ITERATIONS):
        if not call:
            return
        place = call.place.format(failing.title(position))
        part, given = _part_for(failing, call)
        probes = failing.probe(part, failing.reference), failing.probe(part, failing.target, stage)
        right, ran = failing.prober.run(place, *probes) if part.outputs else (ProbeResult(), ProbeResult())
        yield place, part, right, ran
        known = given | right.outputs
        if any(value.name not in known for value in call.body.output):
            return
        try:
            call = calls.send([known[value.name] for value in call.body.output])
        except StopIteration:
            return


def _each_subgraph(failing: FailingGraph, position: int, stage: Stage) -> Iterator[tuple[str, Part, None, ProbeResult]]:
    node = failing.cutter.nodes[position]
    branches = [_branch(node, name) for name in ("then_branch", "else_branch")] if node.op_type == "If" else []
    for call in branches or itertools.islice(_calls(failing, position, at_least_once=True), 1):
        place, (part, _) = call.place.format(failing.title(position)), _part_for(failing, call)
        if part.outputs:
            yield place, part, None, failing.on_target(place, part, stage)


def _part_for(failing: FailingGraph, call: _Call) -> tuple[Part, Tensors]:
    """Returns a call as a part, with the values of those of its results that no node computes."""
    arguments = {value.name: array for value, array in zip(call.body.input, call.arguments, strict=True)}
    part = failing.cutter.subgraph(call.body, arguments, failing.values)
    results = (value.name for value in call.body.output if value.name not in part.outputs)
    return part, {name: part.value_of(name) for name in results}


def _calls(failing: FailingGraph, position: int, at_least_once: bool = False) -> _Calls:
    """Yields the calls that the node makes of its subgraph, as ONNX defines them. A Loop may make none."""
    node, part = failing.cutter.nodes[position], failing.cutter.part([position], failing.values)
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    inputs = [part.value_of(name) for name in node.input if name]
    if node.op_type == "If":
        yield _branch(node, "then_branch" if inputs[0].item() else "else_branch")
        return
    body = attributes["body"]
    if node.op_type == "Loop":
        limit, condition = (
            part.value_of(name).item() if name and not at_least_once else None for name in node.input[:2]
        )
        yield from _iterations(body, limit, condition, [part.value_of(name) for name in node.input[2:]])
    elif node.op_type == "Scan":
        scanned = attributes["num_scan_inputs"]
        axes, directions = (attributes.get(f"scan_input_{key}", [0] * scanned) for key in ("axes", "directions"))
        each = zip(inputs[-scanned:], axes, directions, strict=True)
        state, series = inputs[:-scanned], [np.moveaxis(x, axis, 0)[:: -1 if back else 1] for x, axis, back in each]
        for number in range(len(series[0])):
            arguments = [*state, *(np.array(elements[number], elements.dtype) for elements in series)]
            state = (yield _iteration(body, arguments, number))[: len(state)]
    else:
        for number in range(len(inputs[0])):
            yield _iteration(body, [items_of(each)[number] if is_container(each) else each for each in inputs], number)


def _iterations(body: onnx.GraphProto, limit: int | None, condition: bool | None, state: list[Array]) -> _Calls:
    """Yields a Loop's iterations. Without a condition at the start, that of the body is ignored."""
    shapes = [(1,) * len(tensor_info(value.type).dims or ()) for value in body.input[:2]]
    for number in itertools.count() if limit is None else range(limit):
        if condition is False:
            return
        arguments = [np.full(shapes[0], number, np.int64), np.full(shapes[1], True), *state]
        goes_on, *results = yield _iteration(body, arguments, number)
        state, condition = results[: len(state)], None if condition is None else bool(goes_on.item())


def _iteration(body: onnx.GraphProto, arguments: list[Array], number: int) -> _Call:
    return _Call(body, arguments, f"the body of {{}}, in iteration {number}")


def _branch(node: onnx.NodeProto, name: str) -> _Call:
    return _Call(helper.get_node_attr_value(node, name), [], f"the {name} of {{}}")
