"""Notes where each working tree was found, so that the next bisection can undo one that was killed."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from harness.bisection.checkout import Checkout, Home, is_checked_out
from harness.bisection.originals import Originals
from harness.errors import BadInput
from harness.support.files import read_json, write_text


def write(file: Path, top: Checkout) -> None:
    write_text(file, json.dumps(_entry(top)))


def read(file: Path, folder: Path) -> tuple[Checkout, Home]:
    """The working trees, and the old home of the top one. Each keeps its old home unless the user has moved it."""
    try:
        entry = read_json(file, None)
        return _checkout(entry, folder), Home(**entry["home"])
    except (BadInput, LookupError, TypeError, AttributeError):
        raise BadInput("a killed bisection left this, and it is damaged; check HEAD, and remove it", file) from None


def _entry(checkout: Checkout) -> dict[str, Any]:
    kept = checkout.originals
    return {
        "home": checkout.home and asdict(checkout.home),
        "is_temporary": bool(checkout.lender),
        "visited": checkout.visited,
        "carried": checkout.carried,
        "originals": kept and {"commit": kept.commit, "name": kept.name, "modes": kept.modes},
        "children": {path: _entry(child) for path, child in checkout.children.items()},
    }


def _checkout(entry: dict[str, Any], folder: Path, users_commit: str | None = None) -> Checkout:
    """`users_commit` is the one that its parent records, if the user has given the parent another home."""
    home, lender = entry["home"] and Home(**entry["home"]), folder if entry["is_temporary"] else None
    checkout = Checkout(folder, home, lender, visited=entry["visited"])
    head, recorded = checkout.git.commit("HEAD"), {}
    is_stranded = head in checkout.visited and not (checkout.branch() or checkout.was_moved_by_the_user())
    if head and (head == users_commit or not is_stranded):
        checkout = Checkout.found_at(folder)
        recorded = {} if home and home.commit == head else checkout.submodules(head)
    checkout.carried = entry["carried"]
    checkout.originals = entry["originals"] and Originals(checkout.git, **entry["originals"])
    for path, child in entry["children"].items():
        if is_checked_out(folder / path):
            checkout.children[path] = _checkout(child, folder / path, recorded.get(path))
    return checkout
