"""Runs the nodes of an exported program one by one, as torch does eagerly."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch.export.graph_signature import ConstantArgument

from harness.models.torch.writes import Backup, writes_in
from harness.tensors.signature import Array, DType

_USER_DEFINED = 2  # `isbuiltin` of a dtype such as bfloat16, which torch and numpy can only exchange as integers
# An export can take and give plain numbers. A case has each as a scalar of this dtype.
_NUMBERS = {
    torch.bool: (bool, torch.SymBool),
    torch.int64: (int, torch.SymInt),
    torch.float64: (float, torch.SymFloat),
}


def numpy_dtype(dtype: Any) -> DType:
    """Converts a torch dtype to numpy's."""
    name = str(dtype).removeprefix("torch.")
    return np.dtype(getattr(ml_dtypes, name, name))


def to_torch(array: Array) -> Any:
    """Copies an array into a tensor."""
    copy = np.array(array, order="C")
    if array.dtype.isbuiltin != _USER_DEFINED:
        return torch.from_numpy(copy)
    return torch.from_numpy(copy.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


def to_numpy(tensor: Any) -> Array:
    """Copies a tensor into an array."""
    dtype, tensor = numpy_dtype(tensor.dtype), tensor.detach().contiguous()
    if dtype.isbuiltin != _USER_DEFINED:
        return np.array(tensor.numpy())
    return np.array(tensor.view(getattr(torch, f"int{8 * dtype.itemsize}")).numpy().view(dtype))


def torch_dtype_of(value: Any) -> Any:
    """Returns the dtype of a tensor or a plain number, and None for anything else."""
    if torch.is_tensor(value):
        return value.dtype
    return next((dtype for dtype, kinds in _NUMBERS.items() if isinstance(value, kinds)), None)


def as_tensor(value: Any) -> Any:
    """Wraps a plain number in a scalar tensor, and leaves a tensor as it is."""
    return value if torch.is_tensor(value) else torch.full((), value, dtype=torch_dtype_of(value))


def weights_of(program: Any) -> dict[str, Any]:
    """Returns the program's value for each of its placeholders that a case does not feed."""
    stored = {**program.state_dict, **program.constants}
    specs = program.graph_signature.input_specs
    constants = {spec.arg.name: spec.arg.value for spec in specs if isinstance(spec.arg, ConstantArgument)}
    return constants | {spec.arg.name: stored[spec.target] for spec in specs if spec.target in stored}


class NodeRunner:
    """Runs a graph module, and returns the tensors of the named nodes. A run leaves the weights as it found them."""

    def __init__(self, module: Any, weights: Mapping[str, Any], outputs: Sequence[str]) -> None:
        self._module, self._weights, self._outputs = module, weights, outputs
        self._writes = writes_in(module)
        self._backup = Backup(weights.values())

    def __call__(self, inputs: Mapping[str, Any]) -> list[Any]:
        # New views, as an operator such as t_ changes the dims of the tensor that it is given.
        weights = {name: each.detach() if torch.is_tensor(each) else each for name, each in self._weights.items()}
        interpreter = _WriteTrackingInterpreter(self._module, self._outputs, self._writes, self._backup)
        try:
            return list(map(self._backup.detached, interpreter.results(weights | dict(inputs))))
        finally:
            self._backup.restore()


def export_function(function: Callable[..., Any], weights: Mapping[str, Any], inputs: Mapping[str, Any]) -> Any:
    """Exports a function that takes values by name, and returns a sequence of tensors.

    The program takes tensors like the `inputs`, in their order, and holds the `weights`.
    """
    return torch.export.export(_FunctionModule(function, weights, list(inputs)), tuple(inputs.values()))


class _FunctionModule(torch.nn.Module):
    """A function with its weights as buffers, since torch exports only modules."""

    def __init__(self, function: Callable[..., Any], weights: Mapping[str, Any], inputs: Sequence[str]) -> None:
        super().__init__()
        self._function, self._inputs = function, inputs
        self._others = {name: value for name, value in weights.items() if not torch.is_tensor(value)}
        for name, value in weights.items():
            if name not in self._others:
                self.register_buffer(f"weight_{name}", value.detach())

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        given = self._others | {name.removeprefix("weight_"): value for name, value in self._buffers.items()}
        return tuple(self._function(given | dict(zip(self._inputs, inputs, strict=True))))


class CapturingInterpreter(torch.fx.Interpreter):
    """Copies an inner tensor before a later node can overwrite it. An output is taken as it is at the end."""

    def __init__(self, module: Any, names: Sequence[str]) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._kept: dict[str, Any] = dict.fromkeys(names)
        self._names = names

    def results(self, given: Mapping[str, Any]) -> list[Any]:
        """Runs the graph on the value of each placeholder, given by name, and returns the captured tensors."""
        self.run(*(given[node.name] for node in self.graph.find_nodes(op="placeholder")), enable_io_processing=False)
        return [as_tensor(self._kept[name]) for name in self._names]

    def run_node(self, node: Any) -> Any:
        value = super().run_node(node)
        if node.name in self._kept:
            self._kept[node.name] = value if any(user.op == "output" for user in node.users) else value.clone()
        return value


class _WriteTrackingInterpreter(CapturingInterpreter):
    """Tells the backup of each write, also in a subgraph that an operator such as cond calls."""

    def __init__(self, module: Any, names: Sequence[str], writes: Mapping[Any, list[Any]], backup: Backup) -> None:
        super().__init__(module, names)
        self._writes, self._backup = writes, backup

    def run_node(self, node: Any) -> Any:
        if node in self._writes:
            self._backup.before_writing(self.env[each] for each in self._writes[node])
        value = super().run_node(node)
        return partial(self._call, value) if self._writes and isinstance(value, torch.fx.GraphModule) else value

    def _call(self, subgraph: Any, *arguments: Any) -> Any:
        return _WriteTrackingInterpreter(subgraph, (), self._writes, self._backup).run(
            *arguments, enable_io_processing=False
        )
