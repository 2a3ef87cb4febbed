"""Digests of content, for the keys and the checks of the cache."""

import hashlib
from pathlib import Path
from typing import Any

try:
    from xxhash import xxh3_128 as _hasher
except ImportError:  # in a user's own environment, which need have none of our packages
    _hasher = hashlib.sha256  # type: ignore[assignment, misc]

_BLOCK_BYTES = 1 << 18


def digest_of(*parts: Any) -> str:
    """Hashes bytes, flat arrays of bytes, and anything whose repr says all about it."""
    hasher = _hasher()
    for part in parts:
        buffer = part if _is_a_buffer(part) else repr(part).encode("utf-8", "backslashreplace")
        hasher.update(memoryview(buffer).nbytes.to_bytes(8))
        hasher.update(buffer)
    return hasher.hexdigest()[:32]


def file_digest(path: Path, offset: int = 0, length: int | None = None) -> str:
    """Hashes a file, or a part of it, as `digest_of` would its bytes, without holding them."""
    hasher = _hasher()
    with path.open("rb", buffering=0) as file:
        file.seek(offset)
        left = path.stat().st_size - offset if length is None else length
        block = memoryview(bytearray(min(left, _BLOCK_BYTES)))
        hasher.update(left.to_bytes(8))
        while left and (count := file.readinto(block[:left])):
            hasher.update(block[:count])
            left -= count
    return hasher.hexdigest()[:32]


def _is_a_buffer(part: Any) -> bool:
    return isinstance(part, bytes | bytearray | memoryview) or hasattr(part, "__array_interface__")
