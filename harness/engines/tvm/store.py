"""How compiled models lie in the cache.

| entry | its key covers | it holds |
| --- | --- | --- |
| `model-` | the model with its weights and dims | the names of the entries below, and its small weights |
| `program-` | the imported module without its weights | the VM's program, and the names of its libraries |
| `kernels-` | each of its kernels, as lowered | their machine code; an alias for each kernel points to it |
| `error-` | a model with symbolic dims | TVM's error for it, so that it is not tried again |
| `weight-` | its bytes | a weight that the importer made; the others are read from the model's own files |
"""

import json
import math
import resource
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from harness.engines.cache import MODEL, Cache
from harness.engines.tvm.runtime import Executable
from harness.models.graphs.graph import Weights
from harness.models.graphs.weights import ALIGNMENT, Weight, WeightFile, aligned_weight, weight_digest
from harness.support.digests import digest_of
from harness.support.machine import is_nearly_full
from harness.tensors.signature import Array

PROGRAM, KERNELS = "program.vm", "kernels.so"
BESIDE_THE_PROGRAM = "."  # in place of a library's key
_LIBRARIES, _SYMBOLS, _MANIFEST, _DATA = "libraries.txt", "symbols.txt", "model.json", "data"
_OWN_ENTRY_FROM_BYTES = 1 << 16
# LLVM aborts the process if a write fails, so object files go only where there is room to spare.
_ROOM_BYTES = 64 << 20
FILE_FAULTS = (RuntimeError, OSError, ValueError)  # as when another run evicts or clears an entry just now


class Store:
    """Reads and writes those entries for one job, whose programs share the weights that they have in common.

    Reading an entry that is missing or damaged raises FileNotFoundError.
    """

    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self._weights: dict[str, Array] = {}  # by digest

    def write_problem(self) -> str | None:
        """Says why files cannot be compiled into the store."""
        limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
        if limit != resource.RLIM_INFINITY and limit < _ROOM_BYTES:
            return "the size of files is limited; see `ulimit -f`"
        if problem := self.cache.problem():
            return problem
        return "its disk is full" if is_nearly_full(self.cache.folder, _ROOM_BYTES) else None

    def libraries_with(self, symbols: Sequence[str]) -> dict[str, str]:
        """Returns, for each of these kernels that has been compiled, the key of its library."""
        aliases = {symbol: key for symbol in symbols if (key := self.cache.resolve_alias(symbol))}
        folders = {key: folder for key in set(aliases.values()) if (folder := self.cache.find(key))}
        symbols_in = {key: (folder / _SYMBOLS).read_text().split() for key, folder in folders.items()}
        return {symbol: key for symbol, key in aliases.items() if symbol in symbols_in.get(key, ())}

    def put_library(self, draft: Path, symbols: Sequence[str]) -> str:
        """Publishes a draft with the library of these kernels, and returns its key."""
        (draft / _SYMBOLS).write_text("\n".join(symbols))
        key = f"kernels-{digest_of(list(symbols))}"
        self.cache.publish(draft, key, [KERNELS, _SYMBOLS])
        for symbol in symbols:
            self.cache.add_alias(symbol, key)
        return key

    def program_files(self, key: str) -> tuple[Path, list[Path]]:
        """Returns the paths of a program and of its libraries."""
        folder = self._entry(f"program-{key}")
        names = (folder / _LIBRARIES).read_bytes().decode().split()
        folders = [folder if name == BESIDE_THE_PROGRAM else self._entry(name) for name in names]
        return folder / PROGRAM, [each / KERNELS for each in folders]

    def put_program(self, draft: Path, key: str, libraries: Sequence[str]) -> None:
        """Publishes a draft with a program that needs these libraries."""
        (draft / _LIBRARIES).write_text("\n".join(libraries))
        self.discard_program(key)  # one whose libraries have been evicted
        own = [KERNELS] if BESIDE_THE_PROGRAM in libraries else []
        self.cache.publish(draft, f"program-{key}", [PROGRAM, _LIBRARIES, *own])

    def discard_program(self, key: str) -> None:
        """Removes a program, and leaves its libraries."""
        self.cache.discard(f"program-{key}")

    def executable(self, key: str) -> Executable:
        """Loads a program with its libraries."""
        return Executable.load(*self.program_files(key))

    def manifest(self, key: str) -> dict[str, Any]:
        """Reads a model's entry: the key of its program, the places of its weights, and its notes."""
        return json.loads((self._entry(MODEL + key) / _MANIFEST).read_bytes())

    def weights(self, key: str, manifest: dict[str, Any], own: Weights) -> list[Array]:
        """Reads a model's weights. `own` has those in the model's files, whose content the key covers."""
        weights = []
        for place, name, dtype, shape in manifest["weights"]:
            if place == "small":
                data = self._mapped(MODEL + key)[name:][: np.dtype(dtype).itemsize * math.prod(shape)]
            elif place == "own":
                data = self._own(own[name])
            else:
                data = self._mapped(name)
            weights.append(data.view(dtype).reshape(shape))
        return weights

    def put_model(self, key: str, program: str, weights: list[Array], notes: list[str], own: Weights) -> None:
        """Stores a model's manifest, and each weight that is not among `own`, those in the model's files."""
        by_digest = {weight_digest(weight): name for name, weight in own.items()}
        places, small = [], bytearray()
        for array in weights:
            data = array.reshape(-1).view(np.uint8)
            place: tuple[str, str | int]
            if (digest := digest_of(data)) in by_digest:
                place = "own", by_digest[digest]
            elif data.size >= _OWN_ENTRY_FROM_BYTES:
                place = "entry", f"weight-{digest}"
                if not self.cache.find(f"weight-{digest}"):
                    self.cache.put(f"weight-{digest}", {_DATA: data.data})
            else:
                place = "small", len(small)
                small += data.tobytes() + bytes(-data.size % ALIGNMENT)
            places.append([*place, array.dtype.name, array.shape])
        manifest = json.dumps({"program": program, "weights": places, "notes": notes}).encode()
        self.cache.discard(MODEL + key)
        self.cache.put(MODEL + key, {_MANIFEST: manifest} | ({_DATA: bytes(small)} if small else {}))

    def put_error(self, key: str, error: str) -> None:
        """Stores TVM's error for a model with symbolic dims."""
        self.cache.put(f"error-{key}", {_DATA: error.encode(errors="replace")})

    def error(self, key: str) -> str | None:
        """Returns TVM's error for a model with symbolic dims, if one is stored."""
        with suppress(*FILE_FAULTS):
            return (self._entry(f"error-{key}") / _DATA).read_text("utf-8")
        return None

    def deduplicated(self, weights: Sequence[Array]) -> list[Array]:
        """Returns the same weights, in the memory of an earlier program of this job where that has them too."""
        flat = (array.reshape(-1).view(np.uint8) for array in weights)
        kept = (self._weights.setdefault(digest_of(data), data) for data in flat)
        return [data.view(array.dtype).reshape(array.shape) for data, array in zip(kept, weights, strict=True)]

    def _own(self, weight: Weight) -> Array:
        if (digest := weight_digest(weight)) not in self._weights:
            self._weights[digest] = aligned_weight(weight)
        return self._weights[digest]

    def _mapped(self, key: str) -> Array:
        if key not in self._weights:
            self._weights[key] = np.frombuffer(WeightFile(self._entry(key) / _DATA).content, np.uint8)
        return self._weights[key]

    def _entry(self, key: str) -> Path:
        if not (folder := self.cache.find(key)):
            raise FileNotFoundError(key)
        return folder
