"""Matches a sample's arrays with a model's tensors."""

from collections.abc import Collection, Sequence

from harness.cases.case import TRUE_LABEL, Case, StoredSample
from harness.errors import BadInput, listing
from harness.tensors.signature import Array, Signature, TensorInfo


def array_name(sample: StoredSample, tensor: str, signature: Signature, is_input: bool) -> str | None:
    """Returns the name under which the sample holds a tensor: its own, or an alias. Raises BadInput."""
    sides = [(signature.input_aliases, signature.inputs), (signature.output_aliases, signature.outputs)]
    (ours, _), (theirs, their_names) = sides if is_input else reversed(sides)
    # An alias that the other side has too could mean either.
    aliases = [alias for alias, own in ours.items() if own == tensor and alias not in (*theirs, *their_names)]
    found = [name for name in dict.fromkeys([tensor, *aliases]) if name in sample.arrays]
    if len(found) > 1:
        raise BadInput(f"{found[0]!r} and {found[1]!r} are names of one tensor; keep one of them", sample.path)
    if found == [TRUE_LABEL]:
        raise BadInput(f"{TRUE_LABEL} is the name of a sample's label, so no tensor can have it", sample.path)
    return found[0] if found else None


def values_of(case: Case, sample: StoredSample, tensor: str, signature: Signature, is_input: bool) -> Array | None:
    """Returns a tensor's values in a sample, with a batch axis of 1 if they were saved without one."""
    if not (name := array_name(sample, tensor, signature, is_input)):
        return None
    values = sample.arrays[name]
    if case.stream:
        return values
    declared = (signature.inputs if is_input else signature.outputs).get(tensor, TensorInfo()).dims
    if declared is None:
        return values[None] if not is_input and lacks_a_batch_axis(case, sample, signature) else values
    if not (values.ndim or is_input):  # a regressor's one value
        return values.reshape((1,) * len(declared))
    return values[None] if values.ndim == len(declared) - 1 else values


def lacks_a_batch_axis(case: Case, sample: StoredSample, signature: Signature) -> bool:
    """Says whether an input of the sample was saved with one axis fewer than the model gives it."""
    for tensor, info in signature.inputs.items():
        name = array_name(sample, tensor, signature, is_input=True)
        if name and info.dims and not case.stream and sample.arrays[name].ndim == len(info.dims) - 1:
            return True
    return False


def as_stored(case: Case, sample: StoredSample, output: Array, signature: Signature) -> Array:
    """Returns an output as the sample is to hold it: without a batch axis, if its inputs have none."""
    return output[0, ...] if output.shape[:1] == (1,) and lacks_a_batch_axis(case, sample, signature) else output


def unused_arrays(sample: StoredSample, tensors: Collection[str], signatures: Sequence[Signature]) -> list[str]:
    """Names the arrays that are neither these tensors, nor an input of one of the models, nor the label."""
    used = {TRUE_LABEL, *tensors, *(name for signature in signatures for name in signature.inputs)}
    aliases = [
        pair for each in signatures for side in (each.input_aliases, each.output_aliases) for pair in side.items()
    ]
    used |= {alias for alias, own in aliases if own in used}
    return [name for name in sample.arrays if name not in used]


def refuse_a_misnamed_output(sample: StoredSample, unused: Sequence[str], missing: Sequence[str]) -> None:
    """Raises BadInput for an array that may be a missing output, in whose place the engine's own would be recorded."""
    if missing and (floats := [name for name in unused if sample.arrays[name].dtype.kind == "f"]):
        remedy = f"name it {listing(missing)} if it is an expected output, {TRUE_LABEL} if it is a label, or remove it"
        raise BadInput(f"the model has no tensor {floats[0]!r}; {remedy}", sample.path)
