"""Matches a data set's files with a model's tensors."""

import difflib
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.cases.aliases import expanded_state, files_by_alias, matching_tensors, without_aliases
from harness.cases.case import Case, DataSet, Origin, Specs, TensorSpec
from harness.cases.folder import NUMBERED_TENSOR
from harness.cases.sample_binding import values_of
from harness.errors import BadInput, listing, suggestion
from harness.tensors.signature import Array, Signature, TextStore, stores_shape_and_dtype


@dataclass(frozen=True)
class BoundTensor:
    """A tensor's settings, with its file."""

    spec: TensorSpec
    path: Path  # where its file is, or would be
    exists: bool
    store: TextStore | None = None
    values: Array | None = None  # in a sample, whose file has been read
    arrays: Collection[str] | None = None  # the names of all that the sample holds

    @property
    def records_a_shape(self) -> bool:
        """Whether the config or the file says what shape the tensor has."""
        return bool(self.spec.all_dims) or (self.exists and stores_shape_and_dtype(self.path))

    def require(self, role: str) -> Path:
        """Returns the file's path. Raises BadInput if it is missing."""
        if not self.exists and self.arrays is not None:
            raise BadInput(f"has no array for {role}; it has: {listing(self.arrays)}", self.path)
        if not self.exists:
            raise BadInput(f"the file of {role} is missing", self.path)
        return self.path


@dataclass
class Binding:
    """Every tensor that a data set feeds or checks, with its file."""

    data_set: DataSet
    inputs: dict[str, BoundTensor]
    outputs: dict[str, BoundTensor]
    notes: list[str] = field(default_factory=list)

    @property
    def paths(self) -> list[Path]:
        return [bound.path for bound in (*self.inputs.values(), *self.outputs.values())]


def bind(case: Case, data_set: DataSet, signature: Signature, store: TextStore | None = None) -> Binding:
    """Finds the file of each tensor that the data set feeds or checks. Raises BadInput."""
    data_set = without_aliases(data_set, signature)
    inputs = _without_patterns(data_set.inputs, signature.inputs, signature.input_aliases)
    outputs = _without_patterns(data_set.outputs, signature.outputs, signature.output_aliases)
    data_set = replace(data_set, inputs=inputs, outputs=outputs)
    check_names(case, data_set, signature)
    if data_set.match_files:
        data_set = data_set.match_files(case, data_set, signature)
    inputs = {name: TensorSpec() for name in signature.inputs} | data_set.inputs
    outputs = data_set.outputs or all_outputs(case, data_set, signature)
    if not outputs:
        raise BadInput("there is no output to check", case.files.path)

    states = state_of(case, signature)
    outputs = outputs | {n: TensorSpec() for n in states if n not in outputs and has_file(case, data_set, n, signature)}
    notes = list(data_set.notes)
    binding = Binding(data_set, {}, {}, notes)
    for bound, specs, is_input in ((binding.inputs, inputs, True), (binding.outputs, outputs, False)):
        for name, spec in specs.items():
            bound[name] = replace(_locate(case, data_set, name, spec, signature, is_input), store=store)
    if not data_set.sample:
        _give_each_file_to_one_tensor(binding, signature)
        _name_missing_files_like_the_others(binding, signature)
    for name, spec in outputs.items():
        if (mask := spec.mask or case.mask) and signature.input_aliases.get(mask, mask) not in inputs:
            raise spec.origin.fault(f"the mask of {name}, {mask!r}, is no input; {suggestion(mask, inputs)}")
        if name in inputs and name in signature.intermediates:
            raise spec.origin.fault(f"{name!r} is fed, so as an output it would check nothing")
    if unchecked := [name for name in signature.outputs if name not in outputs and name not in states]:
        _refuse_dropped_outputs(case, data_set, unchecked, signature)
        notes.append(f"outputs not checked: {listing(unchecked)}")
    return binding


def _give_each_file_to_one_tensor(binding: Binding, signature: Signature) -> None:
    """Lets an output without a file fall back on its `<index>.txt`, unless that is another tensor's.

    Raises BadInput where two names lead to one file, as `/x` and `x` do. Only `file:` can make tensors share one.
    """
    folder, tensors = binding.data_set.folder, [*binding.inputs.items(), *binding.outputs.items()]
    owners: dict[Path, str] = {}
    for name, bound in tensors:
        if not bound.spec.file and (other := owners.setdefault(bound.path, name)) != name:
            raise BadInput(f"would be read for both {other!r} and {name!r}; give each a `file:`", bound.path)
    groups = [signature.inputs, signature.outputs, signature.weights, signature.intermediates]
    groups += [signature.input_aliases, signature.output_aliases]
    for name, bound in binding.outputs.items():
        if bound.exists or bound.spec.file or not (file := bound.spec.fallback_file):
            continue
        is_taken = any(file in TensorSpec().candidates(other) for names in groups for other in names)
        is_taken |= any(other.path == folder / file for _, other in tensors)
        if not is_taken and (folder / file).exists():
            binding.outputs[name] = replace(bound, path=folder / file, exists=True)


def _refuse_dropped_outputs(case: Case, data_set: DataSet, unchecked: list[str], signature: Signature) -> None:
    """Raises BadInput for the file of an output that was probably left out by mistake.

    A setting for one output lists that output, and so leaves out the others. That is doubted where the setting is a
    rule or a mask, and where another data set checks every output.
    """
    has_a_rule = any(spec.criteria or spec.mask for spec in data_set.outputs.values())
    if case.reference or not (has_a_rule or any(not other.outputs for other in case.data_sets)):
        return
    for name in unchecked:
        if (bound := _locate(case, data_set, name, TensorSpec(), signature, is_input=False)).exists:
            holder = "its array" if data_set.sample else "the file"
            remedy = f"add {name!r} to `outputs` in config.yaml, or remove {holder}"
            raise BadInput(f"would never be compared; {remedy}", bound.path)


def state_of(case: Case, signature: Signature) -> dict[str, str]:
    """Returns each output of a stream that is state, with the input that it feeds."""
    state = expanded_state(case.stream.state, signature) if case.stream else {}
    if case.stream and len(set(state.values())) < len(state):
        raise case.stream.origin.fault("two outputs feed the same input")
    return state


def _without_patterns(specs: Specs, names: Collection[str], aliases: Mapping[str, str]) -> Specs:
    """Expands the names that have a `*`. A tensor's own entry wins over a pattern."""
    own: Specs = {}
    for key, spec in specs.items():
        if key not in names and (found := matching_tensors(key, names, aliases)):
            own |= {name: spec for name in found if name not in specs}
        else:
            own[key] = spec
    return own


def _name_missing_files_like_the_others(binding: Binding, signature: Signature) -> None:
    """Gives missing expected files the suffix of the others, so that `record` keeps to one kind of file.

    A sequence or an optional is always in a `.pb` file, so it says nothing of the others.
    """
    containers = {name for name, info in (signature.inputs | signature.outputs).items() if info.container}
    tensors = [*binding.outputs.items(), *binding.inputs.items()]
    suffixes = [bound.path.suffix for name, bound in tensors if bound.exists and name not in containers]
    for name, bound in binding.outputs.items():
        suffix = ".pb" if name in containers else next(iter(suffixes), None)
        if not (bound.exists or bound.spec.file or bound.spec.default_file) and suffix in (".npy", ".pb"):
            binding.outputs[name] = replace(bound, path=bound.path.with_suffix(suffix))


def check_names(case: Case, data_set: DataSet, signature: Signature) -> None:
    """Checks that the model has every tensor that the config names. Raises BadInput."""
    for name, spec in data_set.inputs.items():
        is_inside = signature.feeds_intermediates and name in signature.intermediates
        if name not in signature.inputs and name not in signature.weights and not is_inside:
            raise spec.origin.fault(f"the model has no input {name!r}; {suggestion(name, signature.inputs)}")
    for name, spec in data_set.outputs.items():
        _check_output(name, spec.origin, signature)
    if case.stream:
        for output, fed in state_of(case, signature).items():
            _check_output(output, case.stream.origin, signature)
            if fed not in signature.inputs:
                raise case.stream.origin.fault(f"the model has no input {fed!r}; {suggestion(fed, signature.inputs)}")


def _check_output(name: str, origin: Origin, signature: Signature) -> None:
    if name in signature.outputs or name in signature.intermediates:
        return
    if name in signature.inputs:
        raise origin.fault(f"{name!r} is an input of the model; as an output it would check nothing")
    cause = f"the model has no tensor {name!r}; its outputs: {listing(signature.outputs, 24)}"
    # Among the many tensors inside a model some name is always alike, so only a slip of a letter or two counts there.
    inner = [each for each in signature.intermediates if each not in signature.outputs]
    if close := difflib.get_close_matches(name, signature.outputs, n=1):
        cause += f"; did you mean {close[0]!r}?"
    elif close := difflib.get_close_matches(name, inner, n=1, cutoff=0.88):
        cause += f"; inside it there is {close[0]!r}"
    raise origin.fault(cause)


def all_outputs(case: Case, data_set: DataSet, signature: Signature) -> Specs:
    """Returns the outputs to check where the config lists none.

    A stream's state is checked through the steps that follow it, and directly only if it has a file.
    """
    states = state_of(case, signature)
    wanted = [name for name in signature.outputs if name not in states or has_file(case, data_set, name, signature)]
    return {name: TensorSpec() for name in wanted or signature.outputs}


def has_file(case: Case, data_set: DataSet, name: str, signature: Signature) -> bool:
    """Says whether the data set has a file under the tensor's name."""
    return _locate(
        case,
        data_set,
        name,
        TensorSpec(),
        signature,
        is_input=name in signature.inputs and name not in signature.outputs,
    ).exists


def _locate(
    case: Case, data_set: DataSet, name: str, spec: TensorSpec, signature: Signature, is_input: bool
) -> BoundTensor:
    if sample := data_set.sample:
        values = values_of(case, sample, name, signature, is_input)
        return BoundTensor(spec, sample.path, values is not None, values=values, arrays=sample.arrays.keys())
    folder, candidates = data_set.folder, spec.candidates(name)
    if not spec.file:
        candidates = list(dict.fromkeys(candidates + files_by_alias(case, data_set, name, is_input, signature)))
    if spec.default_file and not spec.file:  # in ONNX's layout, output_1.pb is no file of a tensor called output_1
        candidates = [file for file in candidates if not NUMBERED_TENSOR.fullmatch(file)]
    paths = [Path(os.path.normpath(os.path.join(folder, file))) for file in candidates]  # noqa: PTH118
    if paths[0].parts[: len(case.folder.parts)] != case.folder.parts:
        raise spec.origin.fault(f"{candidates[0]} is outside the case folder; tensor files stay inside it")
    found = [path for path in paths if os.path.lexists(path)]
    if len(found) > 1:
        raise BadInput(f"{found[1].name} is there too; remove one, or choose with `file:`", found[0])
    if found:
        return BoundTensor(spec, found[0], True)
    return BoundTensor(spec, folder / spec.default_file if spec.default_file and not spec.file else paths[0], False)
