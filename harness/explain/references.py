"""Chooses the engines that may give a failing case the right value of each tensor."""

from dataclasses import replace

from harness.engines.registry import BUILT_IN
from harness.engines.targets import Target
from harness.explain.finding import Undecided
from harness.jobs.job import Job


def references_for(job: Job, is_other_model: bool) -> list[Target]:
    """Returns the case's live reference, or else the format's own with its optimiser off and then ONNX's evaluator."""
    format, target = job.case.files.format, job.target
    usual = [BUILT_IN[name].as_written().as_reference() for name in (format.reference, "onnx-reference")]
    if usual[0].name == target.name:
        usual[0] = replace(usual[0], name=f"{target.name} as written")
    candidates = [job.reference] if job.reference and not is_other_model else usual
    references = [
        r
        for r in candidates
        if r.takes(format) and (r.kind, r.settings, r.build) != (target.kind, target.settings, target.build)
    ]
    if job.timing:  # it has passed, so its own values will do
        references.append(target.as_reference())
    if not references:
        raise Undecided(
            f"{target.name} is itself the only reference for {format} models; name another with --reference"
        )
    return references
