"""Matches a data set's files with a model's tensors."""

import os
import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.cases.case import Case, DataSet, Layout, Origin, Specs, TensorSpec, merged
from harness.cases.tensor_files import embedded_name
from harness.errors import BadInput, listing, suggestion
from harness.signature import Signature

_PLAIN_OUTPUTS = ("output.txt", "output_0.txt")


@dataclass(frozen=True)
class Bound:
    spec: TensorSpec
    path: Path  # where its file is, or would be
    exists: bool

    def require(self, role: str) -> Path:
        if not self.exists:
            raise BadInput(f"the file of {role} is missing", self.path)
        return self.path


@dataclass
class Binding:
    data_set: DataSet
    inputs: dict[str, Bound]
    outputs: dict[str, Bound]
    notes: list[str] = field(default_factory=list)


def bind(case: Case, data_set: DataSet, signature: Signature) -> Binding:
    check_names(case, data_set, signature)
    notes: list[str] = []
    inputs, outputs = data_set.inputs, data_set.outputs
    if data_set.layout is Layout.ONNX:
        inputs = merged(_numbered(data_set.folder, "input", signature), inputs)
        by_number = _numbered(data_set.folder, "output", signature)
        outputs = merged(by_number, outputs) if outputs else _all_outputs(case, data_set, signature) | by_number
    elif data_set.layout is Layout.PLAIN:
        inputs, outputs = _plain(case, data_set, signature, notes)
    inputs = {name: TensorSpec() for name in signature.inputs} | inputs
    outputs = outputs or _all_outputs(case, data_set, signature)
    if not outputs:
        raise BadInput("there is no output to check", case.files.path)

    binding = Binding(data_set, {}, {}, notes)
    for bound, specs, kind in ((binding.inputs, inputs, "input"), (binding.outputs, outputs, "output")):
        for number, (name, spec) in enumerate(specs.items()):
            usual = f"{kind}_{number}.pb" if data_set.layout is Layout.ONNX else None
            bound[name] = _locate(case, data_set.folder, name, spec, usual)
    states = case.stream.state if case.stream else {}
    if unchecked := [name for name in signature.outputs if name not in outputs and name not in states]:
        notes.append(f"outputs not checked: {listing(unchecked)}")
    return binding


def check_names(case: Case, data_set: DataSet, signature: Signature) -> None:
    for name, spec in data_set.inputs.items():
        if name not in signature.inputs and name not in signature.weights:
            raise spec.origin.fault(f"the model has no input {name!r}; {suggestion(name, signature.inputs)}")
    for name, spec in data_set.outputs.items():
        _check_output(name, spec.origin, signature)
    if case.stream:
        for output, fed in case.stream.state.items():
            _check_output(output, case.stream.origin, signature)
            if fed not in signature.inputs:
                raise case.stream.origin.fault(f"the model has no input {fed!r}; {suggestion(fed, signature.inputs)}")


def _check_output(name: str, origin: Origin, signature: Signature) -> None:
    if name in signature.outputs or name in signature.intermediates:
        return
    if name in signature.inputs:
        raise origin.fault(f"{name!r} is an input of the model; as an output it would check nothing")
    known = [*signature.outputs, *signature.intermediates]
    raise origin.fault(f"the model has no tensor {name!r}; {suggestion(name, known)}")


def _all_outputs(case: Case, data_set: DataSet, signature: Signature) -> Specs:
    """A stream's state is checked through the steps that follow it, and directly only if it has a file."""
    states = case.stream.state if case.stream else {}
    wanted = [name for name in signature.outputs if name not in states or _has_file(case, data_set, name)]
    return {name: TensorSpec() for name in wanted or signature.outputs}


def _has_file(case: Case, data_set: DataSet, name: str) -> bool:
    return _locate(case, data_set.folder, name, TensorSpec()).exists


def _numbered(folder: Path, kind: str, signature: Signature) -> Specs:
    by_position = list(signature.inputs if kind == "input" else signature.outputs)
    by_name = (signature.inputs, signature.weights) if kind == "input" else (by_position, signature.intermediates)
    matches = (re.fullmatch(rf"{kind}_([0-9]+)\.pb", path.name) for path in folder.iterdir())
    specs: Specs = {}
    for position, file in sorted((int(match[1]), match[0]) for match in matches if match):
        name = embedded_name(folder / file)
        if not any(name in names for names in by_name):
            if position >= len(by_position):
                raise BadInput(f"the model has no such {kind}; it has: {listing(by_position)}", folder / file)
            name = by_position[position]
        if name in specs:
            raise BadInput(f"is for {name!r}, and so is {specs[name].file}", folder / file)
        specs[name] = TensorSpec(Origin(folder / file), file=file)
    return specs


def _plain(case: Case, data_set: DataSet, signature: Signature, notes: list[str]) -> tuple[Specs, Specs]:
    if not signature.inputs or not signature.outputs:
        raise BadInput("the model has no input for this file", data_set.folder / "input_0.txt")
    configured = (case.folder / "config.yaml").exists()
    first, *others = signature.inputs
    inputs = merged({first: TensorSpec(file="input_0.txt")}, data_set.inputs)
    for name in others:
        if not (name in inputs and inputs[name].file) and not (configured and _has_file(case, data_set, name)):
            inputs[name] = replace(inputs.get(name, TensorSpec()), fill=0)
            notes.append(f"input {name} is all zeros: this layout feeds the first input only")

    files = [file for file in _PLAIN_OUTPUTS if (data_set.folder / file).exists()]
    if configured and not files:
        return inputs, data_set.outputs
    if len(files) > 1 and not all(file.removesuffix(".txt") in signature.outputs for file in files):
        notes.append("output_0.txt is not read, as there is an output.txt")
    outputs = {next(iter(signature.outputs)): TensorSpec(file=(files or _PLAIN_OUTPUTS)[0])}
    if configured:
        outputs |= {name: TensorSpec() for name in signature.outputs if _has_file(case, data_set, name)}
    return inputs, merged(outputs, data_set.outputs)


def _locate(case: Case, folder: Path, name: str, spec: TensorSpec, usual: str | None = None) -> Bound:
    candidates = spec.candidates(name)
    paths = [Path(os.path.normpath(folder / file)) for file in candidates]
    if not paths[0].is_relative_to(case.folder):
        raise spec.origin.fault(f"{candidates[0]} is outside the case folder; tensor files stay inside it")
    found = [path for path in paths if os.path.lexists(path)]
    if len(found) > 1:
        raise BadInput(f"{found[1].name} is there too; remove one, or choose with `file:`", found[0])
    if not found and not spec.file and spec.fallback_file and (folder / spec.fallback_file).exists():
        found = [folder / spec.fallback_file]
    if found:
        return Bound(spec, found[0], True)
    return Bound(spec, folder / usual if usual and not spec.file else paths[0], False)
