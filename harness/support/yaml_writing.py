"""Writes YAML files, and edits them without losing their comments."""

import io
import re
from collections import Counter
from collections.abc import Collection, Sequence
from difflib import SequenceMatcher
from typing import Any

import yaml
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.nodes import ScalarNode
from ruamel.yaml.representer import RoundTripRepresenter
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scalarstring import DoubleQuotedScalarString, SingleQuotedScalarString

_ENDLESS_LINE = 1 << 20


def yaml_text(data: Any) -> str:
    """Returns the data as YAML, with no line wrapped."""
    text = io.StringIO()
    _yaml().dump(data, text)
    return text.getvalue()


class EditableYaml:
    """Nested mappings that keep their comments through edits. Keys are text, whatever they look like."""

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
        """Removes the entry at these keys, if there is one."""
        mapping = self._root
        for key in keys[:-1]:
            mapping = _own_mapping(mapping, key)
        mapping.pop(_key_in(mapping, keys[-1]), None)

    def text(self) -> str:
        """Returns the edited file. A comment goes only where it stood at the end of a line that was removed."""
        out = io.StringIO()
        if self._root:
            self._yaml.dump(self._root, out)
        return _with_comment_lines(self._original, out.getvalue())


class YamlSource:
    """The text of a file in which single entries are replaced. Unlike `EditableYaml`, it changes no other byte."""

    def __init__(self, text: str) -> None:
        self._text = text
        # The loader in Python counts characters, as `text` does. It takes no tab where the one in C does.
        self._root: Any = yaml.compose(text.replace("\t", " "), yaml.BaseLoader)
        self._splices: list[tuple[int, int, str]] = []

    def find(self, keys: Sequence[str | int]) -> tuple[yaml.ScalarNode, yaml.Node] | None:
        """Returns the key and the value of an entry; None if an alias or a merge shares it, or a comment is in it."""
        key = value = self._root
        for name in keys:
            entry = next((entry for entry in value.value if entry[0].value == name), None)
            if not entry or self._text[entry[1].start_mark.index] == "&":
                return None
            key, value = entry
        return None if {"#", "&", "*"} & set(self._text[key.start_mark.index : _end_of(value)]) else (key, value)

    def replace(self, entry: tuple[yaml.ScalarNode, yaml.Node], new_key: str, new_value: str) -> None:
        """Replaces an entry that `find` gave. The value is YAML text, and the key keeps its quotes."""
        key, value = entry
        quote = key.style or ""
        self._splices.append((key.start_mark.index, _end_of(value), f"{quote}{new_key}{quote}: {new_value}"))

    def text(self) -> str:
        """Returns the edited file."""
        text = self._text
        for start, end, entry in sorted(self._splices, reverse=True):
            text = text[:start] + entry + text[end:]
        return text


def _end_of(node: yaml.Node) -> int:
    """Returns where a node's text ends. A list with dashes reaches to the next key, so its last item is asked."""
    is_dashed = isinstance(node, yaml.SequenceNode) and not node.flow_style
    return _end_of(node.value[-1]) if is_dashed else node.end_mark.index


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
    """Returns the key that stands for this name. One such as `12` has been read as a number."""
    if name not in mapping and re.fullmatch("0|[1-9][0-9]*", name) and int(name) in mapping:
        return int(name)
    return as_text(name)


def _own_mapping(parent: CommentedMap, name: str) -> CommentedMap:
    """Returns the mapping at this key, as one that no alias shares, so that it can be changed."""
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
    """Puts back the lines of comment that ruamel.yaml has dropped, together with the value above them."""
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
    """Returns the value marked for YAML's flow style: `{dims: [1, 3]}`."""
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
    """Returns the text, marked for quotes if YAML 1.1 would take it for something else, as it does `on` and `007`."""
    resolver = VersionedResolver(version=(1, 1))
    is_text = resolver.resolve(ScalarNode, text, (True, False)) == resolver.DEFAULT_SCALAR_TAG
    if not text.isprintable():
        return DoubleQuotedScalarString(text)
    return str(text) if is_text else SingleQuotedScalarString(text)


def _yaml() -> YAML:
    round_trip = YAML()
    round_trip.width, round_trip.preserve_quotes = _ENDLESS_LINE, True
    return round_trip
