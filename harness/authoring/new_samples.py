"""Writes a new case with samples into a draft folder, inside a worker."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from harness.authoring.bounds import BoundChooser, bound_text
from harness.authoring.case_files import OutputBound
from harness.authoring.drafting import Draft
from harness.authoring.labels import Labels
from harness.authoring.new_case import keys_to_record, new_config, shared_tolerance
from harness.authoring.recipe import Recipe
from harness.authoring.running import OtherModel, Runner
from harness.authoring.sample_sources import is_stacked, read_samples
from harness.authoring.seeding import InputTrial
from harness.authoring.values import SPREADS
from harness.cases.case import TRUE_LABEL, Case, DataSet, StoredSample, TensorSpec
from harness.cases.inputs import Feed
from harness.cases.loading import LoadedDataSet, load_inputs
from harness.cases.sample_binding import array_name, as_stored, refuse_a_misnamed_output
from harness.comparison.classes import LabelRange, checked_labels, outputs_with_classes
from harness.comparison.mismatch import content_digest
from harness.errors import BadInput, UsageError, listing
from harness.models.formats import open_model
from harness.support.digests import digest_of
from harness.tensors.archives import StackWriter, write_archive
from harness.tensors.containers import is_container
from harness.tensors.signature import Array, DType, Tensors, describe, is_integer, is_text
from harness.workers.link import Link

RELATIVE_ACCURACY = 0.99  # the default: a quantized model may lose 1% of its original's accuracy


def draft_case_with_samples(recipe: Recipe, folder: Path, link: Link) -> Draft:
    """Copies the samples into the folder, each with its label and its expected outputs, and writes the config."""
    return _NewSamples(recipe, folder, link).write()


@dataclass(frozen=True)
class _Bounds:
    """What a new case is held to."""

    by_output: dict[str, OutputBound]
    share: float | None
    relative_accuracy: float | None = None
    has_only_accuracy: bool = False  # the outputs that give classes have no other bound

    def __str__(self) -> str:
        parts = [f"{name} is held to {text}" for name, bound in self.by_output.items() if (text := bound_text(bound))]
        if parts:
            parts[-1] += f", on {self.share:.4g} of the samples" if self.share else ", on every sample"
        if self.relative_accuracy:
            parts.append(f"the top-1 accuracy has to be {self.relative_accuracy:g} of the expected tensors' own")
        return "; ".join(parts) or "the outputs have to be equal"


class _NewSamples:
    """One case in progress. Only one sample is in memory at a time, beside the first."""

    def __init__(self, recipe: Recipe, folder: Path, link: Link) -> None:
        assert recipe.samples
        self._recipe, self._wanted, self._folder, self._link = recipe, recipe.samples, folder, link
        self._model = open_model(recipe.model)
        self._signature = signature = self._model.signature
        self._own = Runner(self._model, recipe.reference, link)
        self._other = OtherModel(self._model, recipe, link) if recipe.against else None
        extra = [signature.output_aliases.get(name, name) for name in recipe.extra_outputs]
        self._outputs = list(dict.fromkeys([*signature.outputs, *extra]))
        self._case = Case("", folder, recipe.model)
        self._labels = Labels(self._wanted.labels, self._has_names_for_classes()) if self._wanted.labels else None
        self._notes: dict[str, None] = {}
        self._label_range = LabelRange()
        self._have_own_outputs = False  # the samples came with expected outputs

    def _has_names_for_classes(self) -> bool:
        outputs = self._signature.outputs.values()
        return any(isinstance(info.keys[0], str) if info.keys else info.dtype == object for info in outputs)

    def write(self) -> Draft:
        """Writes the samples, and then the config."""
        place = "samples.npz" if is_stacked(self._wanted.path) else "samples"
        first, names, distinct = None, [], set()
        with ExitStack() as files:
            stack = files.enter_context(StackWriter(self._folder / place)) if place != "samples" else None
            for sample in self._samples():
                first = first or sample
                names.append(sample.name)
                distinct.add(digest_of(*(content_digest(sample.arrays[name]) for name in self._signature.inputs)))
                if stack:
                    stack.add(sample.arrays)
                else:
                    write_archive(self._folder / place / f"{sample.name}.npz", sample.arrays)
        if not first:
            raise BadInput("holds no sample", self._wanted.path)
        if self._labels and self._labels.are_in_order and self._wanted.path.is_dir() and names != sorted(names):
            self._note("the labels have no names, and were taken in the order in which 2 comes before 10")
        self._write_config(place, first)
        repeated = (
            f"the {len(names):,} samples have only {len(distinct):,} distinct inputs, so they show less than it seems"
        )
        warnings = [repeated] if 2 * len(distinct) <= len(names) else []
        return Draft(list(self._notes), warnings, source="the samples" if self._have_own_outputs else None)

    def _samples(self) -> Iterator[StoredSample]:
        """Yields each sample as the case is to hold it."""
        first: StoredSample | None = None
        for done, given in enumerate(read_samples(self._wanted.path)):
            self._link.advance(f"{done:,} samples written")
            first = first or given
            if given.arrays.keys() != first.arrays.keys():
                cause = f"sample {given.name} has the arrays {listing(given.arrays)}"
                raise BadInput(f"{cause}, but sample {first.name} has {listing(first.arrays)}", given.path)
            label = self._labels.of(given.name) if self._labels else given.arrays.get(TRUE_LABEL)
            if self._labels and label is None:
                continue  # the rest are only counted, for the message
            arrays = self._tensors_in(given)
            if self._labels and TRUE_LABEL in given.arrays:
                self._note(f"--labels took the place of the samples' own {TRUE_LABEL}")
            if label is not None:
                arrays[TRUE_LABEL] = self._checked_label(label, given)
            yield self._with_expected_outputs(replace(given, arrays=arrays))
        if self._labels:
            self._labels.finish()

    def _tensors_in(self, sample: StoredSample) -> Tensors:
        """Returns a sample's inputs and any expected outputs, under the model's names and in its dtypes."""
        signature, tensors, used = self._signature, {}, {TRUE_LABEL}
        outputs = {name: array_name(sample, name, signature, is_input=False) for name in self._outputs}
        others = [name for name in sample.arrays if name not in (TRUE_LABEL, *outputs.values())]
        for name, info in signature.inputs.items():
            found = array_name(sample, name, signature, is_input=True)
            if not found and len(signature.inputs) == len(others) == 1:  # the name of an only input does not matter
                found = others[0]
            if not found:
                cause = f"sample {sample.name} has no array for the input {name!r}; it has: {listing(sample.arrays)}"
                is_one_array = sample.path.suffix == ".npy"
                raise BadInput(
                    f"holds one array, but the model takes {listing(signature.inputs)}" if is_one_array else cause,
                    sample.path,
                )
            used.add(found)
            tensors[name] = self._converted(name, sample.arrays[found], info.dtype, sample)
        for name, found in outputs.items():
            if found and not self._other:
                self._have_own_outputs = True
                used.add(found)
                tensors[name] = self._converted(name, sample.arrays[found], self._model.dtype_of(name), sample)
        if unused := [name for name in sample.arrays if name not in used]:
            refuse_a_misnamed_output(
                sample, unused, [] if self._other else [n for n in self._outputs if n not in tensors]
            )
            self._note(f"these arrays of the samples were left out: {listing(unused)}; a label is called {TRUE_LABEL}")
        return tensors

    def _converted(self, name: str, array: Array, dtype: DType | None, sample: StoredSample) -> Array:
        """Converts floats to the model's floats, and integers to its integers. numpy's defaults are the widest."""
        if dtype is None or array.dtype == dtype or (is_text(array.dtype) and is_text(dtype)):
            return array
        are_floats = all("float" in each.name for each in (array.dtype, dtype))
        are_whole = all(is_integer(each) or each.kind == "b" for each in (array.dtype, dtype))
        if are_floats or are_whole:
            with np.errstate(over="ignore"):
                converted = array.astype(dtype)
            if (np.isfinite(converted) == np.isfinite(array) if are_floats else converted == array).all():
                self._note(f"{name} is {dtype.name} in the model, so it was converted from {array.dtype.name}")
                return converted
        cause = f"sample {sample.name} has {describe(array)}, but {name} is {dtype.name} in the model"
        raise BadInput(f"{cause}, which cannot hold its values" if are_floats or are_whole else cause, sample.path)

    def _checked_label(self, label: Array, sample: StoredSample) -> Array:
        try:
            labels = checked_labels(label)
        except ValueError as error:
            raise BadInput(f"sample {sample.name}: {error}", self._wanted.labels or sample.path) from None
        self._label_range.add(labels)
        return labels.reshape(label.shape)

    def _load(self, sample: StoredSample) -> LoadedDataSet:
        outputs = dict.fromkeys(self._outputs, TensorSpec())
        return load_inputs(self._case, DataSet(self._folder, outputs=outputs, sample=sample), self._model)

    def _with_expected_outputs(self, sample: StoredSample) -> StoredSample:
        """Adds the outputs that the sample lacks, from the reference. A case with two models stores none."""
        feed, missing = self._load(sample).feed, [name for name in self._outputs if name not in sample.arrays]
        if self._other or not missing:
            return sample
        if len(missing) < len(self._outputs):
            self._note(f"the samples lack {listing(missing)}, which came from {self._recipe.reference.name}")
        outputs = {name: output for name, (output,) in self._own.run(feed, missing).items()}
        if sequences := [name for name, output in outputs.items() if is_container(output)]:
            raise UsageError(f"{sequences[0]} is no tensor, which an .npz file cannot hold; compare it with --against")
        stored = {name: as_stored(self._case, sample, output, self._signature) for name, output in outputs.items()}
        return replace(sample, arrays=sample.arrays | stored)

    def _choose_bounds(self, first: StoredSample, feed: Feed) -> _Bounds:
        """Chooses from the flags, the labels and the models' precision. The first sample shows only what fits."""
        recipe, wanted = self._recipe, self._wanted
        trial = InputTrial(SPREADS[0], feed, (self._other or self._own).run(feed, self._outputs))
        bounds, _ = BoundChooser(recipe, self._own, self._other).choose(trial)
        if TRUE_LABEL not in first.arrays:
            if wanted.relative_accuracy:
                raise UsageError(f"--relative-accuracy needs --labels, or samples with a {TRUE_LABEL}")
            if not recipe.has_bounds and any("cosine" in bound for bound in bounds.values()):
                self._note("a cosine does not see a change of class; for a classifier, give --labels or --top-k 1")
            return _Bounds(bounds, wanted.share)
        with_classes, accuracy = self._outputs_with_classes(trial, first), wanted.relative_accuracy or RELATIVE_ACCURACY
        if recipe.has_bounds or wanted.share or not (self._other or self._have_own_outputs):
            return _Bounds(bounds, wanted.share, accuracy)
        return _Bounds(bounds | {name: {} for name in with_classes}, None, accuracy, has_only_accuracy=True)

    def _write_config(self, place: str, first: StoredSample) -> None:
        recipe, feed = self._recipe, self._load(first).feed
        chosen = self._choose_bounds(first, feed)
        bounds = chosen.by_output
        # A tolerance for the whole case would also hold for the outputs that only their accuracy is to judge.
        tolerance, own_bounds = (None, bounds) if chosen.has_only_accuracy else shared_tolerance(recipe, bounds)
        heading = "The expected tensors came with the samples." if self._have_own_outputs else ""
        writer = new_config(recipe, self._folder, self._model, self._other, self._link, heading=heading)
        writer.setting("samples", place)
        inputs = {name: {"dtype": array.dtype.name} for name, array in feed.given_at(0).items() if recipe.model.kernel}
        extras = {("outputs", name): bound for name, bound in own_bounds.items()}
        for name in bounds:
            if keys := keys_to_record(name, self._model, self._other):
                extras["outputs", name] = {**own_bounds.get(name, {}), "keys": keys}
        extras |= {("inputs", name): settings for name, settings in inputs.items()}
        writer.tensors({name: [] for name in inputs}, {name: [] for name in bounds}, extras)
        writer.tolerance(tolerance)
        if chosen.share:
            writer.setting("share", chosen.share, "of the samples have to meet the bounds")
        if chosen.relative_accuracy:
            writer.setting("relative_accuracy", chosen.relative_accuracy, "of the expected tensors' top-1 accuracy")
        writer.finish()
        self._note(str(chosen))

    def _outputs_with_classes(self, trial: InputTrial, first: StoredSample) -> list[str]:
        expected = {name: steps[0] for name, steps in trial.expected.items()}
        keys = {name: info.keys for name, info in self._signature.outputs.items()}
        return outputs_with_classes(expected, checked_labels(first.arrays[TRUE_LABEL]), self._label_range, keys)

    def _note(self, text: str) -> None:
        self._notes[text] = None
