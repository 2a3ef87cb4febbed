"""Reads the file of `add --labels`: one class a line, or a sample's name and its class."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.errors import BadInput, listing
from harness.support.files import read_text
from harness.tensors.files import read_tensor
from harness.tensors.signature import Array

_SIZE_LIMIT = 64 << 20
_NUMBER = re.compile(r"[-+]?[0-9]{1,15}(\.[0-9]*)?([eE]\+?[0-9]{1,2})?")
_BOOLEANS = {"false": 0, "true": 1}
_HEADING = re.compile(r"(true_)?(label|class|category|target)(s|es|_?id|_?name)?|y", re.IGNORECASE)
_SUFFIX = re.compile(r"\.[A-Za-z][A-Za-z0-9]{1,4}$")


@dataclass(frozen=True)
class _Line:
    """A line as a whole, and split into its columns."""

    number: int
    text: str
    columns: list[str]

    @property
    def names(self) -> tuple[str, str]:
        """Its first column as it stands, and without a suffix, since labels often name the photo `cat/1.jpg`."""
        name = self.columns[0].replace("\\", "/").removeprefix("./")
        return name, _SUFFIX.sub("", name)


class Labels:
    """Gives each sample its label, as the samples come. Its methods raise BadInput."""

    def __init__(self, path: Path, are_texts: bool) -> None:
        """With `are_texts`, the model's classes are strings, and a label such as `03` stays as it is."""
        self._path, self._are_texts, self._count = path, are_texts, 0
        self._in_order: list[Array] | None = None
        self._by_name: dict[str, _Line] | None = None
        self._unused: dict[int, _Line] = {}
        if path.suffix == ".npy":
            self._in_order = [np.asarray(row) for row in np.atleast_1d(read_tensor(path, None).values)]
        else:
            self._lines = _read_lines(path, are_texts)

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
        if not (line := self._by_name.get(sample)):
            names = listing((each.columns[0] for each in self._lines), 3)
            raise BadInput(f"has no label for the sample {sample!r}; its first column has: {names}", self._path)
        if not self._unused.pop(line.number, None):
            raise BadInput(f"{line.columns[0]!r} fits two samples; give each a line", self._path, line.number)
        return self._label(line.columns[1], line)

    def finish(self) -> None:
        """Checks that the samples have had all the labels, and no more."""
        if self._in_order is not None and len(self._in_order) != self._count:
            raise BadInput(f"has {len(self._in_order):,} labels, but there are {self._count:,} samples", self._path)
        if line := next(iter(self._unused.values()), None):
            more = f", nor for {len(self._unused) - 1:,} more lines" if len(self._unused) > 1 else ""
            raise BadInput(f"there is no sample for {line.columns[0]!r}{more}", self._path, line.number)

    def _settle_the_form(self, first_sample: str) -> None:
        """A text may have a space or a comma in it, so such a line counts as split only where it names a sample."""
        lines = self._lines
        split = [line for line in lines if len(line.columns) > 1]
        if not split or (self._are_texts and not any(_may_name(line, first_sample) for line in split)):
            self._in_order = [self._label(line.text, line) for line in lines]
            return
        for line in lines:
            if len(line.columns) != 2:
                raise BadInput(f"{line.text!r} should be a sample's name and its class", self._path, line.number)
        counts = Counter(line.names[0] for line in lines)
        if twice := [line for line in lines if counts[line.names[0]] > 1]:
            cause = f"{twice[-1].columns[0]!r} has several labels; the first column is for the samples' names"
            raise BadInput(cause, self._path, twice[-1].number)
        # A name as it stands wins over another's without its suffix.
        self._by_name = {line.names[spelling]: line for spelling in (1, 0) for line in lines}
        self._unused = {line.number: line for line in lines}

    def _label(self, text: str, line: _Line) -> Array:
        if self._are_texts:
            return np.array(text, object)
        if text.lower() in _BOOLEANS:
            return np.array(_BOOLEANS[text.lower()])
        if not _NUMBER.fullmatch(text) or float(text) % 1 or abs(float(text)) > 1e15:
            raise BadInput(f"{text!r} is no class; the model's classes are whole numbers", self._path, line.number)
        return np.array(int(float(text)))


def _may_name(line: _Line, sample: str) -> bool:
    """Says whether one of a line's columns is the sample's name, perhaps with a folder before it."""
    return any(
        sample in (name, _SUFFIX.sub("", name)) or f"/{sample}." in name for name in (*line.names, *line.columns)
    )


def _read_lines(path: Path, are_texts: bool) -> list[_Line]:
    numbered = [(n, line.strip()) for n, line in enumerate(read_text(path, _SIZE_LIMIT).splitlines(), 1)]
    numbered = [(number, text) for number, text in numbered if text and not text.startswith("#")]
    separator = next((each for each in "\t,;" if numbered and each in numbered[-1][1]), None)
    lines = []
    for number, text in numbered:
        try:
            columns = next(csv.reader([text], delimiter=separator or "\t", skipinitialspace=True))
        except csv.Error as error:
            raise BadInput(str(error), path, number) from None
        columns = [each.strip() for each in (columns if columns[-1] or not columns[1:] else columns[:-1])]
        whole = columns[0] if len(columns) == 1 else text  # without its quotes
        if not separator:  # a space may be part of a class that is a text, or else of a name
            columns = (whole.split(None, 1) if are_texts else whole.rsplit(None, 1)) or [whole]
        lines.append(_Line(number, whole, columns))
    if lines and _is_a_heading(lines[0], are_texts):
        del lines[0]
    if not lines:
        raise BadInput("holds no label", path)
    return lines


def _is_a_heading(line: _Line, are_texts: bool) -> bool:
    last = line.columns[-1]
    if are_texts:
        return bool(_HEADING.fullmatch(last)) and (len(line.columns) > 1 or len(last) > 1)
    return last.lower() not in _BOOLEANS and not any(map(_NUMBER.fullmatch, line.columns)) and "." not in line.text
