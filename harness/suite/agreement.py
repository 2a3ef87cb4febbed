"""Notices when the targets agree with each other, and not with the file."""

from collections.abc import Sequence
from dataclasses import replace

from harness.errors import listing
from harness.jobs.job import Outcome
from harness.results import Result, Stage, Status


def with_stale_hints(outcomes: Sequence[Outcome]) -> list[Result]:
    """Takes the outcomes of one case, and gives their results."""
    compared = [o for o in outcomes if o.result.status is Status.PASSED or o.result.stage is Stage.COMPARE]
    hint = _hint(sorted(compared, key=lambda outcome: outcome.result.target)) if len(compared) > 1 else None
    results = [outcome.result for outcome in outcomes]
    return [replace(r, message=f"{r.message}; {hint}") if hint and r.stage is Stage.COMPARE else r for r in results]


def _hint(compared: list[Outcome]) -> str | None:
    first, *others = compared
    stale = []
    for output in first.result.outputs:
        key = output.data_set, output.name
        sketch = first.sketches.get(key)
        if sketch and all(key in o.sketches and sketch.agrees_with(o.sketches[key], output.tolerance) for o in others):
            stale.append(output.name)
    if not stale:
        return None
    targets = listing(outcome.result.target for outcome in compared)
    hint = f"{targets} agree with each other on {listing(dict.fromkeys(stale))}, so the expected tensor may be stale"
    one_engine = len({outcome.result.engine for outcome in compared}) == 1
    return f"{hint}, or their common engine wrong" if one_engine else hint
