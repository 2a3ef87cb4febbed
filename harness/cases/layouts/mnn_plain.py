"""MNN's plain layout: `input_0.txt` for the first input, and `output.txt` for the first output."""

from collections.abc import Collection
from dataclasses import replace

from harness.cases.binding import has_file
from harness.cases.case import Case, DataSet, TensorSpec, merged
from harness.cases.folder import Folder, Layout
from harness.errors import BadInput
from harness.tensors.signature import Signature

_INPUT, _OUTPUTS = "input_0.txt", ("output.txt", "output_0.txt")


def _read(case: Case, folder: Folder) -> None:
    case.data_sets = [DataSet(folder.path, match_files=_match_files)]


def _match_files(case: Case, data_set: DataSet, signature: Signature) -> DataSet:
    if any((spec.file or f"{name}.txt") == _INPUT for name, spec in data_set.inputs.items()):
        return data_set  # config.yaml says whose file it is
    if _INPUT.removesuffix(".txt") in signature.outputs:
        return data_set  # it is that output's, by its name
    if not signature.inputs or not signature.outputs:
        raise BadInput("the model has no input for this file", data_set.folder / _INPUT)
    configured, notes = (case.folder / "config.yaml").exists(), []
    first = _owner(_INPUT, signature.inputs)
    inputs = merged({first: TensorSpec(file=_INPUT)}, data_set.inputs)
    for name in (name for name in signature.inputs if name != first):
        if not (name in inputs and inputs[name].file) and not (
            configured and has_file(case, data_set, name, signature)
        ):
            inputs[name] = replace(inputs.get(name, TensorSpec()), fill=0)
            notes.append(f"input {name} is all zeros: this layout feeds one input only")

    files = [file for file in _OUTPUTS if (data_set.folder / file).exists()]
    if configured and not files:
        return replace(data_set, inputs=inputs, notes=notes)
    if len(files) > 1 and not (configured and "output_0" in signature.outputs):
        notes.append("output_0.txt is not read, as there is an output.txt")
    file = (files or _OUTPUTS)[0]
    if file.removesuffix(".txt") in signature.inputs:
        raise BadInput("is the file of an input, by its name; give the output a `file:`", data_set.folder / file)
    outputs = {_owner(file, signature.outputs): TensorSpec(file=file)}
    if configured:
        outputs |= {name: TensorSpec() for name in signature.outputs if has_file(case, data_set, name, signature)}
    return replace(data_set, inputs=inputs, outputs=merged(outputs, data_set.outputs), notes=notes)


def _owner(file: str, names: Collection[str]) -> str:
    """Picks the tensor that has the file's name, or else the first."""
    return stem if (stem := file.removesuffix(".txt")) in names else next(iter(names))


LAYOUT = Layout(_INPUT, _read)
