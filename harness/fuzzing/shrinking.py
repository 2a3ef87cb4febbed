"""Shrinks a failing trial: takes away, one by one, all that it does not need in order to fail."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from harness.fuzzing import values
from harness.fuzzing.examples import Examples, load_examples
from harness.fuzzing.facts import ASKED_FOR, SET, SHAPE_OR_OPSET, Fact, facts_of, plain_dtype
from harness.fuzzing.faults import EngineFault, Outcome, Verdict
from harness.fuzzing.references import with_agreed_values
from harness.fuzzing.tester import Setup, tester
from harness.fuzzing.trial import Node, Trial, at_opset, dtypes_of
from harness.workers.link import Link

_MOST_RUNS = 100
# What a run counts as if it ends so. An engine takes long to start again, and a hang takes the whole time limit.
_COSTS = {Outcome.CRASH: 8, Outcome.TIMEOUT: 50}
_RERUNS = 3  # for a failure that comes and goes


@dataclass(frozen=True)
class Suspect:
    """A failing trial, with what it takes to shrink it."""

    trial: Trial
    setup: Setup
    latest_opset: int
    examples: Path
    known: Sequence[EngineFault]
    operators: Sequence[str]  # that the run tries


def shrunk(suspect: Suspect, link: Link) -> tuple[Trial, EngineFault] | None:
    """Returns the simplest form of a trial that still fails alike, with its fault, or None if it passes now."""
    verdicts = (tester().verdict(suspect.trial, suspect.setup) for _ in range(_RERUNS))
    if not (verdict := next((each for each in verdicts if each.outcome.is_failure), None)):
        return None
    shrinker = _Shrinker(suspect, verdict)
    shrinker.run()
    if "Identity" in suspect.operators:
        shrinker = shrinker.shown_by_identity() or shrinker
    return shrinker.best, EngineFault(shrinker.best.operators, shrinker.verdict, shrinker.needs())


class _Shrinker:
    def __init__(self, suspect: Suspect, verdict: Verdict) -> None:
        self.best, self.verdict = suspect.trial, verdict
        self._suspect, self._runs_left = suspect, _MOST_RUNS
        self._results: dict[bytes, tuple[Trial, Verdict] | None] = {}
        self._adopted: set[bytes] = set()

    def run(self) -> None:
        # A node that fails by itself, in whatever way, is the likely cause of its graph's failure.
        for node in self.best.nodes if len(self.best.nodes) > 1 else ():
            if (result := self._result_of(self.best.with_nodes([node]))) and result[1].outcome.is_failure:
                self.best, self.verdict = result
                break
        if any(fault.explains(facts_of(self.best), self.verdict) for fault in self._suspect.known):
            return
        for larger in _enlarged(self.best) if not all(array.size for array in self.best.computed.values()) else ():
            if (result := self._result_of(larger)) and result[1] == self.verdict and not _is_special(result[0]):
                self.best = result[0]
                break
        steps = [_fewer_nodes, _fewer_attributes, _fewer_tensors, _usual_constants, self._latest_opset]
        steps += [_plain_dtypes, _plain_values, _smaller_dims, _plain_shapes]
        before = None
        while before is not self.best and self._runs_left > 0:
            before = self.best
            for step in steps:
                while self._adopt_first(step(self.best)):
                    pass
        for alternatives in _alternatives(self.best, load_examples(self._suspect.examples)):
            self._adopt_if_all_fail(alternatives)

    def shown_by_identity(self) -> "_Shrinker | None":
        """Returns the shrunk failure of an Identity, if that fails alike on one of the best trial's inputs.

        The fault then lies in how the engine takes in such a tensor, and would give a finding for every operator.
        """
        needed, outcome = {fact.claim for fact in self.needs()}, self.verdict.outcome
        if not needed or self.best.operators == ("Identity",):
            return None
        self._runs_left = len(self.best.data) * max(_COSTS.values())
        for name, array in self.best.data.items():
            node = Node("Identity", self.best.opset, (name,), (f"{name}_copy",))
            copy = Trial((node,), {name: array}, self.best.constants & {name}, computed={node.outputs[0]: array})
            has_what_is_needed = needed.issubset(fact.claim for fact in facts_of(copy))
            if has_what_is_needed and (result := self._result_of(copy)) and result[1].outcome is outcome:
                shrinker = _Shrinker(replace(self._suspect, trial=result[0], known=()), result[1])
                shrinker.run()
                if shrinker.needs():  # else Identity is simply broken, which says nothing of this fault
                    return shrinker
        return None

    def needs(self) -> frozenset[Fact]:
        """Returns the unusual facts of the best trial, but for those that no valid trial was seen to do without."""
        unusual = _unusual(self.best)
        others = [_unusual(trial) for trial, verdict in filter(None, self._results.values()) if verdict != self.verdict]
        needs = [fact for fact in unusual if fact.is_special or any(fact not in other for other in others)]
        # Some can only be removed together, as a training mode and the outputs that it adds.
        together = [fact for fact in unusual if fact.claim in (SET, ASKED_FOR)]
        # Which shapes show a fault often depends on its data, so they tell faults apart only where nothing else does.
        shapes = needs if len(self.best.nodes) == 1 else []
        return frozenset([fact for fact in needs if fact.aspect != SHAPE_OR_OPSET] or together or shapes)

    def _adopt_first(self, candidates: Iterator[Trial]) -> bool:
        """Takes the first candidate that fails alike. None is taken twice, since two changes can undo each other."""
        for candidate in candidates:
            result = _key_of(candidate) not in self._adopted and self._result_of(candidate)
            # A smaller dim can leave the result empty, which is no simpler.
            if result and result[1] == self.verdict and _is_special(result[0]) <= _is_special(self.best):
                self.best = result[0]
                self._adopted.add(_key_of(candidate))
                return True
        return False

    def _adopt_if_all_fail(self, alternatives: list[Callable[[Trial], Trial]]) -> None:
        """Where any choice but the usual one fails, takes the first. Each find of the fault then shrinks alike."""
        first = None
        for alternative in alternatives:
            if result := self._result_of(alternative(self.best)):
                if result[1] != self.verdict:
                    return
                first = first or result[0]
        self.best = first or self.best

    def _result_of(self, candidate: Trial) -> tuple[Trial, Verdict] | None:
        """Runs a candidate, unless it is invalid or the runs are used up."""
        candidate, key = replace(candidate, computed={}), _key_of(candidate)
        if key not in self._results and self._runs_left > 0:
            valid = tester().on_the_references(with_agreed_values, candidate)
            verdict = valid and tester().verdict(valid, self._suspect.setup)
            self._runs_left -= _COSTS.get(verdict.outcome, 1) if verdict else 0
            self._results[key] = (valid, verdict) if verdict and verdict.outcome is not Outcome.ROUNDING else None
        return self._results.get(key)

    def _latest_opset(self, trial: Trial) -> Iterator[Trial]:
        if trial.opset != self._suspect.latest_opset:
            yield at_opset(trial, self._suspect.latest_opset)


def _key_of(trial: Trial) -> bytes:
    structure = repr((trial.nodes, sorted(trial.constants), sorted(trial.exposed))).encode()
    return structure + b"".join(f"{a.dtype}{a.shape}".encode() + a.tobytes() for a in trial.given.values())


def _unusual(trial: Trial) -> set[Fact]:
    return {fact for fact in facts_of(trial) if fact.is_unusual}


def _is_special(trial: Trial) -> bool:
    return any(fact.is_special for fact in facts_of(trial))


def _with_node(trial: Trial, position: int, *replacement: Node) -> Trial:
    return trial.with_nodes([*trial.nodes[:position], *replacement, *trial.nodes[position + 1 :]])


def _fewer_nodes(trial: Trial) -> Iterator[Trial]:
    """Cuts a node out, or lets its readers take its input."""
    if trial.exposed:
        yield replace(trial, exposed=frozenset())
    for position, node in reversed(list(enumerate(trial.nodes))) if len(trial.nodes) > 1 else ():
        yield (without := _with_node(trial, position))
        if node.outputs[0] in without.given:
            yield replace(without, constants=without.constants | {node.outputs[0]})
            if node.inputs:
                others = [each.renamed({node.outputs[0]: node.inputs[0]}) for each in without.nodes]
                yield trial.with_nodes(others)


def _fewer_attributes(trial: Trial) -> Iterator[Trial]:
    for position, node in enumerate(trial.nodes):
        for name in node.attributes:
            if not node.schema.attributes[name].required:
                yield _with_node(trial, position, node.with_attribute(name, None))


def _fewer_tensors(trial: Trial) -> Iterator[Trial]:
    for position, node in enumerate(trial.nodes):
        for slot, _, _ in node.given_inputs():
            if slot >= node.schema.min_input:
                yield _with_node(trial, position, node.with_input(slot, ""))
        for count in range(node.schema.min_output, len(node.outputs)):
            yield _with_node(trial, position, replace(node, outputs=node.outputs[:count]))


def _usual_constants(trial: Trial) -> Iterator[Trial]:
    """Feeds the data, and makes constants of the settings."""
    unusual = trial.constants ^ (trial.given.keys() - trial.data.keys())
    for names in [unusual, *({name} for name in sorted(unusual))] if unusual else []:
        yield replace(trial, constants=trial.constants.symmetric_difference(names))


def _cast(trial: Trial, names: Sequence[str], dtype: np.dtype) -> Trial:
    with np.errstate(all="ignore"):
        return trial.with_values({name: trial.given[name].astype(dtype) for name in names if name in trial.given})


def _plain_dtypes(trial: Trial) -> Iterator[Trial]:
    for dtype in dict.fromkeys(array.dtype for array in trial.given.values()):
        if dtype not in (np.float32, np.int64):
            yield _cast(trial, [name for name, array in trial.given.items() if array.dtype == dtype], np.dtype("f"))
    for node in trial.nodes:
        for _, name, declared in node.given_inputs():
            if name in trial.given and trial.given[name].dtype != (plain := plain_dtype(dtypes_of(declared))):
                yield _cast(trial, node.of_one_type(name), plain)


def _plain_values(trial: Trial) -> Iterator[Trial]:
    """Takes out NaN, the infinities and the extremes, but not their signs. Then tries values in every domain."""
    for name, array in trial.given.items():
        sizes = np.abs(array.astype(float))
        masks = [
            ~(sizes < values.EXTREME),
            np.isnan(sizes),
            np.isinf(sizes),
            np.isfinite(sizes) & (sizes >= values.EXTREME),
        ]
        ordinary = (np.resize([2, 3, 1], array.shape) * np.where(array < 0, -1, 1)).astype(array.dtype)
        yield from (trial.with_values({name: np.where(mask, ordinary, array)}) for mask in masks if mask.any())
    if not all(np.isfinite(array).all() for array in trial.computed.values()):
        floats = {name: array for name, array in trial.given.items() if array.dtype.kind == "f"}
        for tame in ([0.25, 0.75, 0.5], [2, 3, 1.5]):
            new = {name: np.resize(np.array(tame, array.dtype), array.shape) for name, array in floats.items()}
            if not any(np.array_equal(new[name], floats[name]) for name in floats):
                yield trial.with_values(new)


def _enlarged(trial: Trial) -> Iterator[Trial]:
    """Repeats the data along its last axes, or along all. A result may be empty only because the data is small."""
    data = trial.data
    for axes in (2, 8):
        yield trial.with_values({name: np.tile(array, [3] * min(axes, array.ndim)) for name, array in data.items()})


def _smaller_dims(trial: Trial) -> Iterator[Trial]:
    """Changes a size in all tensors that have it, or on one axis. An empty dim gets elements, and others lose some."""
    data = trial.data
    places = [(name, axis - a.ndim, size) for name, a in data.items() for axis, size in enumerate(a.shape)]
    for old in sorted({size for _, _, size in places} - {1}, key=lambda size: -size if size else -np.inf):
        everywhere = [(name, axis) for name, axis, size in places if size == old]
        by_axis = [[place for place in everywhere if place[1] == axis] for axis in sorted({a for _, a in everywhere})]
        for group in [everywhere, *by_axis] if len(by_axis) > 1 else by_axis:
            for kept in [np.arange(2), np.arange(1)] if not old else _parts_of(old):
                new = dict(data)
                for name, axis in group:
                    new[name] = _along(new[name], axis, kept)
                yield trial.with_values(new)


def _plain_shapes(trial: Trial) -> Iterator[Trial]:
    """Broadcasts the data beforehand, drops a leading dim of 1, or makes vectors of scalars."""
    data = trial.data
    if len({array.shape for array in data.values()}) > 1:
        with contextlib.suppress(ValueError):
            yield trial.with_values(dict(zip(data, np.broadcast_arrays(*data.values()), strict=True)))
    rank = max((array.ndim for array in data.values()), default=1)
    highest = {name: array for name, array in data.items() if array.ndim == rank}
    if rank > 1 and all(len(array) == 1 for array in highest.values()):
        yield trial.with_values({name: array[0] for name, array in highest.items()})
    if rank == 0:
        yield trial.with_values({name: array[None] for name, array in data.items()})


def _parts_of(size: int) -> list[np.ndarray]:
    """Returns the indices to keep of a dim: the first two, either half, or just one."""
    half = (size + 1) // 2
    return [np.arange(2)] * (size > 4) + [np.arange(half), np.arange(size - half, size)]


def _along(array: np.ndarray, axis: int, kept: np.ndarray) -> np.ndarray:
    if array.shape[axis]:
        return np.take(array, kept, axis)
    dims = list(array.shape)
    dims[axis] = len(kept)
    return values.data(np.random.default_rng(0), dims, array.dtype)


def _alternatives(trial: Trial, examples: Examples) -> Iterator[list[Callable[[Trial], Trial]]]:
    """Yields, for each text attribute or dtype that is not the usual one, the changes to all such choices."""
    for position, node in enumerate(trial.nodes):
        for name, value in node.attributes.items():
            if isinstance(value, str) and (default := node.default_of(name)) not in (None, value):
                choices = [choice for choice in values.choices_for(node, name, examples) if choice != default]
                yield [partial(_with_attribute, position, name, choice) for choice in choices]
        for _, name, declared in node.given_inputs():
            allowed, alike = dtypes_of(declared), node.of_one_type(name)
            if name == alike[0] and trial.values[name].dtype != (plain := plain_dtype(allowed)):
                yield [partial(_cast, names=alike, dtype=dtype) for dtype in allowed if dtype != plain]


def _with_attribute(position: int, name: str, value: str, trial: Trial) -> Trial:
    return _with_node(trial, position, trial.nodes[position].with_attribute(name, value))
