"""Drafts new expected tensors for a case's samples, inside a worker."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from harness.authoring.drafting import Draft, Movement
from harness.authoring.running import run_steps
from harness.authoring.wrong_inputs import refuse_wrong_inputs
from harness.cases.case import StoredSample, TensorSpec
from harness.cases.keys import OtherKeys
from harness.cases.loading import LoadedDataSet
from harness.cases.sample_binding import array_name, as_stored, refuse_a_misnamed_output, unused_arrays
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
from harness.tensors.signature import Keys, Tensors
from harness.tensors.tables import reordered


class SampleRefresher:
    """Adds the outputs that samples lack. If the case fails, it replaces those of every sample that differs.

    A case that passes keeps them all, or else the samples that its `share` allows for would be fitted to the engine.
    `order_of` gives the order in which a table's columns are to be written.
    """

    def __init__(
        self, opened: OpenCase, folder: Path, draft: Draft, order_of: Callable[[str, TensorSpec], Keys | None]
    ) -> None:
        self._opened, self._folder, self._draft, self._order_of = opened, folder, draft, order_of
        self._case, self._data_set = opened.job.case, opened.job.case.data_set_of_samples
        assert self._data_set.samples
        self._files = SampleFiles(self._data_set.samples.path)

    def add_to_the_draft(self) -> None:
        """Compares the samples, and drafts each file that is to change. Raises BadInput."""
        files, draft = self._files, self._draft
        draft.versions |= {path: version_of(path) for path in set(map(files.file_of, files.names))}
        incomplete = {sample.name for sample in self._read(files.names) if self._lacks_an_output(sample)}
        complete = [name for name in files.names if name not in incomplete]
        wrong, distance = self._compare(complete) if complete else (frozenset(), "new")
        if outdated := [name for name in files.names if name in incomplete or name in wrong]:
            self._write(outdated, wrong)
        place = f"{self._data_set.name} ({len(outdated) or len(files.names):,} of {len(files.names):,} samples)"
        draft.movements.append(Movement(place, distance, bool(outdated)))

    def _read(self, names: list[str]) -> Iterator[StoredSample]:
        for done, sample in enumerate(self._files.read(names)):
            self._opened.link.advance(f"{self._case.id}: {done:,} of {len(names):,} samples")
            yield sample

    def _load(self, sample: StoredSample) -> LoadedDataSet:
        return self._opened.load_inputs(self._data_set.of_sample(sample))

    def _lacks_an_output(self, sample: StoredSample) -> bool:
        binding = self._load(sample).binding
        missing = [name for name, bound in binding.outputs.items() if not bound.exists]
        signature = self._opened.model.signature
        unused = unused_arrays(sample, [*binding.inputs, *binding.outputs, *signature.outputs], [signature])
        refuse_a_misnamed_output(sample, unused, missing)
        return bool(missing)

    def _compare(self, names: list[str]) -> tuple[frozenset[str], str]:
        """Returns the samples whose outputs are to be replaced, and how far the case is off."""
        opened, run = self._opened, SampleRun(self._opened, reference=None, only=names)
        try:
            run.run()
        except OtherKeys:  # the model's classes have changed
            return frozenset(names), "other keys"
        result = decide(run.added_to(Measurement(*opened.job.key)))
        if not result.failures:
            return frozenset(), str(result.accuracy or 0)
        worst = result.failures[0]
        refuse_wrong_inputs(opened, opened.load_from_files(opened.data_set_at(worst)), [worst.step or 0])
        return run.differing, str(result.accuracy or worst.detail)

    def _write(self, outdated: list[str], wrong: frozenset[str]) -> None:
        files = self._files
        if files.is_stacked:
            self._draft.files[files.path] = path = self._folder / "samples.npz"
            with StackWriter(path, rest_from=files.path) as stack:
                for sample in self._read(files.names):
                    stack.add(self._outputs_of(sample, sample.name in wrong))
            return
        for number, sample in enumerate(self._read(outdated)):
            self._draft.files[sample.path] = path = self._folder / f"sample{number}.npz"
            write_archive(path, self._outputs_of(sample, sample.name in wrong), rest_from=sample.path)

    def _outputs_of(self, sample: StoredSample, is_wrong: bool) -> Tensors:
        """Returns a sample's expected arrays. They are the reference's if it is wrong, or where it lacks one."""
        model, loaded = self._opened.model, self._load(sample)
        outputs = loaded.binding.outputs
        keys = {name: array_name(sample, name, model.signature, is_input=False) or name for name in outputs}
        arrays = {key: sample.arrays[key] for key in keys.values() if key in sample.arrays}
        names = [name for name, bound in outputs.items() if is_wrong or not bound.exists]
        for name, steps in run_steps(self._opened.session, loaded.feed, names).items() if names else ():
            if is_container(steps[0]) or any(step.shape != steps[0].shape for step in steps):
                raise BadInput(f"{name} is no tensor of one shape, so a sample cannot hold it", sample.path)
            output = clamped(np.stack(steps) if self._case.stream else steps[0], self._data_set.clamp)
            output = reordered(output, model.keys_of(name), self._order_of(name, outputs[name].spec))
            # It has to be like the other rows of its file, with or without a batch axis.
            before, read = arrays.get(keys[name]), outputs[name].values
            if before is not None and read is not None and read.shape == output.shape:
                arrays[keys[name]] = output.reshape(before.shape)
            else:
                arrays[keys[name]] = as_stored(self._case, sample, output, model.signature)
        return arrays
