"""Adds a new case, or a data set to a case that exists, whole or not at all."""

import filecmp
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import xxhash

from harness.authoring.case_files import legal_name, tensor_entries
from harness.authoring.drafting import Draft, draft_task, run_drafts
from harness.authoring.editing import CaseEdit, make_edit, objections
from harness.authoring.new_case import draft_new_case
from harness.authoring.new_samples import draft_case_with_samples
from harness.authoring.recipe import Recipe, refuse_a_distrusted_engine
from harness.cases.case import Case
from harness.cases.discovery import case_at
from harness.config.options import Options
from harness.errors import UsageError
from harness.support.files import draft_folder, locked, put_in_place, read_text, refuse_to_overwrite, version_of
from harness.support.yaml_writing import EditableYaml


def add_case(recipe: Recipe, options: Options, on_advance: Callable[[str], None] = lambda text: None) -> Draft:
    """Writes a new case into the recipe's folder, unless the draft has an error."""
    refuse_to_overwrite(recipe.folder, "`record` refreshes the tensors of a case")
    with draft_folder(recipe.folder) as scratch:
        draft = _draft(recipe, scratch, options, on_advance)
        if not draft.error:
            put_in_place(scratch, recipe.folder)
    return draft


def add_data_set(recipe: Recipe, name: str, options: Options) -> Draft:
    """Adds a data set to the case in the recipe's folder, and lists it in the config, if the case then passes."""
    case = case_at(recipe.folder)
    if case.problem:
        raise UsageError(f"{recipe.folder} is blocked: {case.problem}")
    if case.data_sets[0].samples:
        raise UsageError(f"{recipe.folder} has only samples; put a further one among them, and run `record`")
    if name != legal_name(name) or name in [data_set.name for data_set in case.data_sets]:
        raise UsageError(f"{name!r} is taken, or is no plain name for a folder")
    recipe = _recipe_for_data_set(recipe, case, name)
    folder, config = case.folder / name, case.folder / "config.yaml"
    refuse_to_overwrite(folder, "remove it, or list it under `data_sets` in config.yaml")
    versions = {folder: version_of(folder)}
    if not case.reference:
        refuse_a_distrusted_engine(case, recipe.reference)
    with draft_folder(folder) as scratch:
        draft = _draft(recipe, scratch, options)
        if draft.error:
            return draft
        with locked(case.folder):  # another data set may be added at the same time
            versions[config] = version_of(config)
            document = EditableYaml(read_text(config) if config.exists() else "")
            document.set(["data_sets", name], tensor_entries(draft.tensor_settings))
            new_config = scratch.with_name(config.name)
            new_config.write_text(document.text(), "utf-8")
            edit = CaseEdit(case, recipe.reference, {folder: scratch, config: new_config}, versions)
            draft.error = objections([edit], options).get(case.id) or make_edit(edit)
    return draft


def _draft(
    recipe: Recipe, scratch: Path, options: Options, on_advance: Callable[[str], None] = lambda text: None
) -> Draft:
    write = draft_case_with_samples if recipe.samples else draft_new_case
    task = draft_task(recipe.reference, partial(write, recipe, scratch), options.timeout)
    [(_, draft)] = run_drafts({recipe.folder.name: task}, 1, on_advance)
    return draft


def _recipe_for_data_set(recipe: Recipe, case: Case, name: str) -> Recipe:
    """Returns the recipe with the case's own model and stream. Raises UsageError if it asks for others."""
    if not filecmp.cmp(recipe.model.path, case.files.path, shallow=False):
        raise UsageError(f"{recipe.model.path} is not the model of that case, which is {case.files.path}")
    steps = case.stream.steps if case.stream else None
    has_other_steps = recipe.stream not in (None, case.stream) or recipe.decode not in (None, steps)
    if recipe.against or recipe.extra_outputs or recipe.has_bounds or has_other_steps:
        raise UsageError("a data set has the outputs, the bounds, the steps and the reference of its case")
    is_decoder = any(spec.step_dims for spec in case.data_sets[0].inputs.values())
    return replace(
        recipe,
        model=case.files,
        parent=case,
        stream=None if is_decoder else case.stream,
        decode=steps if is_decoder else None,
        seed=recipe.seed or xxhash.xxh32_intdigest(name.encode()),
        npy=recipe.npy or any(case.data_sets[0].folder.glob("*.npy")),
    )
