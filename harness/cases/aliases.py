"""Resolves the names in a config that are not a tensor's own: patterns with a `*`, and the model's aliases.

An input and an output may have the same alias.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace

from harness.cases.case import Case, DataSet, Specs, TensorSpec
from harness.errors import BadInput
from harness.tensors.signature import Signature


def matching(pattern: str, names: Iterable[str]) -> dict[str, str]:
    """Finds each name that fits a pattern, with what the `*` stands for in it."""
    start, star, end = pattern.partition("*")
    fitting = (name for name in names if name.startswith(start) and name[len(start) :].endswith(end))
    return {name: name[len(start) :].removesuffix(end) for name in fitting} if star else {}


def matching_tensors(pattern: str, names: Iterable[str], aliases: Mapping[str, str]) -> dict[str, str]:
    """Does as `matching` does for the tensors' own names, and for their aliases where none of those fits."""
    return matching(pattern, names) or {aliases[alias]: part for alias, part in matching(pattern, aliases).items()}


def expanded_state(state: Mapping[str, str], signature: Signature) -> dict[str, str]:
    """Spells a stream's state in the model's own names. A pattern that fits nothing is kept, to be reported later."""
    inputs, outputs = signature.input_aliases, signature.output_aliases
    pairs: dict[str, str] = {}
    for output, fed in state.items():
        found = {} if output in signature.outputs else matching_tensors(output, signature.outputs, outputs)
        pairs |= {name: fed.replace("*", part) for name, part in found.items()} or {output: fed}
    return {outputs.get(output, output): inputs.get(fed, fed) for output, fed in pairs.items()}


def without_aliases(data_set: DataSet, signature: Signature) -> DataSet:
    """Returns the data set with its settings under the tensors' own names."""
    inputs = _renamed(data_set.inputs, signature.input_aliases)
    return replace(data_set, inputs=inputs, outputs=_renamed(data_set.outputs, signature.output_aliases))


def _renamed(specs: Specs, aliases: Mapping[str, str]) -> Specs:
    own: Specs = {}
    for key, spec in specs.items():
        name = aliases.get(key, key)
        own[name] = own[name].overridden_by(spec) if name in own else spec
    return own


def files_by_alias(case: Case, data_set: DataSet, name: str, is_input: bool, signature: Signature) -> list[str]:
    """Lists the files that may hold a tensor under its aliases, without those of a tensor on the other side.

    Raises BadInput for a file that could be either's.
    """
    sides = [(signature.input_aliases, signature.inputs), (signature.output_aliases, signature.outputs)]
    (ours, _), (theirs, their_names) = sides if is_input else reversed(sides)
    files: list[str] = []
    for alias in (alias for alias, own in ours.items() if own == name):
        other = alias if alias in their_names else theirs.get(alias, name)
        if other == name:
            files += TensorSpec().candidates(alias)
        else:
            pair = (name, other) if is_input else (other, name)
            files += _SharedName(case, data_set, signature, alias, *pair).files_of(name)
    return files


class _SharedName:
    """A name of both an input and an output. A file of that name is for the one that has no other."""

    def __init__(self, case: Case, data_set: DataSet, signature: Signature, name: str, fed: str, output: str) -> None:
        self._case, self._data_set, self._signature = case, data_set, signature
        self._name, self._input, self._output = name, fed, output
        self._specs = {fed: data_set.inputs.get(fed, TensorSpec()), output: data_set.outputs.get(output, TensorSpec())}

    def files_of(self, tensor: str) -> list[str]:
        other = self._output if tensor == self._input else self._input
        taken = [os.path.normpath(file) for file in self._specs[other].candidates(other)]
        files = [file for file in self._present(self._name) if file not in taken]
        if not files or not self._lacks_a_file(tensor):
            return []
        if not self._lacks_a_file(other):
            return files
        if self._names_the_output_alone():  # the input is then a state that starts from zeros
            return files if tensor == self._output else []
        cause = f"the model has both an input and an output called {self._name!r}, and this could be for either"
        raise BadInput(f"{cause}; give each its own `file:` in config.yaml", self._data_set.folder / files[0])

    def _lacks_a_file(self, tensor: str) -> bool:
        spec = self._specs[tensor]
        if spec.file or spec.fill is not None or self._present(tensor):
            return False
        return tensor == self._input or self._checks_the_output()

    def _checks_the_output(self) -> bool:
        listed, stream = self._data_set.outputs, self._case.stream
        states = expanded_state(stream.state, self._signature) if stream else {}
        return not self._case.reference and (not listed or self._output in (*listed, *states))

    def _names_the_output_alone(self) -> bool:
        """Says whether the config calls the output by the shared name, and the input by its own."""
        state, data_sets = self._case.stream.state if self._case.stream else {}, self._case.data_sets
        is_fed = any(each == self._input or matching(each, [self._input]) for each in state.values())
        as_output = self._name in state or any(self._name in each.outputs for each in data_sets)
        return is_fed and as_output and not any(self._name in each.inputs for each in data_sets)

    def _present(self, name: str) -> list[str]:
        return [file for file in TensorSpec().candidates(name) if os.path.lexists(self._data_set.folder / file)]
