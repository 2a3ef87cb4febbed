"""Moves the `dims` and `step_dims` of outputs in `config.yaml`, and leaves every other byte of the file as it is."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from harness.errors import BadInput
from harness.support.documents import Location
from harness.support.files import read_bytes
from harness.tensors.dims import StepDims, format_dims, without_final_repeats


def config_with_dims(path: Path, new_dims: Mapping[Location, StepDims]) -> bytes:
    """Gives the file with these entries replaced. Each has the dims of every step. Raises BadInput."""
    text = read_bytes(path).decode()
    # The loader in Python counts characters, as `text` does. It takes no tab where the one in C does.
    root = yaml.compose(text.replace("\t", " "), yaml.BaseLoader)
    assert root, "the case was read from it"
    edits = []
    for keys, steps in new_dims.items():
        if not (entry := _entry_of_its_own(root, keys, text)):
            remedy = "remove its dims, or give it an entry with no anchor or comment in it, then record again"
            raise BadInput(f"{keys[-2]} is now {format_dims(steps[0])}; {remedy}", path)
        key, value = entry
        name, dims = _spelled(steps, with_x=isinstance(value, yaml.ScalarNode))
        quote = key.style or ""
        edits.append((key.start_mark.index, _end_of(value), f"{quote}{name}{quote}: {dims}"))
    for start, end, spelled in sorted(edits, reverse=True):
        text = text[:start] + spelled + text[end:]
    return text.encode()


def _entry_of_its_own(root: yaml.Node, keys: Location, text: str) -> tuple[Any, yaml.Node] | None:
    """Finds the key and the value. None if an alias or a merge shares them, or if a comment would go with them."""
    key = value = root
    for name in keys:
        entry = next((entry for entry in value.value if entry[0].value == name), None)
        if not entry or text[entry[1].start_mark.index] == "&":
            return None
        key, value = entry
    return None if {"#", "&", "*"} & set(text[key.start_mark.index : _end_of(value)]) else (key, value)


def _end_of(node: yaml.Node) -> int:
    """A list with dashes reaches to the next key, so its end is taken from its last item."""
    is_dashed = isinstance(node, yaml.SequenceNode) and not node.flow_style
    return _end_of(node.value[-1]) if is_dashed else node.end_mark.index


def _spelled(steps: StepDims, with_x: bool) -> tuple[str, str]:
    """The key and its value."""
    first, *later = without_final_repeats(steps)
    if later:
        return "step_dims", f"[{', '.join(map(format_dims, [first, *later]))}]"
    return "dims", format_dims(first) if with_x else str(list(first))
