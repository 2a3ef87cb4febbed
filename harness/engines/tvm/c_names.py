"""TVM writes the names of a model's inputs into C source as they are. This says so where that is why it fails."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from harness.errors import EngineError

_LEGAL = re.compile(r"[\w$]*")
_REPLACED_BY_TVM = str.maketrans(".:-", "___")


@contextmanager
def blaming_input_names(names: Sequence[str]) -> Iterator[None]:
    """Turns a C compiler's error into one that names the input, if it quotes a name that C cannot have."""
    try:
        yield
    except RuntimeError as error:
        in_c = {name: name.translate(_REPLACED_BY_TVM) for name in names}
        illegal = [name for name in names if not _LEGAL.fullmatch(in_c[name]) and in_c[name] in str(error)]
        if not illegal or "Compilation error" not in str(error):
            raise
        print(error)
        raise EngineError(
            f"TVM writes the name of input {illegal[0]!r} into C source, where it is no legal name; rename the input"
        ) from None
