"""Writes a sweep's cases, and leaves alone those that it has written before."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import xxhash

from harness.authoring.drafting import Draft, draft_task, run_drafts
from harness.authoring.editing import CaseEdit, NewFiles, make_edit, objections
from harness.authoring.recipe import InputRecipe, Recipe, reference_for
from harness.authoring.sweep_models import draft_sweep_case, template_path
from harness.authoring.sweep_spec import Definition, expand
from harness.cases.case import Case
from harness.config.options import Options
from harness.errors import UsageError, listing
from harness.models import kernel, onnx
from harness.models.model import KernelInterface, ModelFiles
from harness.support.digests import file_digest
from harness.support.files import draft_folder, read_bytes, version_of

_STAMP, _BACKUP = ".sweep", ".before-sweep"


@dataclass(frozen=True)
class Swept:
    """What became of one case of a sweep."""

    name: str
    state: str  # written, unchanged, failed or left over
    remark: str = ""


class _Stamp:
    """The hidden file that marks a case as a sweep's own, and has the digests of what the sweep wrote there.

    It is written before the files that it describes, so that the next sweep can finish what a killed one began.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            stored = json.loads((folder / _STAMP).read_bytes())
            self._digest, self._files = stored["digest"], set(map(str, stored["files"]))
            self._contents, self._replaced = dict(stored.get("contents", {})), dict(stored.get("replaced", {}))
        except (OSError, ValueError, KeyError, TypeError, AttributeError):  # a damaged stamp knows no file
            self._digest, self._files, self._contents, self._replaced = "", set(), {}, {}
        self.own_files = {*self._files, *self._replaced}
        # Release 0.1.0 recorded no digests, so any of its files may have been edited.
        self.unverified_files = set() if self._contents else self._files

    @staticmethod
    def write(folder: Path, digest: str, contents: dict[str, str], replaced: dict[str, str]) -> None:
        """Writes the digests of the case's definition, of its files, and of the files that those replace."""
        stored = {"digest": digest, "files": list(contents), "contents": contents, "replaced": replaced}
        (folder / _STAMP).write_text(json.dumps(stored) + "\n")

    @cached_property
    def found(self) -> dict[str, str]:
        """The digests of the files that the folder has now."""
        return _digests_in(self._folder)

    def is_current(self, digest: str) -> bool:
        """Says whether a sweep has finished writing the case from a definition with this digest."""
        if digest != self._digest:
            return False
        return self._files <= self.found.keys() and not self._replaced.items() & self.found.items()

    def shows_edits(self) -> bool:
        """Says whether the folder is known to have changed since the sweep."""
        return bool(self._contents) and self._contents != self.found

    def is_unedited(self, name: str) -> bool:
        """Says whether a file of the folder is known to be as some sweep wrote it."""
        return self.found[name] in (self._contents.get(name), self._replaced.get(name))


def sweep(spec: Path, out: Path, options: Options) -> Iterator[Swept]:
    """Writes a case under `out` for each combination of the spec, and yields what became of each."""
    definitions = expand(spec)
    recipes = {name: _recipe(spec, out / name, definition, options) for name, definition in definitions.items()}
    digests = {name: _digest(definitions[name], recipe) for name, recipe in recipes.items()}
    for folder in (out / name for name in recipes):
        if folder.is_symlink() or (folder.exists() and not (folder / _STAMP).exists()):
            raise UsageError(f"{folder} was not made by a sweep, and is not overwritten")
    for path in sorted(out.glob(f"*/{_STAMP}")):
        if path.parent.name not in recipes:
            yield Swept(path.parent.name, "left over", "not in this spec; remove it if it is no longer wanted")

    # A case whose definition is the same stays as it is. If it has been edited, it must still pass.
    stamps = {name: _Stamp(out / name) for name in recipes}
    current = [name for name in recipes if stamps[name].is_current(digests[name])]
    refused = objections([_edit(recipes[name], {}) for name in current if stamps[name].shows_edits()], options)
    for name in current:
        del recipes[name]
        yield Swept(name, "failed", refused[name]) if name in refused else Swept(name, "unchanged")
    if not recipes:
        return
    with draft_folder(out / "case") as scratch:
        tasks = {}
        for name, recipe in recipes.items():
            write = partial(draft_sweep_case, definitions[name], recipe, scratch / name)
            tasks[name] = draft_task(recipe.reference, write, options.timeout)
        yield from _commit(dict(run_drafts(tasks, options.jobs)), recipes, digests, scratch, options)


def _commit(
    drafts: dict[str, Draft], recipes: dict[str, Recipe], digests: dict[str, str], scratch: Path, options: Options
) -> Iterator[Swept]:
    """Puts each drafted case in place, if it passes and no edit of the user's is lost."""
    edits = {}
    for name, recipe in recipes.items():
        try:
            if error := drafts[name].error:
                model = re.escape(str(template_path(scratch / name).with_suffix("")))
                raise UsageError(re.sub(rf"{model}\.\w+", "the template", error))
            edits[name] = _edit(recipe, _new_files(scratch / name, recipe.folder.absolute(), digests[name]))
        except UsageError as refusal:
            yield Swept(name, "failed", str(refusal))
    refused = objections(list(edits.values()), options)
    for name, edit in edits.items():
        if cause := refused.get(name) or make_edit(edit):
            yield Swept(name, "failed", cause)
            continue
        remarks = drafts[name].warnings
        if any(path.parent.name == _BACKUP for path in edit.files):
            remarks.append(f"its earlier files, which may have been edited, are in {_BACKUP}")
        yield Swept(name, "written", "; ".join(remarks))


def _edit(recipe: Recipe, files: NewFiles) -> CaseEdit:
    case = Case(recipe.folder.name, recipe.folder.absolute())
    return CaseEdit(case, recipe.reference, files, {path: version_of(path) for path in files})


def _new_files(draft: Path, folder: Path, digest: str) -> NewFiles:
    """Stamps the draft, and returns what replaces the last sweep's files. Raises UsageError if edits would be lost."""
    old, new = _Stamp(folder), _digests_in(draft)  # read anew, since the user may have edited it during the drafting
    outdated = [name for name, found in old.found.items() if name in {*old.own_files, *new} and found != new.get(name)]
    replaced = {name: old.found[name] for name in outdated if name not in old.unverified_files}
    if edited := [name for name in replaced if not old.is_unedited(name)]:
        raise UsageError(f"changes to {listing(edited)} would be lost; remove what is not needed, and sweep again")
    _Stamp.write(draft, digest, new, replaced)
    if not folder.exists():
        return {folder: draft}
    files: dict[Path, Path | None] = {}
    files |= {folder / _BACKUP / name: folder / name for name in outdated if name in old.unverified_files}
    files[folder / _STAMP] = draft / _STAMP
    files |= {folder / name: draft / name for name in new if old.found.get(name) != new[name]}
    return files | {folder / name: None for name in outdated if name not in new}


def _recipe(spec: Path, folder: Path, definition: Definition, options: Options) -> Recipe:
    default_dtype = None if definition.template else definition.dtype
    inputs = {
        name: InputRecipe(given.dims, given.dtype or default_dtype, values=given.values, range=given.range)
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


def _digests_in(folder: Path) -> dict[str, str]:
    """Returns the digest of each entry that is not hidden, by its name. What is no file has an empty one."""
    return {path.name: file_digest(path) if path.is_file() else "" for path in sorted(folder.glob("[!.]*"))}
