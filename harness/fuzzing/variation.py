"""Changes to a trial of one node. They go by the operator's schema, and know no operator by name.

Each draws blindly, and may raise or give an invalid model. The caller keeps only what a reference accepts.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from harness.fuzzing import values
from harness.fuzzing.examples import Examples
from harness.fuzzing.trial import Node, Parameter, Trial, at_opset, dtypes_of
from harness.fuzzing.values import Random, pick
from harness.tensors.signature import Array

_DIMS = (0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6, 7, 8, 9, 16, 17, 33)  # the last ones are past a vector's width
_MOST_REPAIRS = 32


class Varier:
    """Makes one random change at a time."""

    def __init__(self, rng: Random, examples: Examples, opsets: Sequence[int]) -> None:
        self._rng, self._examples, self._opsets = rng, examples, opsets

    def variants(self, trial: Trial) -> Iterator[Trial]:
        """Yields the trial with one change, and then other ways to make that change, in case it is invalid."""
        yield (changed := self._changed(trial))
        # A count of groups, blocks or heads has to divide some of the dims.
        before = trial.nodes[0].attributes
        for name, count in changed.nodes[0].attributes.items():
            if isinstance(count, int) and 1 < count <= 4 and count != before.get(name) and "axis" not in name:
                shapes = {name: array.shape for name, array in list(changed.given.items())[:3]}
                choices = list(itertools.product(*(_multiples(shape, count) for shape in shapes.values())))
                for index in self._rng.permutation(len(choices))[:_MOST_REPAIRS]:
                    yield self.with_dims(changed, dict(zip(shapes, choices[index], strict=True)))

    def _changed(self, trial: Trial) -> Trial:
        """Makes one change. An operator with many attributes has them changed more often."""
        (node,) = trial.nodes
        changes: list[Callable[[Trial, Node], Trial]] = []
        changes += [self._dims] * 4 + [self._rank, self._dtype, self._values] * 2
        changes += [self._opset, self._constants] * 2 + [self._special_values] * 3
        changes += [self._attribute] * min(3 * len(node.schema.attributes), 14)
        changes += [self._setting] * min(3 * len(settings_and_indices(node)), 8)
        changes += [self._broadcast] * (3 if len(node.inputs) > 1 else 0)
        changes += [self._optional_input] * min(2 * (node.schema.max_input - node.schema.min_input), 3)
        changes += [self._outputs] * (node.schema.max_output > node.schema.min_output)
        return replace(pick(self._rng, changes)(trial, node), computed={})

    def _redrawn(self, array: Array, dims: Sequence[int], dtype: np.dtype | None = None) -> Array:
        is_positive = bool(array.size and (array > 0).all() and self._rng.random() < 0.5)
        return values.data(self._rng, dims, dtype or array.dtype, is_positive)

    def with_dims(self, trial: Trial, dims: dict[str, list[int]]) -> Trial:
        """Gives tensors other dims. Data is drawn anew, while indices and settings are repeated or cut."""
        settings, new = settings_and_indices(trial.nodes[0]), {}
        for name, array in trial.given.items():
            if name in dims and tuple(dims[name]) != array.shape:
                new[name] = np.resize(array, dims[name]) if name in settings else self._redrawn(array, dims[name])
        return trial.with_values(new)

    def _dims(self, trial: Trial, node: Node) -> Trial:
        """Changes one size everywhere, or on one axis of all tensors, or here and there."""
        rng = self._rng
        dims = {name: list(trial.given[name].shape) for name in node.inputs if name in trial.data}
        shape = pick(rng, [each for each in dims.values() if each])
        axis = -1 - int(rng.integers(len(shape)))
        old, new, how = shape[axis], pick(rng, _DIMS), pick(rng, ["everywhere", "on the axis", "here and there"])

        def is_changed(size: object, other_axis: int | None = None) -> bool:
            return size == old and (
                other_axis == axis if how == "on the axis" else how == "everywhere" or rng.random() < 0.5
            )

        for each in dims.values():
            each[:] = [new if is_changed(size, at - len(each)) else size for at, size in enumerate(each)]
        # A kernel's size or a count of groups follows the dims.
        for name in sorted(node.schema.attributes):
            value = node.attributes.get(name, node.default_of(name))
            if isinstance(value, list) and "shape" in name:
                node = node.with_attribute(
                    name, [new if is_changed(v, at - len(value)) else v for at, v in enumerate(value)]
                )
            elif ("group" in name or "num" in name) and new and is_changed(value):
                node = node.with_attribute(name, new)
        return self.with_dims(trial.with_nodes([node]), dims)

    def _rank(self, trial: Trial, node: Node) -> Trial:
        """Adds an axis or drops one, in all tensors of the first one's rank and in the lists that go by axis."""
        rng, rank = self._rng, _rank_of(trial)
        size = [pick(rng, _DIMS[1:12])] if rng.random() < 0.5 else []
        is_first = rng.random() < 0.5

        def changed(items: Sequence[int], added: list[int]) -> list[int]:
            if size:
                return [*added, *items] if is_first else [*items, *added]
            return list(items[1:] if is_first else items[:-1])

        def by_axis(items: list[int]) -> list[int]:
            if len(items) in (rank, rank - 2):  # for every axis, or for the spatial ones
                return changed(items, items[:1] if is_first else items[-1:])
            if items and len(items) in (2 * rank, 2 * rank - 4):  # the starts, and then the ends
                return by_axis(items[: len(items) // 2]) + by_axis(items[len(items) // 2 :])
            return items

        dims = {name: changed(array.shape, size) for name, array in trial.data.items() if array.ndim == rank}
        settings = {name: trial.given[name] for name in node.settings}
        lists = {name: np.array(by_axis(a.tolist()), a.dtype) for name, a in settings.items() if a.ndim == 1}
        for name, value in node.attributes.items():
            if isinstance(value, list):
                is_order = sorted(value) == list(range(rank)) and name == "perm"
                node = node.with_attribute(
                    name, rng.permutation(rank + (1 if size else -1)).tolist() if is_order else by_axis(value)
                )
        return self.with_dims(trial.with_nodes([node]).with_values(lists), dims)

    def _broadcast(self, trial: Trial, node: Node) -> Trial:
        """Gives one input fewer axes, or dims of 1, where the schema speaks of broadcasting."""
        inputs = [(name, each) for _, name, each in node.given_inputs() if _may_broadcast(node, each)]
        name, _ = pick(self._rng, inputs)
        full = np.broadcast_shapes(*(trial.given[other].shape for other, _ in inputs))
        dims = [size if self._rng.random() < 0.6 else 1 for size in full]
        return self.with_dims(trial, {name: dims[self._rng.integers(len(dims) + 1) * self._rng.integers(2) :]})

    def _dtype(self, trial: Trial, node: Node) -> Trial:
        _, name, declared = pick(self._rng, list(node.given_inputs()))
        return self.with_dtype(trial, name, pick(self._rng, dtypes_of(declared)))

    def with_dtype(self, trial: Trial, name: str, dtype: np.dtype) -> Trial:
        """Gives an input another dtype, and with it all that the schema requires to be of its type."""
        (node,), new = trial.nodes, {}
        for other in node.of_one_type(name):
            array = trial.given[other]
            keeps_values = (
                other in settings_and_indices(node) or array.dtype.kind == dtype.kind == "f" or array.dtype == dtype
            )
            new[other] = array.astype(dtype) if keeps_values else self._redrawn(array, array.shape, dtype)
        return trial.with_values(new)

    def _values(self, trial: Trial, node: Node) -> Trial:
        data = {name: array for name, array in trial.given.items() if name not in settings_and_indices(node)}
        return trial.with_values({name: self._redrawn(array, array.shape) for name, array in data.items()})

    def _special_values(self, trial: Trial, node: Node) -> Trial:
        name = pick(self._rng, [name for name in trial.given if name not in settings_and_indices(node)])
        return trial.with_values({name: values.with_special_values(self._rng, trial.given[name])})

    def _setting(self, trial: Trial, node: Node) -> Trial:
        name, declared = pick(self._rng, list(settings_and_indices(node).items()))
        old = trial.given[name]
        return trial.with_values(
            {name: values.numbers(self._rng, node, declared.name, old, old.dtype, _rank_of(trial))}
        )

    def _attribute(self, trial: Trial, node: Node) -> Trial:
        name = pick(self._rng, sorted(node.schema.attributes))
        is_dropped = name in node.attributes and self._rng.random() < 0.25
        value = None if is_dropped else values.attribute(self._rng, node, name, _rank_of(trial), self._examples)
        return trial.with_nodes([node.with_attribute(name, value)])

    def _optional_input(self, trial: Trial, node: Node) -> Trial:
        """Leaves an input out, or adds one with the shape of another, or with one of its dims."""
        rng, schema = self._rng, node.schema
        position = int(rng.integers(min(schema.max_input, max(len(schema.inputs), len(node.inputs) + 1))))
        if position < len(node.inputs) and node.inputs[position]:
            return trial.with_nodes([node.with_input(position, "")])
        name = f"input{position}"
        node = node.with_input(position, name)
        declared = next(each for _, other, each in node.given_inputs() if other == name)
        alike = [trial.given[other] for other in node.of_one_type(name) if other != name]
        dtype = alike[0].dtype if alike else pick(rng, dtypes_of(declared))
        if name in settings_and_indices(node):
            array = values.numbers(rng, node, declared.name, None, dtype, _rank_of(trial))
        else:
            shape = pick(rng, list(trial.given.values())).shape
            array = values.data(rng, pick(rng, [shape, shape, shape[:1], shape[1:2], shape[-1:], ()]), dtype)
        constants = trial.constants.union([name] if node.is_setting(position) else [])
        return Trial((node,), trial.given | {name: array}, constants)

    def _outputs(self, trial: Trial, node: Node) -> Trial:
        count = self._rng.integers(node.schema.min_output, min(node.schema.max_output, 4), endpoint=True)
        return trial.with_nodes([replace(node, outputs=tuple(f"output{number}" for number in range(count)))])

    def _constants(self, trial: Trial, node: Node) -> Trial:
        share = pick(self._rng, (0, 0.5, 0.5, 1))
        return replace(trial, constants=frozenset(name for name in trial.given if self._rng.random() < share))

    def _opset(self, trial: Trial, node: Node) -> Trial:
        return at_opset(trial, pick(self._rng, self._opsets))


def _multiples(shape: tuple[int, ...], factor: int) -> list[list[int]]:
    """Returns the shape as it is, and with one of its first two axes or its last one multiplied."""
    axes = [None, *sorted({0, 1, len(shape) - 1}.intersection(range(len(shape))))]
    return [[size * factor if at == axis else size for at, size in enumerate(shape)] for axis in axes]


def _rank_of(trial: Trial) -> int:
    return next((trial.given[name].ndim for _, name, _ in trial.nodes[0].given_inputs()), 0)


def settings_and_indices(node: Node) -> dict[str, Parameter]:
    """Returns the inputs that cannot take just any values."""
    return {
        name: declared
        for position, name, declared in node.given_inputs()
        if node.is_setting(position) or set(declared.types) <= {"tensor(int32)", "tensor(int64)"}
    }


def _may_broadcast(node: Node, declared: Parameter) -> bool:
    return "broadcast" in declared.description or (node.schema.min_input > 0 and "broadcast" in (node.schema.doc or ""))
