"""Splits a tensor's text into words, one for each value, without the comments and the punctuation."""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from harness.errors import BadInput
from harness.support import limits
from harness.tensors.signature import DType

# Blocks bound the memory that parsing takes beside the array.
BLOCK_BYTES = 1 << 20
_SEPARATORS = b" \t\r\n\v\f,;\"'[]{}"
_TO_LINES = bytes.maketrans(_SEPARATORS, b"\n" * len(_SEPARATORS))

DECIMAL_COMMAS = "a comma separates values, so write decimals with a point"

# What a spreadsheet shows after a # in place of a number, in English and in some other languages.
_SPREADSHEET_ERRORS = (
    "N/A n/a NA DIV/0 DIV/0! VALUE! REF! NAME? NUM! NULL! SPILL! CALC! FIELD! BLOCKED! UNKNOWN! ERROR! GETTING_DATA "
    "NV WERT! BEZUG! ZAHL! VALEUR! NOM? NOMBRE! N/D N/B ¡DIV/0! ¡VALOR! ¡REF! ¿NOMBRE? ¡NUM! Н/Д ЗНАЧ! ДЕЛ/0!"
)
_ANY_ERROR = "|".join(map(re.escape, _SPREADSHEET_ERRORS.split()))
_COMMENT = re.compile(
    rf"""
    \#(?<!\#\#)
    (?!(?:{_ANY_ERROR})                                             # an error is no comment,
       (?![^\s,;"'\]])                                              # if it is a whole cell
       (?![ ]+(?!(?i:nan|inf|true|false)\b)[A-Za-z]))               # with no words after it;
    (?!\#\#+(?:[,;]|\t[^A-Za-z])|(?<=[,;]\#)\#\#+(?![^\r\n]))       # nor is a column that is too narrow,
    (?!(?<=1\.\#)(?:INF|IND|[QS]NAN))                               # nor the 1.#INF of older C libraries on Windows
    [^\r\n]*
    """.encode(),
    re.VERBOSE,
)
_BYTES_THAT_SHOW_A_COMMENT = 32
# A spreadsheet quotes a cell that has a decimal comma, or commas between thousands. The Swiss write 1'000.
_GROUPED_DIGITS = re.compile(rb""""[-+]?(?:\d+,\d+(?:[eE][-+]?\d+)?|\d{1,3}(?:,\d{3})+(?:\.\d+)?)"|\d{1,3}'\d{3}""")
# What numpy and PyTorch print around the brackets, as in tensor([1., 2.], grad_fn=<AddBackward0>).
_WRAPPING = re.compile(r"(?:array|tensor)\(|\)|(?:dtype|device|grad_fn|requires_grad)=\S*|cuda:\d+")


def blocks(file: BinaryIO, path: Path) -> Iterator[bytes]:
    """Yields the file in pieces that end between words, with one word a line. Raises BadInput."""
    rest = file.read(len(codecs.BOM_UTF8)).removeprefix(codecs.BOM_UTF8)
    seen: set[int] = set()
    while True:
        chunk = file.read(BLOCK_BYTES)
        block, open_comment = _without_comments(rest + chunk, is_last=not chunk)
        # Searching is ten times faster than translating, and large files are mostly one number a line already.
        if present := {separator for separator in _SEPARATORS.replace(b"\n", b"") if separator in block}:
            block = block.translate(_TO_LINES)
        seen |= present
        if not chunk:
            _refuse_ambiguous_separators(seen, path)
            yield block
            return
        block, _, last_word = block.rpartition(b"\n")
        yield block
        if len(last_word) > max(limits.NUMBER_CHARACTERS, BLOCK_BYTES):
            raise fault_of(last_word.decode(errors="replace"), "is not a number", path)
        rest = last_word + open_comment


def words_of(block: bytes) -> list[str]:
    """Splits a block into its words, without what numpy and PyTorch print around them."""
    words = block.decode(errors="replace").split()
    is_wrapped = b"(" in block or b")" in block or b"=" in block or b":" in block
    return [word for word in words if not _WRAPPING.fullmatch(word)] if is_wrapped else words


def fault_of(word: str, cause: str, path: Path) -> BadInput:
    """Makes the error for a word that is no value. Its line is looked up only now."""
    holding = (number for number, text in _lines(path) if word in words_of(text.translate(_TO_LINES)))
    line = next(holding, None)
    if "\0" in word or "\ufffd" in word:
        return BadInput("not UTF-8 text; save the file as UTF-8", path, line)
    return BadInput(f"{word[:40]!r} {cause}", path, line)


def has_decimal_commas(path: Path, needed: int, dtype: DType | None) -> bool:
    """Says whether the file would hold the needed count of values, if its commas were decimal commas."""
    if dtype is not None and "float" not in dtype.name:
        return False
    count, has_commas = 0, False
    for _, text in _lines(path):
        joined, commas = re.subn(rb"(?<=\d),(?=\d)", b".", text)
        words = words_of(joined.translate(_TO_LINES))
        if any(word.count(".") > 1 for word in words):
            return False
        count, has_commas = count + len(words), has_commas or commas > 0
    return has_commas and count == needed


def _refuse_ambiguous_separators(separators: set[int], path: Path) -> None:
    """Raises BadInput where one of the separators in the file seems to stand inside a number."""
    if separators.issuperset(b",;"):
        line = next((number for number, text in _lines(path) if b"," in text), None)
        cause = "has commas beside semicolons, so they may be decimal commas"
        raise BadInput(f"{cause}; write decimals with a point, and use one separator", path, line)
    if not (separators.issuperset(b',"') or separators.issuperset(b"'")):
        return
    for number, text in _lines(path):
        if grouped := _GROUPED_DIGITS.search(text):
            cause = f"{grouped[0].decode()} may be one number or several"
            raise BadInput(f"{cause}; write a number with nothing but a point between its digits", path, number)


def _without_comments(block: bytes, is_last: bool) -> tuple[bytes, bytes]:
    """Gives the block without its comments, and what has to wait for the next: the start of an unfinished one."""
    if b"#" not in block:
        return block, b""
    line_start, end = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1, len(block)
    if not is_last:
        # A # near the end may yet turn out to begin a comment.
        undecided = block.find(b"#", max(line_start, end - _BYTES_THAT_SHOW_A_COMMENT))
        comment = _COMMENT.search(block, line_start)
        end = min(comment.start() if comment else end, undecided if undecided >= 0 else end)
    return _COMMENT.sub(b"", block[:end]), block[end : end + _BYTES_THAT_SHOW_A_COMMENT]


def _lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """Yields each line with its number, and without its comment."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, 1):
            yield number, _COMMENT.sub(b"", line.encode())
