"""Runs the nodes of an exported program one by one, as torch does eagerly."""

from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch.export.graph_signature import ConstantArgument

from harness.tensors.signature import Array, DType


def numpy_dtype(dtype: Any) -> DType:
    name = str(dtype).removeprefix("torch.")
    return np.dtype(getattr(ml_dtypes, name, name))


def to_torch(array: Array) -> Any:
    if array.dtype.isbuiltin != 2:
        return torch.from_numpy(np.array(array, order="C"))
    return torch.from_numpy(np.array(array, order="C").view(f"i{array.itemsize}")).view(
        getattr(torch, array.dtype.name)
    )


def to_numpy(tensor: Any) -> Array:
    dtype, tensor = numpy_dtype(tensor.dtype), tensor.detach().contiguous()
    return np.array(
        tensor.view(getattr(torch, f"int{8 * dtype.itemsize}")).numpy().view(dtype)
        if dtype.isbuiltin == 2
        else tensor.numpy()
    )


def weights_of(program: Any) -> dict[str, Any]:
    """What the program holds for each of its placeholders that is no input tensor."""
    stored = {**program.state_dict, **program.constants}
    specs = program.graph_signature.input_specs
    constants = {spec.arg.name: spec.arg.value for spec in specs if isinstance(spec.arg, ConstantArgument)}
    return constants | {spec.arg.name: stored[spec.target] for spec in specs if spec.target in stored}


class NodeRunner(torch.nn.Module):
    """Takes the inputs in their order, and gives the tensors of the nodes that are named."""

    def __init__(self, module: Any, weights: Mapping[str, Any], inputs: Sequence[str], outputs: Sequence[str]) -> None:
        super().__init__()
        self._inputs, self._outputs = list(inputs), list(outputs)
        self._graph_module = [module]  # in a list, so that torch does not take it for a submodule
        self._others = {name: value for name, value in weights.items() if not isinstance(value, torch.Tensor)}
        for name in weights.keys() - self._others.keys():
            self.register_buffer(f"weight_{name}", weights[name].detach())

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        (module,) = self._graph_module
        written = {node.args[0] for node in module.graph.nodes if _writes_in_place(node)}
        given = self._others | {name.removeprefix("weight_"): value for name, value in self._buffers.items()}
        given |= dict(zip(self._inputs, inputs, strict=True))
        # A run must leave the weights as it found them.
        arguments = [
            given[node.name].clone() if node in written else given[node.name]
            for node in module.graph.find_nodes(op="placeholder")
        ]
        interpreter = _Keeping(module, self._outputs)
        interpreter.run(*arguments, enable_io_processing=False)
        return tuple(interpreter.kept[name] for name in self._outputs)


def _writes_in_place(node: Any) -> bool:
    return (
        bool(node.args)
        and getattr(getattr(node.target, "_schema", None), "is_mutable", False)
        and isinstance(node.args[0], torch.fx.Node)
    )


class _Keeping(torch.fx.Interpreter):
    """Copies an inner tensor before a later node can overwrite it. An output is taken as it is at the end."""

    def __init__(self, module: Any, names: Sequence[str]) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self.kept: dict[str, Any] = {}
        self._names = set(names)

    def run_node(self, node: Any) -> Any:
        value = super().run_node(node)
        if node.name in self._names:
            self.kept[node.name] = value if any(user.op == "output" for user in node.users) else value.clone()
        return value
