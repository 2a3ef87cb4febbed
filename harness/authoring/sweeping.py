"""Writes a sweep's cases, and leaves alone those that it has written before."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import xxhash

from harness.authoring.adding import draft_folder, drafted_by, reference_for
from harness.authoring.editing import Drafts, Edit, make_edit, objections
from harness.authoring.recipe import InputRecipe, Recipe
from harness.authoring.stamps import STAMP, Stamp, digests_in
from harness.authoring.sweep_models import draft_sweep_case
from harness.authoring.sweep_spec import Definition, expand
from harness.cases.case import Case
from harness.config.options import Options
from harness.errors import UsageError, listing
from harness.jobs.started import task_on
from harness.models import kernel, onnx
from harness.models.model import KernelInterface, ModelFiles
from harness.support.files import read_bytes, version_of
from harness.workers.pool import Pool

_KEPT = ".before-sweep"


@dataclass(frozen=True)
class Swept:
    """What became of one case of a sweep."""

    name: str
    state: str  # written, unchanged, failed or left over
    remark: str = ""


def sweep(spec: Path, out: Path, options: Options) -> Iterator[Swept]:
    definitions = expand(spec)
    recipes = {name: _recipe(spec, out / name, definition, options) for name, definition in definitions.items()}
    digests = {name: _digest(definitions[name], recipe) for name, recipe in recipes.items()}
    for name in definitions:
        if (out / name).is_symlink() or ((out / name).exists() and not (out / name / STAMP).exists()):
            raise UsageError(f"{out / name} was not made by a sweep, and is not overwritten")
    left_over = (stamp.parent.name for stamp in sorted(out.glob(f"*/{STAMP}")) if stamp.parent.name not in recipes)
    yield from (Swept(name, "left over", "not in this spec; remove it if it is no longer wanted") for name in left_over)
    due = {name: recipe for name, recipe in recipes.items() if not _is_current(recipe.folder, digests[name])}
    yield from _check_current([recipe for name, recipe in recipes.items() if name not in due], options)
    if not due:
        return

    with draft_folder(out / "case") as drafts:
        tasks = {
            task_on(due[n].reference, draft_sweep_case, (definitions[n], due[n], drafts / n), options.timeout): n
            for n in due
        }
        with Pool(options.jobs) as pool:
            drafted = {tasks[finished.task]: drafted_by(finished) for finished in pool.run(tasks)}
        edits = {}
        for name, recipe in due.items():
            try:
                if drafted[name].error:
                    raise UsageError(drafted[name].error)
                edits[name] = _edit(recipe, _changes(drafts / name, recipe.folder.absolute(), digests[name]))
            except UsageError as error:
                yield Swept(name, "failed", str(error))
        refused = objections(list(edits.values()), options)
        for name, edit in edits.items():
            if cause := refused.get(name) or make_edit(edit):
                yield Swept(name, "failed", cause)
                continue
            has_kept = any(path.parent.name == _KEPT for path in edit.drafts)
            kept = [f"its earlier files, which may have been edited, are in {_KEPT}"] if has_kept else []
            yield Swept(name, "written", "; ".join([*drafted[name].warnings, *kept]))


def _check_current(recipes: list[Recipe], options: Options) -> Iterator[Swept]:
    """Goes through the cases whose definition is the same. Those that are known to be edited must still pass."""
    edited = [each for each in recipes if Stamp.read(each.folder).contents not in ({}, digests_in(each.folder))]
    refused = objections([_edit(recipe, {}) for recipe in edited], options)
    for name in (recipe.folder.name for recipe in recipes):
        yield Swept(name, "failed", refused[name]) if name in refused else Swept(name, "unchanged")


def _edit(recipe: Recipe, drafts: Drafts) -> Edit:
    case = Case(recipe.folder.name, recipe.folder.absolute())
    return Edit(case, recipe.reference, drafts, {path: version_of(path) for path in drafts})


def _changes(draft: Path, folder: Path, digest: str) -> Drafts:
    """The draft's files take the place of those that the last sweep wrote. Raises UsageError if edits would be lost."""
    old, found, new = Stamp.read(folder), digests_in(folder), digests_in(draft)
    names = {*old.files, *old.replaced, *new}
    outdated = {name: content for name, content in found.items() if name in names and content != new.get(name)}
    # A stamp of 0.1.0 does not show which of its files have been edited, so they are all kept.
    kept = [] if old.contents else [name for name in outdated if name in old.files]
    replaced = {name: content for name, content in outdated.items() if name not in kept}
    if edited := [name for name, content in replaced.items() if not old.is_a_sweeps(name, content)]:
        raise UsageError(f"changes to {listing(edited)} would be lost; remove what is not needed, and sweep again")
    Stamp(digest, list(new), new, replaced).write(draft)
    if not folder.exists():
        return {folder: draft}
    drafts: dict[Path, Path | None] = {folder / _KEPT / name: folder / name for name in kept}
    drafts[folder / STAMP] = draft / STAMP
    drafts |= {folder / name: draft / name for name in new if found.get(name) != new[name]}
    return drafts | {folder / name: None for name in outdated if name not in new}


def _recipe(spec: Path, folder: Path, definition: Definition, options: Options) -> Recipe:
    inputs = {
        name: InputRecipe(
            given.dims,
            given.dtype or (None if definition.template else definition.dtype),
            None,
            given.values,
            given.range,
        )
        for name, given in definition.inputs.items()
        if given.when
    }
    model = ModelFiles(onnx.FORMAT, Path("model.onnxtxt"))
    if definition.kernel:
        interface = KernelInterface(tuple(inputs), tuple(definition.outputs), definition.attributes)
        model = ModelFiles(kernel.FORMAT, spec.parent / definition.kernel, kernel=interface)
    reference = reference_for(model, replace(options, reference=options.reference or definition.reference))
    seed = xxhash.xxh32_intdigest(f"{definition.seed} {folder.name}".encode())
    return Recipe(model, reference, folder, inputs, tolerance=definition.tolerance, seed=seed)


def _digest(definition: Definition, recipe: Recipe) -> str:
    code = read_bytes(recipe.model.path) if definition.kernel else b""
    made_from = definition.model_dump_json(exclude_defaults=True) + recipe.reference.name
    return xxhash.xxh3_128_hexdigest(made_from.encode() + code)


def _is_current(folder: Path, digest: str) -> bool:
    stamp = Stamp.read(folder)
    return stamp.digest == digest and stamp.is_finished(digests_in(folder))
