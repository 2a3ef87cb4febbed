"""Keeps what large text tensors parse to, by the digest of their bytes. The bytes are read on every run."""

import contextlib
import functools
import io
from collections.abc import Callable
from pathlib import Path

import numpy as np

from harness.engines.cache import Cache
from harness.support.digests import digest_of, file_digest
from harness.tensors import text, words
from harness.tensors.signature import Array, DType

# A smaller file is parsed sooner than it is looked up.
_FROM_BYTES = 1 << 16
_FILE = "values.npy"


def cached_parse(cache: Cache, path: Path, dtype: DType | None, parse: Callable[[], Array]) -> Array:
    """Returns the file's values from the cache, or else calls `parse` and keeps what it gives."""
    if not path.is_file() or path.stat().st_size < _FROM_BYTES:
        return parse()
    with contextlib.suppress(OSError):  # `parse` says what is wrong with the file
        if folder := cache.find(key := _key(path, dtype)):
            return np.load(folder / _FILE, allow_pickle=False)
        values = parse()
        # The file may have been changed while it was parsed.
        if values.dtype.isbuiltin == 1 and not values.dtype.hasobject and key == _key(path, dtype):
            np.save(data := io.BytesIO(), values, allow_pickle=False)
            cache.put(key, {_FILE: data.getbuffer()})
        return values
    return parse()


def _key(path: Path, dtype: DType | None) -> str:
    return f"text-{digest_of(file_digest(path), dtype, _parser_digest())}"


@functools.cache
def _parser_digest() -> str:
    return digest_of(file_digest(Path(text.__file__)), file_digest(Path(words.__file__)))
