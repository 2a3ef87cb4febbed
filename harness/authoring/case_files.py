"""Writes the tensors and the config of a case folder."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml.comments import CommentedMap

from harness.authoring.names import file_stems
from harness.cases.case import Stream
from harness.support.yaml_writing import as_text, on_one_line, yaml_text
from harness.tensors.dims import format_dims, without_final_repeats
from harness.tensors.files import records_form, write_tensor
from harness.tensors.signature import Array

Steps = Sequence[Array]
OutputBound = dict[str, Any]  # an output's settings in config.yaml; empty for one that must be equal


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


class CaseWriter:
    """Collects the settings of a new case while it writes the tensors. `finish` writes `config.yaml`."""

    def __init__(self, folder: Path, heading: str, npy: bool = False, stream: Stream | None = None) -> None:
        self.folder, self.npy, self.stream = folder, npy, stream
        self.state_inputs: Collection[str] = ()
        self.named_files: Collection[str] = ()  # tensors that get a `file`, even where their name would do
        self._config = CommentedMap()
        self._config.yaml_set_start_comment(" ".join(heading.split()))

    def setting(self, key: str, value: Any, comment: str = "") -> None:
        self._config[key] = on_one_line(value)
        if comment:
            self._config.yaml_add_eol_comment(comment, key)

    def tensors(
        self, inputs: dict[str, Steps], outputs: dict[str, Steps], extras: dict[tuple[str, str], dict[str, Any]]
    ) -> None:
        """`extras` holds more settings, by section and tensor. An input with no steps gets no file."""
        taken = [path.stem for path in self.folder.iterdir() if path.suffix in (".txt", ".npy", ".pb")]
        if "input_0" not in inputs:
            taken.append("input_0")  # which would make it MNN's plain layout
        stems = file_stems(inputs | outputs, taken)
        for section, tensors in (("inputs", inputs), ("outputs", outputs)):
            for name, steps in tensors.items():
                settings = self._write(name, stems[name], steps, section == "inputs") if steps else {}
                settings |= extras.get((section, name), {})
                self._config.setdefault(section, {})[as_text(name)] = on_one_line(settings)

    def data_set(self, name: str, writer: "CaseWriter") -> None:
        """Lists a data set whose tensors that writer has written."""
        self._config.setdefault("data_sets", {})[name] = writer.tensor_settings

    @property
    def tensor_settings(self) -> dict[str, Any]:
        return {section: self._config[section] for section in ("inputs", "outputs") if section in self._config}

    def finish(self) -> None:
        (self.folder / "config.yaml").write_text(yaml_text(self._config), "utf-8")

    def _write(self, name: str, stem: str, steps: Steps, is_input: bool) -> dict[str, Any]:
        path = self.folder / f"{stem}{'.npy' if self.npy else '.txt'}"
        write_steps(path, steps, self.stream is not None and not (is_input and name in self.state_inputs))
        settings: dict[str, Any] = {}
        if (dims := common_dims(steps)) is None:
            settings["step_dims"] = without_final_repeats([format_dims(step.shape) for step in steps])
        elif is_input or not records_form(path):
            settings["dims"] = dims
        return settings | ({"file": path.name} if stem != name or name in self.named_files else {})
