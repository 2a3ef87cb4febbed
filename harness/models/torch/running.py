"""Runs the nodes of an exported program one by one, as torch does eagerly."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
import torch
from torch.export.graph_signature import ConstantArgument

from harness.models.torch.writes import Backup, writes_in
from harness.tensors.signature import Array, DType

# An export can take and give plain numbers. A case has each as a scalar of this dtype.
_NUMBERS = {
    torch.bool: (bool, torch.SymBool),
    torch.int64: (int, torch.SymInt),
    torch.float64: (float, torch.SymFloat),
}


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


def torch_dtype_of(value: Any) -> Any:
    """That of a tensor or a plain number. None for anything else."""
    if torch.is_tensor(value):
        return value.dtype
    return next((dtype for dtype, kinds in _NUMBERS.items() if isinstance(value, kinds)), None)


def as_tensor(value: Any) -> Any:
    return value if torch.is_tensor(value) else torch.full((), value, dtype=torch_dtype_of(value))


def weights_of(program: Any) -> dict[str, Any]:
    """What the program holds for each of its placeholders that a case does not feed."""
    stored = {**program.state_dict, **program.constants}
    specs = program.graph_signature.input_specs
    constants = {spec.arg.name: spec.arg.value for spec in specs if isinstance(spec.arg, ConstantArgument)}
    return constants | {spec.arg.name: stored[spec.target] for spec in specs if spec.target in stored}


class NodeRunner:
    """Gives the tensors of the nodes that are named. A run leaves the weights as it found them."""

    def __init__(self, module: Any, weights: Mapping[str, Any], outputs: Sequence[str]) -> None:
        self._module, self._weights, self._outputs = module, weights, outputs
        self._writes = writes_in(module)
        self._backup = Backup(weights.values())

    def __call__(self, inputs: Mapping[str, Any]) -> list[Any]:
        # New views, as an operator such as t_ changes the dims of the tensor that it is given.
        weights = {name: each.detach() if torch.is_tensor(each) else each for name, each in self._weights.items()}
        interpreter = _Guarded(self._module, self._outputs, self._writes, self._backup)
        try:
            return list(map(self._backup.apart, interpreter.results(weights | dict(inputs))))
        finally:
            self._backup.restore()


def exported(module: Any, given: Mapping[str, Any], inputs: Mapping[str, Any], outputs: Sequence[str]) -> Any:
    """A program that takes tensors like the `inputs`, in their order. It holds what is `given` for the rest."""
    return torch.export.export(_Traced(module, given, list(inputs), outputs), tuple(inputs.values()))


class _Traced(torch.nn.Module):
    """What `exported` traces."""

    def __init__(self, module: Any, given: Mapping[str, Any], inputs: Sequence[str], outputs: Sequence[str]) -> None:
        super().__init__()
        self._inputs, self._outputs = list(inputs), list(outputs)
        self._graph_module = [module]  # in a list, so that torch does not take it for a submodule
        self._others = {name: value for name, value in given.items() if not torch.is_tensor(value)}
        for name, value in given.items():
            if name not in self._others:
                self.register_buffer(f"weight_{name}", value.detach())

    def forward(self, *inputs: Any) -> tuple[Any, ...]:
        given = self._others | {name.removeprefix("weight_"): value for name, value in self._buffers.items()}
        given |= dict(zip(self._inputs, inputs, strict=True))
        return tuple(_Keeping(self._graph_module[0], self._outputs).results(given))


class _Keeping(torch.fx.Interpreter):
    """Copies an inner tensor before a later node can overwrite it. An output is taken as it is at the end."""

    def __init__(self, module: Any, names: Sequence[str]) -> None:
        super().__init__(module)
        self.extra_traceback = False
        self._kept: dict[str, Any] = dict.fromkeys(names)
        self._names = names

    def results(self, given: Mapping[str, Any]) -> list[Any]:
        """Takes the value of each placeholder by its name."""
        self.run(*(given[node.name] for node in self.graph.find_nodes(op="placeholder")), enable_io_processing=False)
        return [as_tensor(self._kept[name]) for name in self._names]

    def run_node(self, node: Any) -> Any:
        value = super().run_node(node)
        if node.name in self._kept:
            self._kept[node.name] = value if any(user.op == "output" for user in node.users) else value.clone()
        return value


class _Guarded(_Keeping):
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
        return _Guarded(subgraph, (), self._writes, self._backup).run(*arguments, enable_io_processing=False)
