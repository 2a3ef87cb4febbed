"""Reads the module paths that PyTorch's exporters leave in an ONNX graph."""

import ast
from contextlib import suppress

import onnx

_SCOPES = "pkg.torch.onnx.name_scopes"


def module_of(node: onnx.NodeProto) -> str | None:
    """Returns the path of the module that a node was exported from, as in `layer1.0.conv1`."""
    for entry in node.metadata_props:
        if entry.key == _SCOPES:  # from dynamo: ['', 'layer1', 'layer1.0', 'layer1.0.conv1', the node's own name]
            with suppress(ValueError, SyntaxError, TypeError, IndexError, KeyError):
                return str(ast.literal_eval(entry.value)[-2]) or None
    if not node.name.startswith("/"):
        return None
    # From TorchScript: /layer1/layer1.0/conv1/Conv, in which an item of a container repeats the container's name.
    scopes = node.name.split("/")[1:-1]
    kept = [scope for scope, inner in zip(scopes, [*scopes[1:], ""], strict=False) if not inner.startswith(f"{scope}.")]
    return ".".join(kept) or None
