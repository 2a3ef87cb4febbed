"""The `fault.json` in a finding's folder, by which a later run of `fuzz` knows the fault again."""

import json
from dataclasses import asdict
from pathlib import Path

from pydantic import RootModel

from harness.errors import BadInput
from harness.fuzzing.faults import EngineFault
from harness.support.documents import Document
from harness.support.files import read_json, write_text

_NAME, _SCHEMA = "fault.json", 1


def write_fault(folder: Path, fault: EngineFault) -> None:
    """Writes the file into a case's folder."""
    stored = {"schema": _SCHEMA, **asdict(fault), "needs": [fact._asdict() for fact in sorted(fault.needs)]}
    write_text(folder / _NAME, json.dumps(stored, indent=1, ensure_ascii=False) + "\n")


def earlier_faults(root: Path) -> dict[Path, EngineFault]:
    """Returns the faults that earlier runs wrote under a folder, by their cases. Raises BadInput."""
    return {path.parent: _read(path) for path in sorted(root.rglob(_NAME)) if not _is_hidden(path.relative_to(root))}


def _read(path: Path) -> EngineFault:
    try:
        stored = read_json(path)
        if not (isinstance(stored, dict) and isinstance(stored.get("schema"), int)):
            raise BadInput("has no `schema`, so `fuzz` did not write it", path)
        if stored["schema"] <= _SCHEMA:
            return Document(path, stored).parse(RootModel[EngineFault]).root
    except BadInput as error:
        raise BadInput(f"{error}; restore or remove that file, or name another folder") from None
    raise BadInput(f"has schema {stored['schema']}, from a later model-harness; upgrade to read it", path)


def _is_hidden(path: Path) -> bool:
    return any(part.startswith(".") for part in path.parts)
