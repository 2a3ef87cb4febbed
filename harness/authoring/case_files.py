"""Writes the tensors and the config of a case folder, under file names that are legal on Windows too."""

import itertools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ruamel.yaml.comments import CommentedMap

from harness.cases.case import Stream
from harness.comparison.tolerance import Tolerance
from harness.errors import BadInput
from harness.support.yaml_writing import as_text, on_one_line, yaml_text
from harness.tensors.dims import format_dims, without_final_repeats
from harness.tensors.files import write_container, write_tensor
from harness.tensors.signature import Array, stores_shape_and_dtype

Steps = Sequence[Array]
OutputBound = dict[str, Any]  # an output's settings in config.yaml; empty for one that must be equal
TensorSettings = dict[str, dict[str, dict[str, Any]]]  # by section, `inputs` or `outputs`, and then by tensor
_MOST_CHARACTERS = 100
_WINDOWS_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
# With .txt, these would be taken for part of a layout.
_LAYOUT_STEMS = ("config", "config.yaml", "config.txt")


def write_steps(path: Path, steps: Steps, is_stream: bool, name: str = "", container: str | None = None) -> None:
    """Writes a tensor's file. A stream's steps are stacked or, where their dims differ, flattened and joined.

    `container` is "sequence" or "optional" for what is no plain tensor. Raises BadInput if that has steps.
    """
    if container:
        if is_stream:
            raise BadInput(f"{name} is no tensor, so no file can hold its steps; check it against a live reference")
        write_container(path, steps[0], container, name)
        return
    if not is_stream:
        array = steps[0]
    elif _have_equal_dims(steps):
        array = np.stack(steps)
    else:
        array = flattened(steps)
    write_tensor(path, array, name)


def flattened(steps: Steps) -> Array:
    """Returns the values of all steps as one vector."""
    return np.concatenate([step.reshape(-1) for step in steps])


def tensor_entries(settings: TensorSettings) -> dict[str, Any]:
    """Returns the settings as a config spells them, with one line for each tensor."""
    return {
        section: {as_text(name): on_one_line(own) for name, own in tensors.items()}
        for section, tensors in settings.items()
    }


class CaseWriter:
    """Collects the settings of a new case while it writes the tensors. `finish` writes `config.yaml`."""

    def __init__(self, folder: Path, heading: str, npy: bool = False, stream: Stream | None = None) -> None:
        self._folder, self._npy, self._stream = folder, npy, stream
        self._config = CommentedMap()
        self._config.yaml_set_start_comment(" ".join(heading.split()))

    def setting(self, key: str, value: Any, comment: str = "") -> None:
        """Adds a key to the config."""
        self._config[key] = on_one_line(value)
        if comment:
            self._config.yaml_add_eol_comment(comment, key)

    def verdict_settings(self, tolerance: Tolerance, repeat: int) -> None:
        """Adds what a later run needs in order to see the same fault."""
        for key, bound in tolerance.as_keys().items():
            self.setting(key, bound)
        if repeat > 1:
            self.setting("repeat", repeat)

    def tolerance(self, tolerance: float | None) -> None:
        """Adds the case's tolerance to the config, if it has one."""
        if tolerance is not None:
            self.setting("tolerance", tolerance, "of max|got - expected| / max|expected|")

    def tensors(
        self,
        inputs: dict[str, Steps],
        outputs: dict[str, Steps],
        extras: dict[tuple[str, str], dict[str, Any]],
        state: Collection[str] = (),
        with_file: Collection[str] = (),
        containers: Mapping[str, str | None] = {},
    ) -> TensorSettings:
        """Writes the tensors' files, and returns their settings. A tensor with no steps gets no file.

        `extras` has more settings, by section and tensor. `state` names the inputs that start a stream's state, and
        `with_file` the tensors that get a `file` even where their name would do. `containers` has the kind of
        each sequence and optional.
        """
        taken = [path.stem for path in self._folder.iterdir() if path.suffix in (".txt", ".npy", ".pb")]
        if "input_0" not in inputs:
            taken.append("input_0")  # which would make it MNN's plain layout
        stems = file_stems(inputs | outputs, taken)
        settings: TensorSettings = {}
        for section, tensors in (("inputs", inputs), ("outputs", outputs)):
            for name, steps in tensors.items():
                own = settings.setdefault(section, {})[name] = {}
                if steps:
                    container = containers.get(name)
                    path = self._folder / (stems[name] + (".pb" if container else ".npy" if self._npy else ".txt"))
                    write_steps(path, steps, self._stream is not None and name not in state, name, container)
                    if not _have_equal_dims(steps):
                        own["step_dims"] = without_final_repeats([format_dims(step.shape) for step in steps])
                    elif not container and (section == "inputs" or not stores_shape_and_dtype(path)):
                        own["dims"] = steps[0].shape
                    if stems[name] != name or name in with_file:
                        own["file"] = path.name
                own.update(extras.get((section, name), {}))
        self._config.update(tensor_entries(settings))
        return settings

    def data_set(self, name: str, settings: TensorSettings) -> None:
        """Lists a data set in the config."""
        self._config.setdefault("data_sets", {})[name] = tensor_entries(settings)

    def finish(self) -> None:
        """Writes `config.yaml`."""
        (self._folder / "config.yaml").write_text(yaml_text(self._config), "utf-8")


def _have_equal_dims(steps: Steps) -> bool:
    return all(step.shape == steps[0].shape for step in steps)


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
