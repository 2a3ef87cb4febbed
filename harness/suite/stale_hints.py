"""Notices when the targets agree with each other, and not with the file."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from harness.errors import listing
from harness.jobs.measurement import Measurement
from harness.results import Stage


def with_stale_hints(measurements: Collection[Measurement]) -> list[Measurement]:
    """Adds a hint to the message of each case on which all the targets give the same wrong output."""
    compared: defaultdict[str, list[Measurement]] = defaultdict(list)
    for measured in sorted(measurements, key=lambda each: each.target):
        if measured.stage is Stage.COMPARE or (measured.outputs and not measured.failures):
            compared[measured.case].append(measured)
    hints = {case: hint for case, of_case in compared.items() if len(of_case) > 1 and (hint := _hint(of_case))}
    return [
        replace(m, message=f"{m.message}; {hints[m.case]}") if m.case in hints and m.stage is Stage.COMPARE else m
        for m in measurements
    ]


def _hint(compared: list[Measurement]) -> str | None:
    first, *others = compared
    stale = []
    for output in first.outputs:
        key = output.data_set, output.name
        sketch = first.sketches.get(key)
        if sketch and all(key in o.sketches and sketch.agrees_with(o.sketches[key], output.tolerance) for o in others):
            stale.append(output.name)
    if not stale:
        return None
    targets = listing(measured.target for measured in compared)
    agree = f"{targets} agree with each other on {listing(dict.fromkeys(stale))}"
    hint = f"{agree}, so an input may be wrong, or the expected tensor may be stale"
    one_engine = len({measured.engine for measured in compared}) == 1
    return f"{hint}, or their common engine wrong" if one_engine else hint
