"""Decides which outputs of a data set a mask applies to."""

from dataclasses import dataclass

from harness.cases.binding import Binding
from harness.cases.case import Case
from harness.cases.inputs import Feed
from harness.errors import BadInput, listing
from harness.models.model import Model
from harness.tensors.signature import TensorInfo


@dataclass(frozen=True)
class Mask:
    """The input that masks an output."""

    name: str
    must_fit: bool  # if False, the mask is left out at a step where its dims are not the output's first dims


def masks_for(case: Case, binding: Binding, model: Model, feed: Feed) -> dict[str, Mask]:
    """Gives the mask of each output that has one, and notes them in the binding. Raises BadInput.

    An output's own mask always holds. The case's holds for the outputs whose first axes are, in the model, the mask's
    own. Equal sizes do not show that: a pooled output may be as wide as the sequence is long.
    """
    aliases = model.signature.input_aliases
    own = {name: bound.spec.mask for name, bound in binding.outputs.items() if bound.spec.mask}
    masks = {name: Mask(aliases.get(mask, mask), must_fit=True) for name, mask in own.items()}
    if case.mask and (others := [name for name in binding.outputs if name not in own]):
        mask = aliases.get(case.mask, case.mask)
        masked = _along_the_mask(mask, others, model, feed)
        if not masked and all(each.name != mask for each in masks.values()):
            cause = f"the model does not show the axes of the mask, {mask}, in any of: {listing(others)}"
            raise BadInput(
                f"{cause}; name the mask under each output that it is for, as in `{others[0]}: {{mask: {mask}}}`"
            )
        masks |= dict.fromkeys(masked, Mask(mask, must_fit=len(binding.outputs) == 1))
    for mask in dict.fromkeys(each.name for each in masks.values()):
        names = [name for name in binding.outputs if name in masks and masks[name].name == mask]
        rest = [name for name in binding.outputs if name not in masks]
        binding.notes.append(f"{mask} masks {listing(names)}" + (f", and not {listing(rest)}" if rest else ""))
    return masks


def _along_the_mask(mask: str, outputs: list[str], model: Model, feed: Feed) -> list[str]:
    """Finds the outputs whose first axes are the mask's: by the names of the dims, or else by following the graph."""
    # An axis of 1 has no positions to confuse, so the step that counts is the first with the fewest of those.
    inputs = min(map(feed.given_at, range(feed.steps)), key=lambda given: given[mask].shape.count(1))
    shape, signature = inputs[mask].shape, model.signature
    axes = [axis for axis, size in enumerate(shape) if size != 1]
    declared = _dims_at(signature.inputs.get(mask), axes)
    is_named = not axes or (isinstance(declared[-1], str) and "?" not in declared)

    def has_its_names(info: TensorInfo | None) -> bool:
        return is_named and _dims_at(info, axes) == declared

    named = [name for name in outputs if has_its_names(signature.outputs.get(name))]
    if not (unnamed := [name for name in outputs if name not in named]):
        return named
    from harness.models.graphs.axes import FollowedAxes

    fitting = [name for name, array in inputs.items() if name != mask and array.shape[: len(shape)] == shape]
    sure = [name for name in fitting if has_its_names(signature.inputs.get(name))]
    guessed: list[str] = []
    # With no names to go by, a mask must be for the only input that has an axis of its length.
    length = None if is_named else shape[axes[-1]]
    having = [name for name, array in inputs.items() if name != mask and length in array.shape]
    if len(having) == 1 and having == fitting and _dims_at(signature.inputs.get(having[0]), axes)[-1] == declared[-1]:
        has_two_such_axes = length in inputs[having[0]].shape[len(shape) :]
        sure, guessed = ([], having) if has_two_such_axes else (having, [])
    followed = model.outputs_along(FollowedAxes(mask, axes, sure, guessed, fitting), inputs, unnamed)
    return [name for name in outputs if name in named or name in followed]


def _dims_at(info: TensorInfo | None, axes: list[int]) -> list[int | str]:
    """Returns the dims that the model declares for these axes, with '?' where it says nothing."""
    dims = dict(enumerate(info.dims or ())) if info else {}
    return [dims.get(axis, "?") for axis in axes]
