"""Finds out whether a case would pass if one of its files were read in another of the usual layouts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from harness.cases.inputs import Feed
from harness.cases.loading import LoadedDataSet
from harness.comparison.compare import compare, severity
from harness.comparison.differences import widened
from harness.jobs.job import Job
from harness.jobs.session import Session
from harness.results import OutputResult, Place
from harness.tensors.dims import format_dims
from harness.tensors.precision import FLOAT32_TOLERANCE
from harness.tensors.signature import Array, Tensors

# A small network forgives a wrong layout, so passing shows little. The right one also makes the error far smaller.
_FAR_SMALLER = 0.1
_FAR_SMALLER_WITHOUT_PASSING = 0.02
# With fewer values that say something, as with one label, some layout would fit by chance.
_FEWEST_VALUES = 8


@dataclass(frozen=True)
class _AxisOrder:
    """An order in which a file may hold the axes of its tensor."""

    name: str
    axes: tuple[int, ...]
    flipped: int | None = None  # an axis that it holds backwards

    def corrected(self, array: Array) -> Array:
        """Returns the right tensor, given one that was read as if its file had the usual order."""
        stored = array.reshape([array.shape[axis] for axis in self.axes]).transpose(np.argsort(self.axes))
        return np.ascontiguousarray(stored if self.flipped is None else np.flip(stored, self.flipped))

    def mistaken(self, array: Array) -> Array:
        """Returns what reading such a file in the usual order makes of the right tensor."""
        flipped = array if self.flipped is None else np.flip(array, self.flipped)
        return flipped.transpose(self.axes).reshape(array.shape)

    def describe(self, dims: Sequence[int]) -> str:
        """Names the order, with the dims that it gives a tensor."""
        if list(self.axes) == sorted(self.axes):
            return self.name
        return f"{self.name}, as {format_dims([dims[axis] for axis in self.axes])} and not as {format_dims(dims)}"


def wrong_input_axis_order(job: Job, loaded: LoadedDataSet, session: Session) -> str | None:
    """Says which inputs seem to be stored in which layout, if reading them so gives the expected tensors."""
    stored, found = _worst(job, loaded, _run(session, loaded, loaded.feed)), []
    for layout, names in _input_candidates(loaded):
        try:
            steps = _run(session, loaded, loaded.feed.mapped(layout.corrected, names))
        except Exception:  # an engine may refuse the values in their new places
            continue
        if improvement := _improvement(stored, worst := _worst(job, loaded, steps), steps):
            files = " and ".join(job.case.shorten(str(loaded.binding.inputs[name].path)) for name in names)
            how = layout.describe(loaded.feed.given_at(0)[names[0]].shape) if len(names) == 1 else layout.name
            found.append(
                (severity(worst), f"{files} {'seem' if names[1:] else 'seems'} to be saved with {how}: {improvement}")
            )
    return min(found)[1] if found else None


def wrong_output_layout(job: Job, loaded: LoadedDataSet, session: Session) -> str | None:
    """Says which expected file seems to hold the right values in which other layout."""
    steps = _run(session, loaded, loaded.feed)
    for name, first in steps[0].items():
        has_one_shape = all(step[name].shape == first.shape for step in steps)
        stored = _worst(job, loaded, [{name: step[name]} for step in steps])
        if stored.passed or not has_one_shape:
            continue
        for layout in _layouts(first.shape):
            mistaken = [{name: layout.mistaken(step[name])} for step in steps]
            if improvement := _improvement(stored, _worst(job, loaded, mistaken), mistaken):
                file = job.case.shorten(str(loaded.binding.outputs[name].path))
                return f"{file} seems to be saved with {layout.describe(first.shape)}: {improvement}"
    return None


def _layouts(dims: Sequence[int]) -> list[_AxisOrder]:
    """Returns the usual mistakes for these dims, without those that would move no value, or the same ones."""
    usual = tuple(range(len(dims)))
    distinct: dict[object, _AxisOrder] = {
        (tuple(axis for axis in usual if dims[axis] > 1), None): _AxisOrder("", usual)
    }
    for layout in _layouts_of_rank(len(dims)):
        if layout.flipped is None or dims[layout.flipped] == 3:
            distinct.setdefault((tuple(axis for axis in layout.axes if dims[axis] > 1), layout.flipped), layout)
    return list(distinct.values())[1:]


def _layouts_of_rank(rank: int) -> list[_AxisOrder]:
    if rank < 2:
        return []
    batch, *rest = usual = tuple(range(rank))
    # Of two orders that move the same values the first is named, and this is the likelier for an image of one channel.
    layouts = [_AxisOrder("the last two axes swapped", (*usual[:-2], usual[-1], usual[-2]))]
    last = _AxisOrder("channels last (NHWC)", (batch, *rest[1:], rest[0]))
    first = _AxisOrder("channels first (NCHW)", (batch, rest[-1], *rest[:-1]))
    if rank > 3:
        layouts += [last, first]
    if rank == 4:  # OpenCV reads an image as BGR
        bgr = "the colours in reverse (BGR for RGB)"
        layouts += [
            _AxisOrder(f"{last.name} and {bgr}", last.axes, 1),
            _AxisOrder(f"{first.name} and {bgr}", first.axes, 3),
        ]
        layouts += [_AxisOrder(bgr, usual, axis) for axis in (1, 3)]
    if rank == 3:
        layouts += [_AxisOrder("channels last (HWC)", (1, 2, 0)), _AxisOrder("channels first (CHW)", (2, 0, 1))]
        layouts += [_AxisOrder("the first two axes swapped", (1, 0, 2))]
    return [*layouts, _AxisOrder("the axes in reverse, as in Fortran and MATLAB", usual[::-1])]


def _input_candidates(loaded: LoadedDataSet) -> Iterator[tuple[_AxisOrder, list[str]]]:
    """Yields each input by itself, and then all those of one rank together, as one script will have saved them."""
    feed = loaded.feed
    by_rank: dict[int, list[str]] = {}
    for name, array in feed.given_at(0).items():
        if loaded.binding.inputs[name].exists and all(s.shape == array.shape for s in feed.stepped.get(name, ())):
            by_rank.setdefault(array.ndim, []).append(name)
            yield from ((layout, [name]) for layout in _layouts(array.shape))
    for rank, names in by_rank.items():
        yield from ((layout, names) for layout in _layouts_of_rank(rank) if len(names) > 1)


def _run(session: Session, loaded: LoadedDataSet, feed: Feed) -> list[Tensors]:
    steps = session.steps(feed, list(loaded.expected), Place())
    return [{name: np.array(outputs[name]) for name in loaded.expected} for outputs in steps]


def _worst(job: Job, loaded: LoadedDataSet, steps: list[Tensors]) -> OutputResult:
    results = (
        compare(
            name,
            array,
            loaded.expected[name].at_step(step, array),
            job.policy.criteria_for(loaded.binding.outputs[name].spec.criteria),
            loaded.mask_for(name, step, array),
        )
        for step, outputs in enumerate(steps)
        for name, array in outputs.items()
    )
    return max(results, key=severity)


def _improvement(stored: OutputResult, changed: OutputResult, steps: list[Tensors]) -> str | None:
    """Says how far the error falls in the other layout, if that is too far to be chance."""
    before, after = stored.relative_max_diff, changed.relative_max_diff  # None for a wrong shape, or NaN
    if stored.passed or after is None:
        return None
    share = _FAR_SMALLER if changed.passed else _FAR_SMALLER_WITHOUT_PASSING
    if after > share * min(before or 1, 1) or _could_match_by_chance(steps, after):
        return None
    if before:
        return f"read so, the error falls from {before:.2g} to {after:.2g}"
    return f"read so, the error is {after:.2g}"


def _could_match_by_chance(steps: list[Tensors], error: float) -> bool:
    """Says whether a fit may be chance. It is not if many values differ, or if a fraction fits to many digits."""
    numbers = [widened(array).reshape(-1) for step in steps for array in step.values() if array.dtype != object]
    values = np.concatenate(numbers).real
    beside_the_commonest = values.size - np.unique(values, return_counts=True)[1].max()
    has_fractions = (np.abs(values - np.round(values)) > 0.01).any()
    return beside_the_commonest < _FEWEST_VALUES and not (has_fractions and error <= FLOAT32_TOLERANCE)
