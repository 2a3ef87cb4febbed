"""A TFLite file can hold several entry points, called signatures, each with its own names for its tensors."""

import re
from pathlib import Path
from typing import Any

from harness.errors import BadInput, listing

_SUBGRAPH_FIELD = re.compile(r"subgraph|.*SubgraphInd(ex|ices)")


def signature_names(model: Any) -> list[str]:
    return [(signature.signatureKey or b"").decode() for signature in model.signatureDefs or ()]


def choose_signature(model: Any, name: str, path: Path) -> None:
    """Makes its subgraph the first, which is the one that engines run."""
    if name not in (names := signature_names(model)):
        raise BadInput(f"has no signature {name!r}; its signatures: {listing(names)}", path)
    signature = model.signatureDefs[names.index(name)]
    chosen, signature.subgraphIndex, model.signatureDefs = signature.subgraphIndex, 0, [signature]
    model.subgraphs[0], model.subgraphs[chosen] = model.subgraphs[chosen], model.subgraphs[0]
    swapped = {0: chosen, chosen: 0}
    operators = [operator for subgraph in model.subgraphs for operator in subgraph.operators or ()]
    for options in filter(None, (each for o in operators for each in (o.builtinOptions, o.builtinOptions2))):
        for field, value in vars(options).items():
            if _SUBGRAPH_FIELD.fullmatch(field) and value is not None:
                moved = swapped.get(value, value) if isinstance(value, int) else [swapped.get(n, n) for n in value]
                setattr(options, field, moved)


def names_in_signature(model: Any) -> tuple[dict[str, int], dict[str, int]]:
    """What the signature of the first subgraph calls its inputs, and its outputs, with the index of each tensor."""
    for signature in model.signatureDefs or ():
        if signature.subgraphIndex == 0:
            return _indices(signature.inputs), _indices(signature.outputs)
    return {}, {}


def _indices(tensors: Any) -> dict[str, int]:
    return {each.name.decode(): each.tensorIndex for each in tensors or ()}
