"""Writes YAML files, and edits them without losing their comments."""

import io
import re
from collections import Counter
from collections.abc import Collection, Sequence
from difflib import SequenceMatcher
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.representer import RoundTripRepresenter
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, SingleQuotedScalarString

_ENDLESS_LINE = 1 << 20


def yaml_text(data: Any) -> str:
    text = io.StringIO()
    _yaml().dump(data, text)
    return text.getvalue()


class EditableYaml:
    """Nested mappings with their comments. Keys are text, whatever they look like, as everywhere in the harness."""

    def __init__(self, text: str) -> None:
        self._original = text
        self._yaml = _yaml()
        self._yaml.Resolver, self._yaml.Representer = _TextResolver, _TextRepresenter
        self._root = self._yaml.load(text) or CommentedMap()

    def set(self, keys: Sequence[str], values: dict[str, Any], unchanged: Collection[str] = ()) -> None:
        """Makes `values` the mapping at these keys. The `unchanged` ones stay as the file spells them."""
        mapping = self._root
        for key in keys:
            mapping = _own_mapping(mapping, key)
        for key in [key for key in mapping if key not in values]:
            del mapping[key]
        for position, (key, value) in enumerate(values.items()):
            if key not in mapping:
                mapping.insert(position, key, value)
            elif key not in unchanged and mapping[key] != value:
                mapping[key] = value

    def remove(self, keys: Sequence[str]) -> None:
        mapping = self._root
        for key in keys[:-1]:
            mapping = _own_mapping(mapping, key)
        mapping.pop(_key_in(mapping, keys[-1]), None)

    def text(self) -> str:
        """A comment goes only where it stood at the end of a line that was removed."""
        out = io.StringIO()
        if self._root:
            self._yaml.dump(self._root, out)
        return _with_comment_lines(self._original, out.getvalue())


class _TextResolver(VersionedResolver):
    """Takes every plain scalar for text, but for the empty one, the key that merges mappings, and whole numbers."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is ScalarNode and not re.fullmatch(r"|~|null|<<|0|[1-9][0-9]*", value):
            return self.DEFAULT_SCALAR_TAG
        return super().resolve(kind, value, implicit)


class _TextRepresenter(RoundTripRepresenter):
    """Writes floats and booleans as plain text, since `_TextResolver` would otherwise have them tagged `!!float`."""


_TextRepresenter.add_representer(float, lambda representer, number: representer.represent_str(repr(number)))
_TextRepresenter.add_representer(bool, lambda representer, truth: representer.represent_str(str(truth).lower()))


def _key_in(mapping: CommentedMap, name: str) -> Any:
    """A key such as `12` has been read as a number."""
    return (
        int(name)
        if name not in mapping and re.fullmatch("0|[1-9][0-9]*", name) and int(name) in mapping
        else as_text(name)
    )


def _own_mapping(parent: CommentedMap, name: str) -> CommentedMap:
    """One that no alias shares, so that it can be changed."""
    key = _key_in(parent, name)
    found = parent.get(key)
    if found is None:
        parent[key] = CommentedMap()
    elif not isinstance(found, CommentedMap):  # a name, or a list of them, stands for a mapping with no settings
        parent[key] = CommentedMap((name, CommentedMap()) for name in ([found] if isinstance(found, str) else found))
    elif found.anchor.value or found.merge:
        parent[key] = CommentedMap(found.items())
    return parent[key]


def _with_comment_lines(old: str, new: str) -> str:
    """ruamel.yaml hangs a line of comment on the value above it, and drops the two together. This puts it back."""
    old_lines, new_lines = old.splitlines(), new.splitlines()
    lost = Counter(line.strip() for line in old_lines) - Counter(line.strip() for line in new_lines)
    lines = []
    for _, old_start, old_end, new_start, new_end in SequenceMatcher(None, old_lines, new_lines).get_opcodes():
        if old_lines[old_start:old_end] != new_lines[new_start:new_end]:
            lines += [line for line in old_lines[old_start:old_end] if line.strip()[:1] == "#" and lost[line.strip()]]
        lines += new_lines[new_start:new_end]
    line_end = "\r\n" if "\r\n" in old else "\n"
    return "".join(line + line_end for line in lines)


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
    if not text.isprintable():
        return DoubleQuotedScalarString(text)
    return str(text) if is_text else SingleQuotedScalarString(text)


def _yaml() -> YAML:
    yaml = YAML()
    yaml.width, yaml.preserve_quotes = _ENDLESS_LINE, True
    return yaml
