"""A layer's parameters. Reads are noted, so that a parameter which no lowering asks for cannot go unnoticed."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, TypeVar

from harness.errors import Unsupported, listing

T = TypeVar("T")
_BOOLEANS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


class Fields:
    """A message's values by field name. Every field may repeat."""

    def __init__(self, values: dict[str, list[Any]] | None = None, line: int | None = None) -> None:
        self.values = values or {}
        self.line = line
        self._read: set[str] = set()

    def __contains__(self, name: str) -> bool:
        return name in self.values

    def raw(self, name: str) -> list[Any]:
        """Returns a field's values unconverted, and marks it as read."""
        self._read.add(name)
        return self.values.get(name, [])

    def all(self, name: str, convert: Callable[[Any], T]) -> list[T]:
        """Returns all of a field's values, converted. Raises Unsupported for one that does not convert."""
        try:
            return [convert(value) for value in self.raw(name)]
        except (ValueError, TypeError, KeyError):
            raise Unsupported(f"{name} has a value that it cannot take: {self.values[name]!r:.60}") from None

    def one(self, name: str, convert: Callable[[Any], T], default: T | None = None) -> T:
        """Returns a field's only value, converted. Without a default, the field is required."""
        values = self.all(name, convert)
        if len(values) > 1:
            raise Unsupported(f"{name} is given more than once")
        if values:
            return values[0]
        if default is None:
            raise Unsupported(f"{name} is missing")
        return default

    def integer(self, name: str, default: int | None = None) -> int:
        """Reads one integer."""
        return self.one(name, int, default)

    def integers(self, name: str) -> list[int]:
        """Reads a repeated integer."""
        return self.all(name, int)

    def number(self, name: str, default: float) -> float:
        """Reads one float."""
        return self.one(name, as_number, default)

    def flag(self, name: str, default: bool = False) -> bool:
        """Reads one boolean."""
        return self.one(name, lambda value: _BOOLEANS[str(value).lower()], default)

    def choice(self, name: str, options: Sequence[str], default: str) -> str:
        """Reads an enum, given by name or by number."""
        by_spelling = {option: option for option in options} | {str(n): option for n, option in enumerate(options)}
        return self.one(name, lambda value: by_spelling[str(value)], default)

    def messages(self, name: str) -> list["Fields"]:
        """Reads a repeated message."""
        return self.all(name, _as_message)

    def message(self, name: str) -> "Fields":
        """Reads one message, which is empty if it is absent."""
        return self.one(name, _as_message, Fields())

    def refuse_unread(self, harmless: Collection[str]) -> None:
        """Raises Unsupported if a field, at any depth, was never read and is not harmless."""
        if unread := list(self._unread(harmless)):
            raise Unsupported(f"the field {listing(unread)} is not supported")

    def _unread(self, harmless: Collection[str]) -> Iterator[str]:
        for name, values in self.values.items():
            if name not in self._read:
                if name not in harmless:
                    yield name
            elif values and isinstance(values[0], Fields):
                yield from (f"{name}.{inner}" for value in values for inner in value._unread(harmless))


def as_number(value: Any) -> float:
    """Converts a value to a float. The text format allows a suffix, as in `0.5f`."""
    return float(value.removesuffix("f") if isinstance(value, str) and not value.endswith("inf") else value)


def _as_message(value: Any) -> Fields:
    if not isinstance(value, Fields):
        raise TypeError(value)
    return value
