"""Adds a data set to a case that exists."""

import filecmp
from dataclasses import replace
from pathlib import Path
from typing import Any

import xxhash

from harness.authoring.adding import draft_folder, drafted_by, refuse_to_overwrite
from harness.authoring.drafting import draft_case
from harness.authoring.editing import Edit, make_edit, objections
from harness.authoring.names import legal_name
from harness.authoring.recipe import Drafted, Recipe
from harness.authoring.recording import refuse_a_distrusted_engine
from harness.cases.discovery import case_at
from harness.config.options import Options
from harness.errors import UsageError
from harness.jobs.started import task_on
from harness.suite.known_failures import KnownFailures
from harness.support.files import locked, read_text, version_of
from harness.support.yaml_writing import EditableYaml, as_text, on_one_line
from harness.workers.pool import Pool


def add_data_set(recipe: Recipe, name: str, options: Options) -> Drafted:
    """The model, the stream and the outputs to check are the case's own. Raises a HarnessError."""
    case = case_at(recipe.folder)
    if case.problem:
        raise UsageError(f"{recipe.folder} is blocked: {case.problem}")
    if name != legal_name(name) or name in [data_set.name for data_set in case.data_sets]:
        raise UsageError(f"{name!r} is taken, or is no plain name for a folder")
    if not filecmp.cmp(recipe.model.path, case.files.path, shallow=False):
        raise UsageError(f"{recipe.model.path} is not the model of that case, which is {case.files.path}")
    is_decoder = any(spec.step_dims for spec in case.data_sets[0].inputs.values())
    steps = case.stream.steps if case.stream else None
    if (
        recipe.against
        or recipe.extra_outputs
        or (recipe.tolerance, recipe.cosine) != (None, None)
        or recipe.stream not in (None, case.stream)
        or recipe.decode not in (None, steps)
    ):
        raise UsageError("a data set has the outputs, the bounds, the steps and the reference of its case")
    refuse_to_overwrite(folder := case.folder / name, "remove it, or list it under `data_sets` in config.yaml")
    versions = {folder: version_of(folder)}
    if not case.reference:
        refuse_a_distrusted_engine(case, recipe.reference, KnownFailures())
    recipe = replace(
        recipe,
        model=case.files,
        joins=case,
        stream=None if is_decoder else case.stream,
        decode=steps if is_decoder else None,
        seed=recipe.seed or xxhash.xxh32_intdigest(name.encode()),
        npy=recipe.npy or any(case.data_sets[0].folder.glob("*.npy")),
    )
    with draft_folder(folder) as draft:
        with Pool(1) as pool:
            drafted = drafted_by(pool.call(task_on(recipe.reference, draft_case, (recipe, draft), options.timeout)))
        if drafted.error:
            return drafted
        with locked(case.folder):  # another data set may be added at the same time
            config, new_config = case.folder / "config.yaml", draft.with_name("config.yaml")
            versions[config] = version_of(config)
            new_config.write_text(_with_data_set(config, name, drafted.settings), "utf-8")
            edit = Edit(case, recipe.reference, {folder: draft, config: new_config}, versions)
            error = objections([edit], options).get(case.id) or make_edit(edit)
    return Drafted(error=error) if error else drafted


def _with_data_set(path: Path, name: str, settings: dict[str, Any]) -> str:
    """Gives the text of the config with one more entry under `data_sets`."""
    config = EditableYaml(read_text(path) if path.exists() else "")
    entry = {key: {as_text(n): on_one_line(s) for n, s in tensors.items()} for key, tensors in settings.items()}
    config.set(["data_sets", name], entry)
    return config.text()
