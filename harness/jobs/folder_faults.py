"""Looks, once a case has failed, for a fault of its folder that no engine could have passed. It runs in a worker."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from harness.cases.binding import BoundTensor
from harness.cases.inputs import read_bound
from harness.cases.keys import table_in_file
from harness.cases.loading import LoadedDataSet
from harness.engines.registry import BUILT_IN
from harness.errors import BadInput, listing
from harness.jobs.job import Job
from harness.jobs.measurement import Measurement
from harness.jobs.open_case import OpenCase
from harness.jobs.session import Session
from harness.models.graphs.cutting import Part
from harness.models.input_faults import DimsFault, IndexFault
from harness.models.model import Model
from harness.results import Failure, FailureKind, Stage
from harness.tensors.dims import format_dims
from harness.tensors.signature import Tensors
from harness.tensors.words import DECIMAL_COMMAS, has_decimal_commas
from harness.workers.link import Link

_LARGEST_EMPTY_FILE = 1 << 16  # in bytes; it may have a header or comments


def check_folder(job: Job, measured: Measurement, link: Link) -> Measurement:
    """Gives the measurement, blocked if its folder is at fault, and with a word on a model that is not valid."""
    link.enter(Stage.LOAD)
    # Whatever cannot be worked out here leaves the failure as it is.
    with contextlib.suppress(Exception):
        opened = OpenCase(job, link)
        with contextlib.suppress(Exception):  # a checker that fails must not end the search below
            if why := opened.model.why_invalid():
                link.report(measured := replace(measured, message=f"{measured.message} ({why})"))
        if fault := _folder_fault(opened, measured):
            return replace(
                measured,
                stage=Stage.LOAD,
                message=fault.text,
                failures=[fault],
                outputs=[],
                sketches={},
                log="",
                samples=None,
            )
    return measured


def _folder_fault(opened: OpenCase, measured: Measurement) -> Failure | None:
    """Examines each data set and step at which the case failed."""
    job, model, link = opened.job, opened.model, opened.link
    for data_set in job.case.data_sets:
        if not (failures := [failure for failure in measured.failures if failure.data_set == data_set.name]):
            continue
        loaded = opened.load_inputs(opened.data_set_at(failures[0]))
        steps = sorted({failure.step or 0 for failure in failures})
        faults = (input_fault_at_step(loaded, step, model, link) for step in steps)
        if fault := next(filter(None, faults), None) or _fault_of_files(job, loaded, measured, model):
            text = job.message_prefix(loaded.place) + job.case.shorten(str(fault))
            return Failure(FailureKind.BAD_INPUT, text, stage=Stage.LOAD).at(loaded.place)
    return None


def input_fault(
    model: Model, inputs: Tensors, files: Mapping[str, Path], link: Link, unknown: tuple[str, ...] = ()
) -> BadInput | None:
    """Says what the model cannot take of these inputs. `files` has the file of each that came from one."""

    def run(part: Part) -> Tensors | None:
        session = Session(BUILT_IN["onnxruntime"].as_written().as_reference(), model.of_part(part), link)
        try:
            return session.run(part.inputs, part.outputs)
        except Exception:  # its errors have no common base
            return None

    fault = model.fault_in(inputs, unknown, run)
    if isinstance(fault, IndexFault):
        return _index_error(fault, inputs, files)
    return _dims_error(fault, model, inputs) if fault else None


def _index_error(fault: IndexFault, inputs: Tensors, files: Mapping[str, Path]) -> BadInput:
    name, *others = fault.inputs
    low, high = fault.allowed.start, fault.allowed.stop - 1
    takes = f"{fault.node} takes indices from 0 to {high}" + (f", or from {low} to -1" if low else "")
    if others:
        return BadInput(f"the inputs {' and '.join(map(repr, fault.inputs))} lead to index {fault.index}, but {takes}")
    least, most = inputs[name].min(), inputs[name].max()
    leads = "" if fault.index in (least, most) else f", which lead to index {fault.index}"
    return BadInput(f"input {name!r} has values from {least} to {most}{leads}, but {takes}", files.get(name))


def _dims_error(fault: DimsFault, model: Model, inputs: Tensors) -> BadInput | None:
    """Says which inputs were resized. Returns None if all are as the model declares them."""
    changes: defaultdict[str, list[str]] = defaultdict(list)
    for name in fault.inputs:
        declared, dims = model.declared_dims(name), format_dims(inputs[name].shape)
        if name in fault.shapes:
            changes[f"set to {inputs[name].tolist()}"].append(name)
        elif declared is None:
            changes[f"given dims {dims}"].append(name)
        elif declared != inputs[name].shape:
            changes[f"resized from {format_dims(declared)} to {dims}"].append(name)
    said = [f"{listing(names, 3)} {'were' if names[1:] else 'was'} {change}" for change, names in changes.items()]
    return BadInput(f"{listing(said, 3)}, and {fault.node} cannot follow: {fault.cause}") if said else None


def input_fault_at_step(loaded: LoadedDataSet, step: int, model: Model, link: Link) -> BadInput | None:
    """Says what the model cannot take of a data set's inputs at that step."""
    files = {name: bound.path for name, bound in loaded.binding.inputs.items() if bound.exists}
    # After the first step, a stream's state is whatever the engine made of it.
    state = tuple(loaded.feed.state.values()) if step else ()
    fault = input_fault(model, loaded.feed.given_at(step), files, link, state)
    return BadInput(f"step {step}: {fault}") if fault and loaded.feed.steps > 1 else fault


def _fault_of_files(job: Job, loaded: LoadedDataSet, measured: Measurement, model: Model) -> BadInput | None:
    """Looks at the expected files that the config gives no dims. The others were checked as they were read."""
    if job.reference or loaded.binding.data_set.sample:
        return None
    results = {output.name: output for output in measured.outputs if output.data_set == loaded.name}
    for name, bound in loaded.binding.outputs.items():
        failure = results[name].failure if name in results else None
        is_misshapen = failure is not None and failure.kind is FailureKind.WRONG_SHAPE
        is_empty = is_empty_file(name, bound, model)
        if bound.spec.all_dims or not (is_misshapen or (is_empty and name not in results)):
            continue
        dims = model.dims_of(name, loaded.feed.given_at(0))
        if is_misshapen and not model.files.format.is_explainable:  # nothing but the engine knows its dims
            dims = tuple(results[name].shape)
        if not (count := 0 if dims is None else math.prod(dims) * loaded.feed.steps):
            continue
        if is_empty:
            return BadInput(f"is empty, though the model gives {name} values; restore or `record` it", bound.path)
        if not bound.records_a_shape and has_decimal_commas(bound.path, count, model.dtype_of(name)):
            return BadInput(f"holds more than the {count:,} values of {name}; {DECIMAL_COMMAS}", bound.path)
    return None


def is_empty_file(name: str, bound: BoundTensor, model: Model) -> bool:
    """Says whether an output's file holds no value. Raises BadInput."""
    if model.container_of(name) or bound.path.stat().st_size > _LARGEST_EMPTY_FILE:
        return False
    if (table := table_in_file(name, bound.path, model)) is not None:
        return not table.size
    return not read_bound(bound, "output", model.dtype_of(name)).values.size
