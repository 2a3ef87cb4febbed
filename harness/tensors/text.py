"""Tensors as text: values in row-major order. `words.py` says what may stand between them."""

import contextlib
import json
import math
import re
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation
from pathlib import Path

import ml_dtypes
import numpy as np

from harness.errors import BadInput
from harness.support import limits
from harness.support.files import opened, read_text
from harness.tensors.signature import Array, DType, is_integer, is_text
from harness.tensors.words import blocks, fault_of, words_of

# Under this size, importing pyarrow costs more than it saves.
ARROW_FROM_BYTES = 1 << 23
_LARGEST_EXACT = 2.0**53
_BOOLEANS = {"true": "1", "false": "0"}


class _BadToken(Exception):
    """A word that is no value."""

    def __init__(self, token: str, cause: str) -> None:
        self.token, self.cause = token, cause


def read_text_tensor(path: Path, dtype: DType) -> Array:
    """Reads all values of the file into a flat array. Raises BadInput."""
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
            for block in blocks(file, path):
                values += _parse(block, dtype, use_arrow).tobytes()
                if len(values) > limits.TENSOR_ELEMENTS * dtype.itemsize:
                    raise BadInput(f"past the limit of {limits.TENSOR_ELEMENTS:,} elements", path)
    except _BadToken as bad:
        raise fault_of(bad.token, bad.cause, path) from None
    return np.frombuffer(values, dtype)


def read_widest(path: Path) -> Array:
    """Reads a tensor of unknown dtype as float64, unless the text holds booleans or integers too large for that."""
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
    """Writes one row of the last axis a line, in the fewest digits that read back exactly."""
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


def _parse(block: bytes, dtype: DType, use_arrow: bool) -> Array:
    wide = _parse_with_arrow(block) if use_arrow else None
    if wide is None:
        wide = _parse_with_python(block, dtype)
    with np.errstate(all="ignore"):
        if dtype.kind == "b" or is_integer(dtype):
            if dtype.itemsize == 8 and np.abs(wide).max(initial=0) >= _LARGEST_EXACT:
                return np.array([_exact_integer(token, dtype) for token in words_of(block)], dtype)
            values = wide.astype(dtype)
            unfit = values.astype(np.float64) != wide
        else:
            values = wide.astype(dtype)
            unfit = _floats_that_do_not_fit(values, wide, block)
    if unfit.any():
        raise _BadToken(words_of(block)[int(unfit.argmax())], f"does not fit in {dtype.name}")
    return values


def _floats_that_do_not_fit(values: Array, wide: Array, block: bytes) -> Array:
    """Marks the numbers that became something else in their dtype. Rounding does not count, even to zero."""
    is_finite = np.isfinite(wide)
    unfit: Array = np.isfinite(values) != is_finite
    if values.dtype.isbuiltin == 2:  # some of these have no infinity, and give NaN or their largest value in its place
        bounds = ml_dtypes.finfo(values.dtype)
        last_step = float(bounds.eps) * 2 ** math.floor(math.log2(bounds.max))
        unfit |= np.isnan(values) != np.isnan(wide)
        unfit |= is_finite & (np.abs(wide) >= float(bounds.max) + last_step / 2)
    if not is_finite.all() and np.isinf(wide).sum() != block.lower().count(b"inf"):  # as 1e400 is, even in float64
        unfit |= np.isinf(wide) & ["inf" not in word.lower() for word in words_of(block)]
    return unfit


def _parse_with_arrow(block: bytes) -> Array | None:
    """Parses plain numbers quickly. Returns None if anything is unusual, which the slow parser then takes or names."""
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
    tokens = words_of(block)
    if b"_" not in block:  # Python reads 1_0 as ten
        with contextlib.suppress(ValueError):
            return np.fromiter(map(float, tokens), np.float64, len(tokens))
    return np.array([_unusual_number(token, dtype) for token in tokens], np.float64)


def _unusual_number(token: str, dtype: DType) -> float:
    if re.fullmatch(r"[-+]?nan\(\w*\)", token, re.IGNORECASE):  # as C++ prints it on Windows
        return math.nan
    if old_windows := re.fullmatch(r"([-+]?)1\.#(INF|IND|[QS]NAN)0*(e\+0+)?", token):
        return float(f"{old_windows[1]}inf") if old_windows[2] == "INF" else math.nan
    if token in ("...", "…"):
        raise _BadToken(token, "stands for values that an abridged print leaves out; save them all, as np.save does")
    if token.startswith("#"):  # any other was dropped as a comment
        raise _BadToken(token, "is a spreadsheet's error, and not a number; a comment has a space after its #")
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


def _read_strings(path: Path) -> Array:
    """Reads one string a line: as it stands, or in JSON's double quotes."""
    strings = []
    for number, line in enumerate(re.split(r"\r\n|\r|\n", read_text(path, limit=None)), 1):
        if (line := line.strip()) and not line.startswith("#"):
            try:
                strings.append(json.loads(line) if line.startswith('"') else line)
            except json.JSONDecodeError as error:
                raise BadInput(f"not a string in double quotes: {error.msg}", path, number) from None
    return np.array(strings, object)
