"""Reads a file of known failures, and edits it without losing a comment or another run's update."""

from collections.abc import Collection
from dataclasses import asdict
from pathlib import Path
from typing import Any

from pydantic import RootModel

from harness.comparison.schema import KnownFailureSettings
from harness.comparison.symptoms import KnownFailure, Symptom
from harness.errors import BadInput, UsageError
from harness.results import Result
from harness.suite.known_failures import Entries, KnownFailures
from harness.support.documents import read_yaml
from harness.support.files import locked, read_text, write_text
from harness.support.yaml_writing import EditableYaml, as_text, on_one_line

_SIZE_LIMIT = 32 << 20
_HEADER = "# Known failures: target, then case id or glob, then how it fails and why.\n"


def read_known_failures(path: Path) -> KnownFailures:
    """Reads a file of known failures. Raises UsageError."""
    try:
        document = read_yaml(path, _SIZE_LIMIT)
        given = document.parse(RootModel[dict[str, dict[str, KnownFailureSettings] | None] | None]).root or {}
    except BadInput as error:
        raise UsageError(str(error)) from None
    return KnownFailures({t: {c: k.known_failure() for c, k in (cases or {}).items()} for t, cases in given.items()})


def update_known_failures(
    path: Path, results: list[Result], found: Collection[str], targets: Collection[str] = ()
) -> KnownFailures:
    """Rewrites the file so that these results are green, and returns its entries.

    It starts from the file as it is now, since another run may have updated it meanwhile.
    """
    folder = path.resolve().parent
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        before = read_known_failures(path) if path.exists() else KnownFailures()
        after = before.updated(results, found, targets)
        if after.entries != before.entries or not path.exists():
            text = read_text(path, _SIZE_LIMIT) if path.exists() else _HEADER
            write_text(path, _edited(text, before.entries, after.entries))
    return after


def _edited(text: str, before: Entries, after: Entries) -> str:
    document = EditableYaml(text)
    for target in sorted(before.keys() | after.keys()):
        old, new = before.get(target, {}), after.get(target, {})
        for case in sorted(case for case in new if new[case] != old.get(case)):
            then, now = _spelled(old[case]) if case in old else {}, _spelled(new[case])
            document.set([target, case], now, unchanged=[key for key in now if now[key] == then.get(key)])
        for case in old.keys() - new.keys():
            document.remove([target, case] if new else [target])
    return document.text()


def _spelled(known: KnownFailure) -> dict[str, Any]:
    first, *others = map(_given_fields, known.symptoms or [Symptom()])
    also = {"also": [on_one_line(each) for each in others]} if others else {}
    first = {key: on_one_line(value) for key, value in first.items()}
    return {"stage": str(known.stage), **first, **also, "reason": as_text(known.reason)}


def _given_fields(symptom: Symptom) -> dict[str, Any]:
    given = {key: value for key, value in asdict(symptom).items() if value}
    return given | ({"kind": str(symptom.kind)} if symptom.kind else {})
