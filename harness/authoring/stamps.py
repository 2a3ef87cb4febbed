"""The hidden file that marks a case as a sweep's own, and records what the sweep wrote there."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from harness.support.digests import file_digest

STAMP = ".sweep"


@dataclass(frozen=True)
class Stamp:
    """A damaged stamp reads as one that knows no file."""

    digest: str = ""  # of what the case was made from
    files: list[str] = field(default_factory=list)
    contents: dict[str, str] = field(default_factory=dict)  # the digest of each file; 0.1.0 recorded none

    @classmethod
    def read(cls, folder: Path) -> "Stamp":
        try:
            stored = json.loads((folder / STAMP).read_bytes())
            return cls(stored["digest"], list(map(str, stored["files"])), dict(stored.get("contents", {})))
        except (OSError, ValueError, KeyError, TypeError):
            return cls()

    @classmethod
    def write(cls, folder: Path, digest: str) -> "Stamp":
        contents = {path.name: file_digest(path) for path in sorted(folder.iterdir())}
        stamp = cls(digest, list(contents), contents)
        (folder / STAMP).write_text(json.dumps(asdict(stamp)) + "\n")
        return stamp

    def covers(self, path: Path) -> bool:
        """Whether this file is known to be as the sweep wrote it."""
        return path.name in self.contents and path.is_file() and self.contents[path.name] == file_digest(path)

    def covers_all(self, folder: Path) -> bool:
        return all(self.covers(folder / name) for name in self.files)
