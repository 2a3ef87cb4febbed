"""Writes YAML files, and edits them without losing their comments."""

import io
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scalarstring import SingleQuotedScalarString

_ENDLESS_LINE = 1 << 20


def yaml_text(data: Any) -> str:
    text = io.StringIO()
    _yaml().dump(data, text)
    return text.getvalue()


def on_one_line(value: Any) -> Any:
    """`value` as YAML's flow style writes it: `{dims: [1, 3]}`."""
    flowing: CommentedMap | CommentedSeq
    if isinstance(value, dict):
        flowing = CommentedMap({on_one_line(key): on_one_line(item) for key, item in value.items()})
    elif isinstance(value, list | tuple):
        flowing = CommentedSeq(map(on_one_line, value))
    else:
        return as_text(value) if isinstance(value, str) else value
    flowing.fa.set_flow_style()
    return flowing


def as_text(text: str) -> str:
    """In quotes if an older YAML reader would take it for something else, as it does `on` and `007`."""
    resolver = VersionedResolver(version=(1, 1))
    is_text = resolver.resolve(ScalarNode, text, (True, False)) == resolver.DEFAULT_SCALAR_TAG
    return str(text) if is_text else SingleQuotedScalarString(text)


def _yaml() -> YAML:
    yaml = YAML()
    yaml.width, yaml.preserve_quotes = _ENDLESS_LINE, True
    return yaml
