"""Reads the file of `add --labels`: one class a line, or a sample's name and its class."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from harness.errors import BadInput, listing
from harness.support.files import read_text
from harness.tensors.files import read_tensor
from harness.tensors.signature import Array

_SIZE_LIMIT = 64 << 20
_NUMBER = re.compile(r"[-+]?[0-9]{1,15}(\.[0-9]*)?([eE]\+?[0-9]{1,2})?")
_SEPARATORS = "\t,;"


@dataclass(frozen=True)
class _Line:
    """A line as a whole, and as a name and a class if it can be split so."""

    number: int
    text: str
    name: str | None
    label: str


class Labels:
    """Gives each sample its label, as the samples come. Its methods raise BadInput."""

    def __init__(self, path: Path) -> None:
        self._path, self._count = path, 0
        self._in_order: list[Array] | None = None
        self._by_name: dict[str, tuple[_Line, Array]] | None = None
        self._unused: dict[int, _Line] = {}
        if path.suffix == ".npy":
            self._in_order = [np.asarray(row) for row in np.atleast_1d(read_tensor(path, None).values)]
        else:
            self._lines = _read_lines(path)

    @property
    def are_in_order(self) -> bool:
        """Whether the labels have no names. It is known once a sample has had its label."""
        return self._in_order is not None

    def of(self, sample: str) -> Array | None:
        """Returns the label of the next sample, or None if the labels have run out, which `finish` then reports."""
        if self._in_order is None and self._by_name is None:
            self._settle_the_form(sample)
        self._count += 1
        if self._in_order is not None:
            return self._in_order[self._count - 1] if self._count <= len(self._in_order) else None
        assert self._by_name is not None
        if sample not in self._by_name:
            raise BadInput(
                f"has no label for the sample {sample!r}; it names: {listing(_names(self._lines), 3)}", self._path
            )
        line, label = self._by_name[sample]
        if not self._unused.pop(line.number, None):
            raise BadInput(f"{line.name!r} fits two samples; give its name as {sample!r}", self._path, line.number)
        return label

    def finish(self) -> None:
        """Checks that the samples have had all the labels, and no more."""
        if self._in_order is not None and len(self._in_order) != self._count:
            raise BadInput(f"has {len(self._in_order):,} labels, but there are {self._count:,} samples", self._path)
        if line := next(iter(self._unused.values()), None):
            more = f", nor for {len(self._unused) - 1:,} more lines" if len(self._unused) > 1 else ""
            raise BadInput(f"there is no sample for {line.name!r}{more}", self._path, line.number)

    def _settle_the_form(self, first_sample: str) -> None:
        """A class may be a text with a space in it. So lines have names if one fits a sample, or all end in numbers."""
        lines = self._lines
        if len(lines) > 1 and not _NUMBER.fullmatch(lines[0].label) and all(map(_has_a_number, lines[1:])):
            lines = self._lines = lines[1:]  # a heading
        is_split = [line for line in lines if line.name is not None]
        has_names = any(first_sample in _spellings(line) for line in is_split)
        if not has_names and not (is_split and all(map(_has_a_number, lines))):
            self._in_order = self._as_arrays(lines, [line.text for line in lines])
            return
        if whole := [line for line in lines if line.name is None]:
            raise BadInput("has no sample's name, as other lines do", self._path, whole[0].number)
        counts = Counter(line.name for line in lines)
        if twice := [line for line in lines if counts[line.name] > 1]:
            raise BadInput(f"{twice[-1].name!r} has two labels", self._path, twice[-1].number)
        pairs = list(zip(lines, self._as_arrays(lines, [line.label for line in lines]), strict=True))
        # A name as it stands wins over another's without its suffix.
        self._by_name = {_spellings(line)[n]: (line, label) for n in (1, 0) for line, label in pairs}
        self._unused = {line.number: line for line in lines}

    def _as_arrays(self, lines: list[_Line], labels: list[str]) -> list[Array]:
        """Makes numbers of the labels if all are, and else strings."""
        if not all(_NUMBER.fullmatch(label) for label in labels):
            words = [line for line, label in zip(lines, labels, strict=True) if not _NUMBER.fullmatch(label)]
            if 2 * len(words) < len(lines):
                raise BadInput(f"{words[0].text!r} is no class; the others are numbers", self._path, words[0].number)
            return [np.array(label, object) for label in labels]
        for line, label in zip(lines, labels, strict=True):
            if float(label) % 1 or abs(float(label)) > 1e15:
                raise BadInput(f"{label} is no class; a class is a whole number or a text", self._path, line.number)
        return [np.array(int(float(label))) for label in labels]


def _read_lines(path: Path) -> list[_Line]:
    numbered = [(n, line.strip()) for n, line in enumerate(read_text(path, _SIZE_LIMIT).splitlines(), 1)]
    numbered = [(number, text) for number, text in numbered if text and not text.startswith("#")]
    if not numbered:
        raise BadInput("holds no label", path)
    separator = next((each for each in _SEPARATORS if each in numbered[-1][1]), None)
    lines = []
    for number, text in numbered:
        try:
            fields = next(csv.reader([text], delimiter=separator or "\t", skipinitialspace=True))
        except csv.Error as error:
            raise BadInput(str(error), path, number) from None
        whole = fields[0].strip() if len(fields) == 1 else text  # without its quotes
        fields = [each.strip() for each in fields] if separator else whole.rsplit(None, 1)
        name, label = fields if len(fields) == 2 else (None, whole)
        lines.append(_Line(number, whole, name, label))
    return lines


def _has_a_number(line: _Line) -> bool:
    return bool(_NUMBER.fullmatch(line.label))


def _names(lines: list[_Line]) -> list[str]:
    return [line.name or "" for line in lines]


def _spellings(line: _Line) -> tuple[str, str]:
    """Returns the line's name as it stands and without a suffix, as labels often name the photo `cat/1.jpg`."""
    name = (line.name or "").replace("\\", "/").removeprefix("./")
    return name, name.removesuffix(PurePosixPath(name).suffix)
