"""The files through which a target's wrong outputs meet the baseline's. `cross_check.py` says when.

The target appends each wrong output to one file. For each, it makes a folder, named after the data set, the step and
the output. There every later run of the baseline leaves its own values, under their digest.
"""

import pickle
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.comparison.agreement import new_error
from harness.comparison.compare import Expected
from harness.comparison.tolerance import Criteria
from harness.errors import BadInput
from harness.results import Place
from harness.support.digests import digest_of
from harness.tensors.signature import Array
from harness.workers.link import Link

_TARGETS_FILE, _SHARE_IS_MET = "target", "share is met"
# For one output at one step, from one job with `--repeat`. They are all in memory together.
_MOST_FROM_THE_BASELINE = 2


@dataclass(frozen=True)
class WrongOutput:
    """One output at one step, with all that it was held to."""

    name: str
    place: Place
    message_prefix: str  # the words for that place
    actual: Array
    expected: Expected
    criteria: Criteria
    mask: Array | None
    is_only_a_mismatch: bool  # and no NaN, shape or dtype


class OutputSaver:
    """Saves the outputs of one job. What a repeat gives again is saved once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._saved: defaultdict[Path, set[str]] = defaultdict(set)

    def save_target_output(self, output: WrongOutput, digest: str) -> None:
        """Saves a wrong output of the target's."""
        if digest not in self._saved[folder := _baselines_folder(self._folder, output.name, output.place)]:
            self._saved[folder].add(digest)
            _append(self._folder / _TARGETS_FILE, output, baselines=folder)

    def finish_samples(self, meets_the_share: bool) -> None:
        """Records whether the case's share allows for the samples' mismatches, which then are no errors."""
        _append(self._folder / _TARGETS_FILE, None, baselines=self._folder)  # a loss of accuracy has no wrong output
        if meets_the_share:
            _append(self._folder / _SHARE_IS_MET, None, baselines=self._folder)

    def save_baseline_output(self, name: str, place: Place, actual: Array, digest: str) -> None:
        """Saves it if the target got this output wrong. All the right outputs have the empty digest."""
        folder = _baselines_folder(self._folder, name, place)
        path = folder / (digest or "right")
        if folder.exists() and not path.exists() and len(self._saved[folder]) < _MOST_FROM_THE_BASELINE:
            self._saved[folder].add(digest)
            _append(path, actual, baselines=folder)


def first_new_error(folder: Path, link: Link) -> str | None:
    """Describes the first error of the target's that the baseline does not share."""
    for wrong in filter(None, _read(folder / _TARGETS_FILE)):
        if wrong.place.sample is not None:
            link.advance("comparing the wrong samples with the baseline's")
            if wrong.is_only_a_mismatch and (folder / _SHARE_IS_MET).exists():
                continue
        paths = sorted(_baselines_folder(folder, wrong.name, wrong.place).iterdir())
        runs = [run for path in paths for run in _read(path)]
        if error := new_error(wrong.name, wrong.actual, wrong.expected, wrong.criteria, wrong.mask, runs):
            return wrong.message_prefix + error
    return None


def _baselines_folder(folder: Path, name: str, place: Place) -> Path:
    return folder / digest_of(place.data_set, place.sample, place.step, name)


def _append(path: Path, value: object, baselines: Path) -> None:
    """Adds the value to the file, and makes the folder for the baseline's values."""
    try:
        baselines.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            pickle.dump(value, file, protocol=5)
    except OSError as error:
        raise BadInput(f"cannot save an output to compare it with the baseline's: {error.strerror}", path) from None


def _read(path: Path) -> Iterator[Any]:
    """Unpickles only what this run's own workers wrote, in a folder that is private to it."""
    with path.open("rb") as file:
        while file.peek(1):
            yield pickle.load(file)
