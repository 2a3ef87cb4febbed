"""TVM writes the names of a model's inputs into C source as they are. This says so where that is why it fails."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from harness.errors import EngineError

# TVM itself replaces a dot, and puts a letter before a leading digit.
_NOT_IN_A_NAME = re.compile(r"[^\w.]")
# The words of C++ that might serve as the name of an input.
_KEYWORDS = ("bool", "case", "char", "class", "const", "default", "double", "float", "int", "new", "template", "this")


@contextmanager
def blaming_input_names(names: Sequence[str]) -> Iterator[None]:
    """Turns a C compiler's error into one that names the input, if it quotes the declaration of an illegal name."""
    try:
        yield
    except RuntimeError as error:
        illegal = (name for name in names if _NOT_IN_A_NAME.search(name) or name in _KEYWORDS)
        if not (name := next((name for name in illegal if f"* {name.replace('.', '_')}" in str(error)), None)):
            raise
        print(error)
        raise EngineError(
            f"TVM writes the name of input {name!r} into C source, where it is no legal name; rename the input"
        ) from None
