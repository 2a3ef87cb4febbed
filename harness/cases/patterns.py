"""Names with a `*`, which stand for many of a model's tensors."""

from collections.abc import Iterable, Mapping

from harness.tensors.signature import Signature


def matching(pattern: str, names: Iterable[str]) -> dict[str, str]:
    """Each name that fits, with what the `*` stands for in it."""
    start, star, end = pattern.partition("*")
    fitting = (name for name in names if name.startswith(start) and name[len(start) :].endswith(end))
    return {name: name[len(start) :].removesuffix(end) for name in fitting} if star else {}


def matching_tensors(pattern: str, names: Iterable[str], aliases: Mapping[str, str]) -> dict[str, str]:
    """Like `matching`, by the tensors' own names. Their aliases count where none of those fits."""
    return matching(pattern, names) or {aliases[alias]: part for alias, part in matching(pattern, aliases).items()}


def expanded_state(state: Mapping[str, str], signature: Signature) -> dict[str, str]:
    """By the model's own names. A pattern that fits nothing is kept, and is then reported as an unknown name."""
    inputs, outputs = signature.input_aliases, signature.output_aliases
    pairs: dict[str, str] = {}
    for output, fed in state.items():
        found = {} if output in signature.outputs else matching_tensors(output, signature.outputs, outputs)
        pairs |= {name: fed.replace("*", part) for name, part in found.items()} or {output: fed}
    return {outputs.get(output, output): inputs.get(fed, fed) for output, fed in pairs.items()}
