"""Finds out whether a case would pass if one of its files were read in another of the usual layouts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from harness.cases.inputs import Feed
from harness.cases.loading import LoadedSet
from harness.comparison.compare import badness, compare
from harness.jobs.job import Job
from harness.jobs.session import Session
from harness.results import OutputResult, Place
from harness.tensors.dims import format_dims
from harness.tensors.signature import Array, Tensors

# A small network forgives a wrong layout, so passing shows little. The right one also makes the error far smaller.
_FAR_SMALLER = 0.1


@dataclass(frozen=True)
class _Layout:
    """An order in which a file may hold the axes of its tensor."""

    name: str
    axes: tuple[int, ...]
    flipped: int | None = None  # an axis that it holds backwards

    def corrected(self, array: Array) -> Array:
        """Takes a tensor that was read as if its file had the usual order."""
        stored = array.reshape([array.shape[axis] for axis in self.axes]).transpose(np.argsort(self.axes))
        return np.ascontiguousarray(stored if self.flipped is None else np.flip(stored, self.flipped))

    def mistaken(self, array: Array) -> Array:
        """Gives what reading such a file makes of the right tensor."""
        return (
            (array if self.flipped is None else np.flip(array, self.flipped)).transpose(self.axes).reshape(array.shape)
        )

    def describe(self, dims: Sequence[int]) -> str:
        if self.flipped is not None:
            return self.name
        return f"{self.name}, as {format_dims([dims[axis] for axis in self.axes])} and not as {format_dims(dims)}"


def wrong_input_layout(job: Job, loaded: LoadedSet, session: Session) -> str | None:
    """Says which inputs seem to be stored in which layout, if reading them so gives the expected tensors."""
    stored, feed = _worst(job, loaded, _run(session, loaded, loaded.feed)), loaded.feed
    found = []
    for layout, names in _input_candidates(loaded):
        changed = feed.mapped(layout.corrected, names)
        try:
            worst = _worst(job, loaded, _run(session, loaded, changed))
        except Exception:  # an engine may refuse the values in their new places
            continue
        if _is_cured(stored, worst):
            files = " and ".join(job.case.shorten(str(loaded.binding.inputs[name].path)) for name in names)
            how = layout.describe(feed.given_at(0)[names[0]].shape)
            found.append(
                (badness(worst), f"{files} seems to be saved with {how}: read so, it gives the expected tensors")
            )
    return min(found)[1] if found else None


def wrong_output_layout(job: Job, loaded: LoadedSet, session: Session) -> str | None:
    """Says which expected file seems to hold the right values in which other layout."""
    steps = _run(session, loaded, loaded.feed)
    for name, first in steps[0].items():
        is_even = all(step[name].shape == first.shape for step in steps)
        stored = _worst(job, loaded, [{name: step[name]} for step in steps])
        for layout in _layouts(first.shape) if is_even and not stored.passed else ():
            if _is_cured(stored, _worst(job, loaded, [{name: layout.mistaken(step[name])} for step in steps])):
                file = job.case.shorten(str(loaded.binding.outputs[name].path))
                return f"{file} has the right values, but seems to be saved with {layout.describe(first.shape)}"
    return None


def _layouts(dims: Sequence[int]) -> list[_Layout]:
    """The usual mistakes for a tensor of these dims. Those that would move no value, or the same ones, are left out."""
    if len(dims) < 2:
        return []
    batch, *rest = usual = tuple(range(len(dims)))
    swapped = _Layout("its last two axes swapped", (*usual[:-2], usual[-1], usual[-2]))
    layouts = [swapped, _Layout("its axes in reverse, as in Fortran and MATLAB", usual[::-1])]
    if len(dims) > 3:
        last = _Layout("its channels last (NHWC)", (batch, *rest[1:], rest[0]))
        first = _Layout("its channels first (NCHW)", (batch, rest[-1], *rest[:-1]))
        layouts = [last, first, *layouts]
    if len(dims) == 3:
        layouts += [_Layout("its channels last (HWC)", (1, 2, 0)), _Layout("its channels first (CHW)", (2, 0, 1))]
        layouts += [_Layout("its first two axes swapped", (1, 0, 2))]
    distinct = {tuple(axis for axis in usual if dims[axis] > 1): _Layout("", usual)}
    for layout in layouts:
        distinct.setdefault(tuple(axis for axis in layout.axes if dims[axis] > 1), layout)
    colours = [axis for axis in (1, 3) if len(dims) == 4 and dims[axis] == 3]
    return list(distinct.values())[1:] + [
        _Layout("its colours in reverse (BGR for RGB)", usual, axis) for axis in colours[:1]
    ]


def _input_candidates(loaded: LoadedSet) -> Iterator[tuple[_Layout, list[str]]]:
    """Each input by itself, and then all those of the same dims together, as one script will have saved them."""
    feed = loaded.feed
    alike: dict[tuple[int, ...], list[str]] = {}
    for name, array in feed.given_at(0).items():
        is_even = all(step.shape == array.shape for step in feed.stepped.get(name, ()))
        if loaded.binding.inputs[name].exists and is_even:
            alike.setdefault(array.shape, []).append(name)
    for dims, names in alike.items():
        groups = [[name] for name in names] + ([names] if len(names) > 1 else [])
        yield from ((layout, group) for group in groups for layout in _layouts(dims))


def _run(session: Session, loaded: LoadedSet, feed: Feed) -> list[Tensors]:
    steps = session.steps(feed, list(loaded.expected), Place())
    return [{name: np.array(outputs[name]) for name in loaded.expected} for outputs in steps]


def _worst(job: Job, loaded: LoadedSet, steps: list[Tensors]) -> OutputResult:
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
    return max(results, key=badness)


def _is_cured(stored: OutputResult, changed: OutputResult) -> bool:
    before, after = stored.relative_max_diff, changed.relative_max_diff
    return not stored.passed and changed.passed and (before is None or (after or 0) <= _FAR_SMALLER * before)
