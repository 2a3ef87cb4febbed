"""Keeps `record` from replacing right expected tensors where it is an input that is wrong."""

from collections.abc import Collection
from dataclasses import replace

from harness.cases.loading import LoadedDataSet
from harness.errors import BadInput
from harness.jobs.folder_faults import input_fault_at_step
from harness.jobs.open_case import OpenCase
from harness.jobs.transposes import wrong_input_axis_order


def refuse_wrong_inputs(opened: OpenCase, loaded: LoadedDataSet, steps: Collection[int]) -> None:
    """Raises BadInput if an input is at fault at one of these steps."""
    for step in sorted(steps):
        try:
            fault = input_fault_at_step(loaded, step, opened.model, opened.link)
        except Exception:  # as in a run, what cannot be worked out is no fault of the folder
            break
        if fault:
            raise fault
    with_values = replace(loaded, expected={name: file for name, file in loaded.expected.items() if file.size})
    if with_values.expected and (cause := wrong_input_axis_order(opened.job, with_values, opened.session)):
        remedy = "correct the input or, if it is meant so, remove the expected files and record again"
        raise BadInput(f"{cause}; {remedy}")
