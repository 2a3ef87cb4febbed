"""Tensors as text: values in row-major order, between white space or commas, with `#` comments."""

import codecs
import contextlib
import json
import math
import re
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import BinaryIO

import numpy as np

from harness.errors import BadInput
from harness.support import limits
from harness.support.files import opened, read_text
from harness.tensors.signature import Array, DType, is_integer, is_text

# Blocks bound the memory that parsing takes beside the array.
BLOCK_BYTES = 1 << 20
# Under this size, importing pyarrow costs more than it saves.
ARROW_FROM_BYTES = 1 << 23
_SEPARATORS = b" \t\r\n\v\f,"
_TO_LINES = bytes.maketrans(_SEPARATORS, b"\n" * len(_SEPARATORS))
_COMMENT = re.compile(rb"#[^\r\n]*")
_LARGEST_EXACT = 2.0**53
_BOOLEANS = {"true": "1", "false": "0"}


class _BadToken(Exception):
    """A word that is no value. Its line is looked up only once it is known to be bad."""

    def __init__(self, token: str, cause: str) -> None:
        self.token, self.cause = token, cause


def read_text_tensor(path: Path, dtype: DType) -> Array:
    """All values of the file, flat."""
    if is_text(dtype):
        return _read_strings(path)
    if dtype.kind == "c":
        parts = read_text_tensor(path, np.zeros(0, dtype).real.dtype)
        if parts.size % 2:
            raise BadInput("complex numbers are pairs of a real and an imaginary part; one is left over", path)
        return parts.view(dtype)
    values = bytearray()
    try:
        with opened(path) as file:
            use_arrow = path.stat().st_size >= ARROW_FROM_BYTES
            for block in _blocks(file):
                values += _parse(block, dtype, use_arrow).tobytes()
                if len(values) > limits.TENSOR_ELEMENTS * dtype.itemsize:
                    raise BadInput(f"past the limit of {limits.TENSOR_ELEMENTS:,} elements", path)
    except _BadToken as bad:
        if "\0" in bad.token or "\ufffd" in bad.token:
            raise BadInput("not UTF-8 text; save the file as UTF-8", path, _line_of(bad.token, path)) from None
        raise BadInput(f"{bad.token[:40]!r} {bad.cause}", path, _line_of(bad.token, path)) from None
    return np.frombuffer(values, dtype)


def read_widest(path: Path) -> Array:
    """For a tensor of unknown dtype: float64, unless the text holds booleans or integers too large for that."""
    try:
        values = read_text_tensor(path, np.dtype(np.float64))
    except BadInput as not_numbers:
        try:
            return read_text_tensor(path, np.dtype(np.bool_))
        except BadInput:
            raise not_numbers from None
    if values.size and max(values.max(), -values.min()) >= _LARGEST_EXACT:
        for integers in (np.int64, np.uint64):
            with contextlib.suppress(BadInput):
                return read_text_tensor(path, np.dtype(integers))
    return values


def write_text_tensor(path: Path, array: Array) -> None:
    """One row of the last axis a line, in the fewest digits that read back exactly."""
    if is_text(array.dtype):
        lines: Iterator[str] = (json.dumps(str(value), ensure_ascii=False) for value in array.flat)
    else:
        array = np.atleast_1d(np.ascontiguousarray(array))
        if array.dtype.kind == "c":
            array = array.view(array.real.dtype)
        elif array.dtype.kind not in "fiu" or array.dtype.name.startswith("float8"):
            array = array.astype(np.int64 if array.dtype.kind == "b" or is_integer(array.dtype) else np.float32)
        rows = array.reshape(-1, array.shape[-1]) if array.size else array.reshape(0, 0)
        lines = (" ".join(map(str, row)) for row in rows)
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.writelines(f"{line}\n" for line in lines)


def _blocks(file: BinaryIO) -> Iterator[bytes]:
    """The file in pieces that end between numbers, with one number a line and no comments."""
    rest = file.read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8)
    while chunk := file.read(BLOCK_BYTES):
        block = rest + chunk
        in_comment = False
        if b"#" in block:
            in_comment = block.rfind(b"#") > max(block.rfind(b"\n"), block.rfind(b"\r"))
            block = _COMMENT.sub(b"\n", block)
        # Searching is ten times faster than translating, and large files are mostly one number a line already.
        if any(separator in block for separator in _SEPARATORS.replace(b"\n", b"")):
            block = block.translate(_TO_LINES)
        block, _, rest = block.rpartition(b"\n")
        if len(rest) > max(limits.NUMBER_CHARACTERS, BLOCK_BYTES):
            raise _BadToken(rest.decode(errors="replace"), "is not a number")
        rest = b"#" if in_comment else rest
        yield block
    yield _COMMENT.sub(b"", rest).translate(_TO_LINES)


def _tokens(block: bytes) -> list[str]:
    return block.decode(errors="replace").split()


def _parse(block: bytes, dtype: DType, use_arrow: bool) -> Array:
    wide = _parse_with_arrow(block) if use_arrow else None
    if wide is None:
        wide = _parse_with_python(block, dtype)
    with np.errstate(all="ignore"):
        if dtype.kind == "b" or is_integer(dtype):
            if dtype.itemsize == 8 and np.abs(wide).max(initial=0) >= _LARGEST_EXACT:
                return np.array([_exact_integer(token, dtype) for token in _tokens(block)], dtype)
            values = wide.astype(dtype)
            unfit = values.astype(np.float64) != wide
        else:
            values = wide.astype(dtype)
            unfit = np.isfinite(values) != np.isfinite(wide)
    if unfit.any():
        raise _BadToken(_tokens(block)[int(unfit.argmax())], f"does not fit in {dtype.name}")
    return values


def _parse_with_arrow(block: bytes) -> Array | None:
    """None if anything is unusual, which the slow parser then takes or names."""
    import pyarrow

    # Where each number starts and ends once the line feeds are gone; an empty line repeats an offset.
    line_ends = np.append(np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")), len(block))
    offsets = np.append(0, line_ends - np.arange(line_ends.size))
    offsets = offsets[np.diff(offsets, prepend=-1) > 0]
    buffers = [None, pyarrow.py_buffer(offsets.astype(np.int32)), pyarrow.py_buffer(block.replace(b"\n", b""))]
    tokens = pyarrow.Array.from_buffers(pyarrow.binary(), offsets.size - 1, buffers)
    try:
        return np.from_dlpack(tokens.cast(pyarrow.float64(), memory_pool=pyarrow.system_memory_pool()))
    except pyarrow.ArrowInvalid:
        return None


def _parse_with_python(block: bytes, dtype: DType) -> Array:
    tokens = _tokens(block)
    if b"_" not in block:  # Python reads 1_0 as ten
        try:
            return np.fromiter(map(float, tokens), np.float64, len(tokens))
        except ValueError:
            pass
    return np.array([_unusual_number(token, dtype) for token in tokens], np.float64)


def _unusual_number(token: str, dtype: DType) -> float:
    if re.fullmatch(r"[-+]?nan\(\w*\)", token, re.IGNORECASE):  # as C++ prints it on Windows
        return math.nan
    try:
        return float(_BOOLEANS.get(token.lower(), token) if dtype.kind == "b" else token.replace("_", "?"))
    except ValueError:
        raise _BadToken(token, "is not a number") from None


def _exact_integer(token: str, dtype: DType) -> int:
    bounds = np.iinfo(dtype)
    try:
        number = Decimal(token)
        if bounds.min <= number <= bounds.max and number == number.to_integral_value():
            return int(number)
    except InvalidOperation:
        pass
    raise _BadToken(token, f"does not fit in {dtype.name}")


def _line_of(token: str, path: Path) -> int | None:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = (line.partition("#")[0].replace(",", " ") for line in file)
        return next((number for number, line in enumerate(lines, 1) if token in line and token in line.split()), None)


def _read_strings(path: Path) -> Array:
    """One string a line: as it stands, or in JSON's double quotes."""
    strings = []
    for number, line in enumerate(re.split(r"\r\n|\r|\n", read_text(path, limit=None)), 1):
        if (line := line.strip()) and not line.startswith("#"):
            try:
                strings.append(json.loads(line) if line.startswith('"') else line)
            except json.JSONDecodeError as error:
                raise BadInput(f"not a string in double quotes: {error.msg}", path, number) from None
    return np.array(strings, object)
