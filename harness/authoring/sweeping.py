"""Writes a sweep's cases, and leaves alone those that it has written before."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import xxhash

from harness.authoring.adding import draft_folder, drafted_by, put_in_place, reference_for
from harness.authoring.editing import Drafts, objections, preview, replace_files
from harness.authoring.recipe import InputRecipe, Recipe
from harness.authoring.stamps import STAMP, Stamp
from harness.authoring.sweep_models import draft_sweep_case
from harness.authoring.sweep_spec import Definition, expand
from harness.cases.case import Case
from harness.config.options import Options
from harness.errors import UsageError, listing
from harness.jobs.started import task_on
from harness.models import kernel, onnx
from harness.models.model import KernelInterface, ModelFiles
from harness.support.files import read_bytes
from harness.support.signals import signals_held
from harness.workers.pool import Pool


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
    due = {name: recipe for name, recipe in recipes.items() if not _is_current(recipe.folder, digests[name])}
    yield from (Swept(name, "unchanged") for name in recipes if name not in due)
    left_over = (stamp.parent.name for stamp in sorted(out.glob(f"*/{STAMP}")) if stamp.parent.name not in recipes)
    yield from (Swept(name, "left over", "not in this spec; remove it if it is no longer wanted") for name in left_over)
    if not due:
        return

    with draft_folder(out / "case") as drafts:
        tasks = {
            task_on(due[n].reference, draft_sweep_case, (definitions[n], due[n], drafts / n), options.timeout): n
            for n in due
        }
        with Pool(options.jobs) as pool:
            drafted = {tasks[finished.task]: drafted_by(finished) for finished in pool.run(tasks)}
        errors = {name: drafted[name].error for name in due if drafted[name].error}
        previews = [
            (
                preview(Case(n, out / n), _changes(drafts / n, out / n), drafts.with_name("previews") / n),
                due[n].reference,
            )
            for n in due
            if n not in errors
        ]
        errors |= objections(previews, options)
        for name in due:
            if error := errors.get(name) or _put_in_place(drafts / name, out / name, digests[name]):
                yield Swept(name, "failed", error)
            else:
                yield Swept(name, "written", "; ".join(drafted[name].warnings))


def _changes(draft: Path, folder: Path) -> Drafts:
    """The draft's files take the place of those that the last sweep wrote. Any others in the folder stay."""
    written = Stamp.read(folder).files
    old = [path for path in folder.glob("*") if path.name in written]
    return dict.fromkeys(old) | {folder / path.name: path for path in draft.iterdir()}


def _put_in_place(draft: Path, folder: Path, digest: str) -> str | None:
    """Says why the case was not written, if it was not."""
    changes, old = _changes(draft, folder), Stamp.read(folder)
    Stamp.write(draft, digest)
    # A file that is new already was left by a sweep that was killed.
    new = Stamp.read(draft)
    edited = sorted(p.name for p in changes if os.path.lexists(p) and not (old.covers(p) or new.covers(p)))
    if edited:
        return f"changes to {listing(edited)} would be lost; remove what is not needed, and sweep again"
    if not folder.exists():
        put_in_place(draft, folder)
        return None
    with signals_held():
        replace_files(changes)
        replace_files({folder / STAMP: draft / STAMP})
    return None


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
    return stamp.digest == digest and all((folder / name).exists() for name in stamp.files)
