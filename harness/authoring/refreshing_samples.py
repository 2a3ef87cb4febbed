"""Drafts new expected tensors for a case's samples, inside a worker."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from harness.authoring.drafting import Draft, Movement
from harness.authoring.running import run_steps
from harness.cases.case import StoredSample
from harness.cases.keys import configured_keys
from harness.cases.sample_binding import array_name, as_stored
from harness.cases.samples import SampleFiles
from harness.comparison.compare import clamped
from harness.errors import BadInput
from harness.jobs.measurement import Measurement
from harness.jobs.open_case import OpenCase
from harness.jobs.sample_run import SampleRun
from harness.suite.verdict import decide
from harness.support.files import version_of
from harness.tensors.archives import StackWriter, write_archive
from harness.tensors.containers import is_container
from harness.tensors.signature import Tensors
from harness.tensors.tables import reordered


class SampleRefresher:
    """Adds the outputs that samples lack, and replaces those of the wrong samples if the case fails.

    A case that passes keeps them all, or else the samples that its `share` allows for would be fitted to the engine.
    """

    def __init__(self, opened: OpenCase, folder: Path, draft: Draft) -> None:
        self._opened, self._folder, self._draft = opened, folder, draft
        self._case, self._data_set = opened.job.case, opened.job.case.data_sets[-1]
        assert self._data_set.samples
        self._files = SampleFiles(self._data_set.samples.path)

    def add_to_the_draft(self) -> None:
        """Compares the samples, and drafts each file that is to change. Raises BadInput."""
        files, draft = self._files, self._draft
        draft.versions |= {path: version_of(path) for path in map(files.file_of, files.names)}
        incomplete = {sample.name for sample in self._read(files.names) if self._missing_in(sample)}
        wrong: set[str] = set()
        distance = "new"
        if complete := [name for name in files.names if name not in incomplete]:
            (run := SampleRun(self._opened, reference=None, only=complete)).run()
            measured = run.added_to(Measurement(*self._opened.job.key))
            wrong = {name for failure in measured.failures for name in failure.failing_samples}
            wrong &= run.differing
            distance = _distance(measured)
        if outdated := [name for name in files.names if name in incomplete or name in wrong]:
            self._write(outdated, wrong)
        place = f"{self._data_set.name} ({len(outdated) or len(files.names):,} of {len(files.names):,} samples)"
        draft.movements.append(Movement(place, distance, bool(outdated)))

    def _read(self, names: list[str]) -> Iterator[StoredSample]:
        for done, sample in enumerate(self._files.read(names)):
            self._opened.link.advance(f"{self._case.id}: {done:,} of {len(names):,} samples")
            yield sample

    def _missing_in(self, sample: StoredSample) -> list[str]:
        outputs = self._opened.load_inputs(self._data_set.of_sample(sample)).binding.outputs
        return [name for name, bound in outputs.items() if not bound.exists]

    def _write(self, outdated: list[str], wrong: set[str]) -> None:
        files = self._files
        if files.is_stacked:
            self._draft.files[files.path] = path = self._folder / "samples.npz"
            with StackWriter(path) as stack:
                for sample in self._read(files.names):
                    stack.add(self._refreshed(sample, sample.name in wrong))
            return
        for number, sample in enumerate(self._read(outdated)):
            self._draft.files[sample.path] = path = self._folder / f"sample{number}.npz"
            write_archive(path, self._refreshed(sample, sample.name in wrong))

    def _refreshed(self, sample: StoredSample, is_wrong: bool) -> Tensors:
        """Returns a sample's arrays with the reference's outputs: all of them if it is wrong, or else the missing."""
        opened, signature = self._opened, self._opened.model.signature
        loaded = opened.load_inputs(self._data_set.of_sample(sample))
        names = [name for name, bound in loaded.binding.outputs.items() if is_wrong or not bound.exists]
        arrays = dict(sample.arrays)
        for name, steps in run_steps(opened.session, loaded.feed, names).items() if names else ():
            if is_container(steps[0]) or any(step.shape != steps[0].shape for step in steps):
                raise BadInput(f"{name} is no tensor of one shape, so a sample cannot hold it", sample.path)
            output = clamped(np.stack(steps) if self._case.stream else steps[0], self._data_set.clamp)
            order = configured_keys(name, loaded.binding.outputs[name].spec, opened.model)
            output = reordered(output, opened.model.keys_of(name), order)
            key = array_name(sample, name, signature, is_input=False) or name
            # The other rows of its file may have their batch axis.
            is_as_before = key in arrays and arrays[key].shape == output.shape
            arrays[key] = output if is_as_before else as_stored(self._case, sample, output, signature)
        return arrays


def _distance(measured: Measurement) -> str:
    if unmeasured := [each.failure for each in measured.outputs if each.failure and each.relative_max_diff is None]:
        return unmeasured[0].detail
    return str(decide(measured).accuracy or 0)
