"""TVM writes the names of a model's inputs into C source as they are. This says so where that is why it fails."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from harness.errors import EngineError

# TVM itself replaces a dot, and puts a letter before a leading digit.
_NOT_IN_A_NAME = re.compile(r"[^\w.]")


@contextmanager
def blaming_input_names(names: Sequence[str]) -> Iterator[None]:
    """Turns a C compiler's error into one that names the input, if the compiler quotes a name that C cannot have."""
    try:
        yield
    except RuntimeError as error:
        said = str(error)
        illegal = [name for name in names if _NOT_IN_A_NAME.search(name) and name.replace(".", "_") in said]
        if not illegal or "Compilation error" not in said:
            raise
        print(said)
        raise EngineError(
            f"TVM writes the name of input {illegal[0]!r} into C source, where it is no legal name; rename the input"
        ) from None
