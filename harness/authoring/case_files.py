"""Writes the tensors and the config of a case folder."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from harness.authoring.names import file_stems
from harness.cases.case import Stream
from harness.cases.tensor_files import records_form, write_tensor
from harness.signature import Array, DType, is_integer, is_text

FLOAT32_TOLERANCE = 1e-4
# A few units in the last place for the short floats, and one step for quantized values.
_TOLERANCES = {"float64": 1e-9, "complex128": 1e-9, "float16": 5e-3, "bfloat16": 3e-2, "int8": 1e-2, "uint8": 1e-2}

Steps = Sequence[Array]


def tolerance_for(dtype: DType) -> float | None:
    """None for what must be equal."""
    if is_text(dtype) or dtype.kind == "b" or (is_integer(dtype) and dtype.itemsize >= 4):
        return None
    return _TOLERANCES.get(dtype.name, FLOAT32_TOLERANCE)


def write_steps(path: Path, steps: Steps, is_stream: bool, name: str = "") -> None:
    if not is_stream:
        array = steps[0]
    elif common_dims(steps) is not None:
        array = np.stack(steps)
    else:
        array = np.concatenate([step.reshape(-1) for step in steps])
    write_tensor(path, array, name)


def common_dims(steps: Steps) -> list[int] | None:
    return list(steps[0].shape) if all(step.shape == steps[0].shape for step in steps) else None


def flow(value: Any) -> str:
    """YAML on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{flow(key)}: {flow(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(flow, value))}]"
    is_plain = isinstance(value, str) and re.fullmatch(
        r"(?!(?i:null|true|false|on|off|yes|no)$)[A-Za-z_][\w./-]*", value, re.ASCII
    )
    return value if is_plain else json.dumps(value, ensure_ascii=False)


@dataclass
class CaseWriter:
    folder: Path
    npy: bool = False
    stream: Stream | None = None
    lines: list[str] = field(default_factory=list)

    def comment(self, text: str) -> None:
        self.lines.append(f"# {' '.join(text.split())}")

    def setting(self, key: str, value: Any, comment: str = "") -> None:
        self.lines.append(f"{key}: {flow(value)}" + f"  # {comment}" * bool(comment))

    def tensors(
        self, inputs: dict[str, Steps], outputs: dict[str, Steps], extras: dict[tuple[str, str], dict[str, Any]]
    ) -> None:
        """`extras` holds more settings, by section and tensor. An input with no steps gets no file."""
        taken = [path.stem for path in self.folder.iterdir() if path.suffix in (".txt", ".npy", ".pb")]
        stems = file_stems(inputs | outputs, taken + ["input_0"] * ("input_0" not in inputs))
        for section, tensors in (("inputs", inputs), ("outputs", outputs)):
            self.lines += [f"{section}:"] * bool(tensors)
            for name, steps in tensors.items():
                settings = self._write(name, stems[name], steps, section == "inputs") if steps else {}
                self.lines.append(f"  {flow(name)}: {flow(settings | extras.get((section, name), {}))}")

    def finish(self) -> None:
        (self.folder / "config.yaml").write_text("\n".join(self.lines) + "\n", "utf-8")

    def _write(self, name: str, stem: str, steps: Steps, is_input: bool) -> dict[str, Any]:
        path = self.folder / f"{stem}{'.npy' if self.npy else '.txt'}"
        write_steps(path, steps, self.stream is not None and name not in self.stream.state.values())
        dims = common_dims(steps) if is_input or not records_form(path) else None
        return ({} if dims is None else {"dims": dims}) | ({} if stem == name else {"file": path.name})
