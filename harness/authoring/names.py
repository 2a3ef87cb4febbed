"""File names for tensors, legal and distinct on Windows too."""

import itertools
import re
from collections.abc import Iterable

_MOST_CHARACTERS = 100
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
# With .txt, these would be taken for part of a layout.
_LAYOUT_STEMS = ("config", "config.yaml", "config.txt")


def legal_name(text: str, also: str = "") -> str:
    """Returns the text as a file name. `also` has further characters to allow."""
    name = re.sub(rf"[^A-Za-z0-9_.{also}-]+", "_", text)
    name = name if name == text else name.strip("_")
    name = name[-_MOST_CHARACTERS:].strip(".").lstrip("-") or "tensor"
    return f"_{name}" if _WINDOWS_DEVICE.match(name) else name


def file_stems(names: Iterable[str], taken: Iterable[str] = ()) -> dict[str, str]:
    """Returns a distinct file stem for each tensor, none of which is among the `taken` ones."""
    used = {stem.lower() for stem in (*_LAYOUT_STEMS, *taken)}
    stems = {}
    # A name that is legal as it stands has the first claim to its file.
    for name in sorted(names, key=lambda name: legal_name(name) != name):
        stem = legal_name(name)
        candidates = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        stems[name] = next(stem for stem in candidates if stem.lower() not in used)
        used.add(stems[name].lower())
    return stems
