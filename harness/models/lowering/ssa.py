"""Renames blobs that are overwritten in place, so that each value is assigned once."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Step:
    """The names that one layer reads and writes."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


def to_ssa(steps: Sequence[Step], given: Collection[str]) -> tuple[list[Step], dict[str, str]]:
    """The renamed steps, and the name of each blob's last value. `given` are the inputs and weights."""
    assignments = Counter([*set(given), *(name for step in steps for name in step.outputs)])
    taken = set(assignments) | {name for step in steps for name in step.inputs}
    versions: Counter[str] = Counter()
    latest = {name: name for name in given}

    def assign(name: str) -> str:
        value = name
        while assignments[name] > 1 and value in taken:
            versions[name] += 1
            value = f"{name}_{versions[name]}"
        taken.add(value)
        latest[name] = value
        return value

    renamed = []
    for step in steps:
        inputs = tuple(latest.get(name, name) for name in step.inputs)
        renamed.append(Step(inputs, tuple(map(assign, step.outputs))))
    return renamed, latest
