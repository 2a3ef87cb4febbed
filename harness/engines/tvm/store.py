"""How compiled models lie in the cache.

| entry | its key covers | it holds |
| --- | --- | --- |
| `model-` | the model with its weights and dims | the names of the entries below, and its small weights |
| `program-` | the imported module without its weights | the VM's program, and the names of its libraries |
| `kernels-` | each of its kernels, as lowered | their machine code; a label for each kernel points to it |
| `refusal-` | a model with symbolic dims | TVM's error for it, so that it is not tried again |
| `weight-` | its bytes | a weight that the importer made; the others are read from the model's own files |
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from harness.engines.cache import MODEL, Cache
from harness.engines.tvm.runtime import load_library, load_program
from harness.models.graphs.graph import Weights
from harness.models.graphs.weights import ALIGNMENT, Weight, WeightFile, aligned_weight, weight_digest
from harness.support.digests import digest_of
from harness.tensors.signature import Array

PROGRAM, KERNELS = "program.vm", "kernels.so"
BESIDE_THE_PROGRAM = "."  # in place of a library's key
_LIBRARIES, _SYMBOLS, _MANIFEST, _DATA = "libraries.txt", "symbols.txt", "model.json", "data"
_OWN_ENTRY_FROM_BYTES = 1 << 16


class Missing(Exception):
    """An entry that another one names has been evicted, or is damaged."""


FILE_FAULTS = (RuntimeError, OSError, ValueError, Missing)  # as when another run evicts or clears an entry just now


@dataclass
class Parts:
    """A compiled model, loaded and not yet in a virtual machine."""

    program: Any
    libraries: list[Any]
    weights: list[Array] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class Store:
    """Reads and writes those entries for one job, whose programs share the weights that they have in common."""

    def __init__(self, cache: Cache) -> None:
        self.cache = cache
        self._weights: dict[str, Array] = {}  # by digest

    def libraries_with(self, symbols: Sequence[str]) -> dict[str, str]:
        """For each kernel that has been compiled, the key of its library."""
        labels = {symbol: key for symbol in symbols if (key := self.cache.labelled(symbol))}
        folders = {key: folder for key in set(labels.values()) if (folder := self.cache.find(key))}
        held = {key: (folder / _SYMBOLS).read_text().split() for key, folder in folders.items()}
        return {symbol: key for symbol, key in labels.items() if symbol in held.get(key, ())}

    def keep_library(self, draft: Path, symbols: Sequence[str]) -> str:
        (draft / _SYMBOLS).write_text("\n".join(symbols))
        self.cache.publish(draft, key := f"kernels-{digest_of(list(symbols))}", [KERNELS, _SYMBOLS])
        for symbol in symbols:
            self.cache.label(symbol, key)
        return key

    def program_files(self, key: str) -> tuple[Path, list[Path]]:
        folder = self._entry(f"program-{key}")
        names = (folder / _LIBRARIES).read_text().split()
        return folder / PROGRAM, [
            (folder if name == BESIDE_THE_PROGRAM else self._entry(name)) / KERNELS for name in names
        ]

    def keep_program(self, draft: Path, key: str, libraries: Sequence[str]) -> None:
        (draft / _LIBRARIES).write_text("\n".join(libraries))
        self.cache.discard(f"program-{key}")  # one whose libraries have been evicted
        own = [KERNELS] if BESIDE_THE_PROGRAM in libraries else []
        self.cache.publish(draft, f"program-{key}", [PROGRAM, _LIBRARIES, *own])

    def program(self, key: str) -> Parts:
        program, libraries = self.program_files(key)
        return Parts(load_program(program), list(map(load_library, libraries)))

    def manifest(self, key: str) -> dict[str, Any]:
        return json.loads((self._entry(MODEL + key) / _MANIFEST).read_bytes())

    def model(self, key: str, manifest: dict[str, Any], own: Weights) -> Parts:
        """`own` has the weights in the model's files. The key covers their content."""
        parts = self.program(manifest["program"])
        for place, name, dtype, shape in manifest["weights"]:
            if place == "small":
                data = self._mapped(MODEL + key)[name:][: np.dtype(dtype).itemsize * int(np.prod(shape))]
            elif place == "own":
                data = self._own(own[name])
            else:
                data = self._mapped(name)
            parts.weights.append(data.view(dtype).reshape(shape))
        return parts

    def keep_model(self, key: str, program: str, parts: Parts, own: Weights) -> None:
        by_digest = {weight_digest(weight): name for name, weight in own.items()}
        places, small = [], bytearray()
        for array in parts.weights:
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
        manifest = json.dumps({"program": program, "weights": places, "notes": parts.notes}).encode()
        self.cache.discard(MODEL + key)
        self.cache.put(MODEL + key, {_MANIFEST: manifest} | ({_DATA: bytes(small)} if small else {}))

    def keep_refusal(self, key: str, error: str) -> None:
        self.cache.put(f"refusal-{key}", {_DATA: error.encode(errors="replace")})

    def refusal(self, key: str) -> str | None:
        with suppress(*FILE_FAULTS):
            return (self._entry(f"refusal-{key}") / _DATA).read_text("utf-8")
        return None

    def shared(self, weights: Sequence[Array]) -> list[Array]:
        """The same weights, in the memory of an earlier program of this job where that has them too."""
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
            raise Missing(key)
        return folder
