"""Protobuf's text format to Fields. With no schema, a layer or field that we do not know can still be named."""

from pathlib import Path
from typing import Any

from google.protobuf import text_format

from harness.errors import BadInput
from harness.models.lowering.fields import Fields
from harness.support import limits
from harness.support.files import read_text

_SIZE_LIMIT = 64 << 20
_BRACKETS = {"{": "}", "<": ">"}


def read_prototxt(path: Path) -> Fields:
    """Parses a prototxt. Raises BadInput, with the line at fault."""
    tokens = text_format.Tokenizer(read_text(path, _SIZE_LIMIT).splitlines())
    try:
        return _message(tokens, "", 0)
    except text_format.ParseError as error:
        cause = str(error).rpartition("': ")[2]
        raise BadInput(f"not a prototxt: {cause}", path, error.GetLine()) from None


def _message(tokens: Any, closing: str, depth: int) -> Fields:
    if depth > limits.CONFIG_DEPTH:
        raise tokens.ParseError(f"nested deeper than the limit of {limits.CONFIG_DEPTH}")
    fields = Fields(line=tokens.ParseErrorPreviousToken("").GetLine() if closing else None)
    while not (tokens.TryConsume(closing) if closing else tokens.AtEnd()):
        if tokens.AtEnd():
            raise tokens.ParseErrorPreviousToken(f"the file ends before {closing}")
        values = fields.values.setdefault(tokens.ConsumeIdentifier(), [])
        tokens.TryConsume(":")
        if tokens.TryConsume("["):
            while not tokens.TryConsume("]"):
                values.append(_value(tokens, depth))
                tokens.TryConsume(",")
        else:
            values.append(_value(tokens, depth))
        if not tokens.TryConsume(","):
            tokens.TryConsume(";")
    return fields


def _value(tokens: Any, depth: int) -> str | Fields:
    token = tokens.token
    if token.startswith(("'", '"')):
        return tokens.ConsumeString()
    if token not in _BRACKETS and not token.lstrip("+-.")[:1].isalnum():
        raise tokens.ParseError("expected a value")
    tokens.NextToken()
    return _message(tokens, _BRACKETS[token], depth + 1) if token in _BRACKETS else token
