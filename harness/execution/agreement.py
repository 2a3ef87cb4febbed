"""Notices when the targets agree with each other, and not with the file."""

from collections.abc import Sequence

from harness.errors import listing
from harness.execution.job import Outcome
from harness.results import Stage, Status


def note_stale_tensors(outcomes: Sequence[Outcome]) -> None:
    """Takes the outcomes of one case."""
    compared = [o for o in outcomes if o.result.status is Status.PASSED or o.result.stage is Stage.COMPARE]
    if len(compared) < 2:
        return
    first, *others = compared
    stale = []
    for output in first.result.outputs:
        key = output.data_set, output.name
        sketch = first.sketches.get(key)
        if sketch and all(key in o.sketches and sketch.agrees_with(o.sketches[key], output.tolerance) for o in others):
            stale.append(output.name)
    if stale:
        results = [outcome.result for outcome in compared]
        hint = (
            f"; {listing(result.target for result in results)} agree with each other on "
            f"{listing(dict.fromkeys(stale))}, so the expected tensor may be stale"
        )
        if len({result.engine for result in results}) == 1:
            hint += ", or their common engine wrong"
        for result in results:
            result.message += hint
