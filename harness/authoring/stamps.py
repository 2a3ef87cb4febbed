"""The hidden file that marks a case as a sweep's own, and records what the sweep wrote there."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from harness.support.digests import file_digest

STAMP = ".sweep"


@dataclass(frozen=True)
class Stamp:
    """It is written before the files that it describes, so that the next sweep can finish what a killed one began."""

    digest: str = ""  # of what the case was made from
    files: list[str] = field(default_factory=list)
    contents: dict[str, str] = field(default_factory=dict)  # the digest of each file; 0.1.0 recorded none
    replaced: dict[str, str] = field(default_factory=dict)  # the same for the files that those took the place of

    @classmethod
    def read(cls, folder: Path) -> "Stamp":
        """A damaged stamp reads as one that knows no file."""
        try:
            stored = json.loads((folder / STAMP).read_bytes())
            digests = (dict(stored.get(key, {})) for key in ("contents", "replaced"))
            return cls(stored["digest"], list(map(str, stored["files"])), *digests)
        except (OSError, ValueError, KeyError, TypeError, AttributeError):
            return cls()

    def write(self, folder: Path) -> None:
        (folder / STAMP).write_text(json.dumps(asdict(self)) + "\n")

    def is_a_sweeps(self, name: str, digest: str) -> bool:
        """Whether a file with this digest is known to be as some sweep wrote it."""
        return digest in (self.contents.get(name), self.replaced.get(name))

    def is_finished(self, found: dict[str, str]) -> bool:
        """Takes the digests of the folder's files."""
        return set(self.files) <= set(found) and not self.replaced.items() & found.items()


def digests_in(folder: Path) -> dict[str, str]:
    """The digest of each entry, by its name, but for the hidden ones. What is no file has an empty one."""
    return {path.name: file_digest(path) if path.is_file() else "" for path in sorted(folder.glob("[!.]*"))}
