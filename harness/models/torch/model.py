"""A program that `torch.export` saved."""

import io
from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from harness.errors import BadInput
from harness.models.graphs.cutting import Part, RunPart
from harness.models.graphs.graph import Graph
from harness.models.input_faults import IndexFault, InputFault, index_outside
from harness.models.model import Model, ModelFiles
from harness.models.torch.cutting import Skeleton
from harness.models.torch.running import NodeRunner, exported, numpy_dtype, to_torch, weights_of
from harness.results import Culprit
from harness.support.files import opened
from harness.tensors.dims import format_dims
from harness.tensors.precision import Precision
from harness.tensors.signature import DType, Signature, TensorInfo, Tensors

_VIEWS = ("contiguous", "flatten", "reshape", "squeeze", "to", "unsqueeze", "view")


class TorchModel(Model):
    """Its tensors have the names of its nodes, and its inputs and outputs those of its signature."""

    def __init__(self, files: ModelFiles, data: bytes | None = None) -> None:
        """`data` stands in for the file, for a part that was cut from a model."""
        self.data = data
        with opened(files.path) as file:
            try:
                self.program = torch.export.load(io.BytesIO(data) if data else file)
            except Exception as error:  # a damaged archive can fail in any way
                raise BadInput(
                    f"torch {torch.__version__} cannot load it: {' '.join(str(error).split())[:200]}", files.path
                ) from None
        self._forms = {
            node.name: node.meta["val"]
            for node in self.program.graph.nodes
            if isinstance(node.meta.get("val"), torch.Tensor)
        }
        names = self.program.graph_signature
        inputs, outputs = (
            {n: _info(self._forms[n]) for n in side if n in self._forms}
            for side in (names.user_inputs, names.user_outputs)
        )
        computed = [
            node.name for node in self.program.graph.nodes if node.op == "call_function" and node.name in self._forms
        ]
        super().__init__(files, Signature(inputs, outputs, intermediates=dict.fromkeys(computed)))

    def __reduce__(self) -> tuple[Any, ...]:
        return TorchModel, (self.files, self.data)

    @property
    def operators(self) -> Collection[str]:
        return {_operator(node) for node in self.program.graph.nodes if node.name in self.signature.intermediates}

    def dtype_of(self, tensor: str) -> DType | None:
        return numpy_dtype(self._forms[tensor].dtype) if tensor in self._forms else None

    def precision_of(self, tensor: str) -> Precision:
        """That of the whole program."""
        weights = [numpy_dtype(weight.dtype) for weight in self.program.state_dict.values()]
        has_quantizers = any("quantize" in operator for operator in self.operators)
        return Precision.of(map(self.dtype_of, self.signature.intermediates), weights, has_quantizers)

    def check_dims(self, inputs: Tensors) -> None:
        """An export is only sound for the dims that it was made for. Raises BadInput."""
        symbols: dict[Any, int] = {}
        for name, info in self.signature.inputs.items():
            for declared, size in zip(self._forms[name].shape, inputs[name].shape, strict=True):
                if fault := self._fault_of(declared, size, symbols):
                    dims = f"{format_dims(inputs[name].shape)}, but the export has {format_dims(info.dims or ())}"
                    raise BadInput(f"input {name!r} has dims {dims}, {fault}")

    def _fault_of(self, declared: Any, size: int, symbols: dict[Any, int]) -> str | None:
        symbol = declared.node.expr if isinstance(declared, torch.SymInt) else None
        if symbol is None or symbol.is_number:
            return None if size == int(declared) else f"and only a dynamic dim can change from {declared}"
        known = symbols.setdefault(symbol, size) if symbol.is_symbol else symbol.subs(symbols)
        if getattr(known, "is_number", True) and known != size:
            return f"and {symbol} is {known} in another place"
        bounds = self.program.range_constraints.get(symbol)
        # torch raises a lower bound of 0 or 1 to 2, and still allows those sizes.
        if bounds and (size > bounds.upper or (size < bounds.lower and bounds.lower > 2)):
            return f"with {symbol} from {bounds.lower} to {bounds.upper}"
        return None

    def fault_in(self, inputs: Tensors, unknown: Collection[str], run: RunPart) -> InputFault | None:
        """Looks at the embeddings that an input reaches unchanged. `check_dims` has seen to the dims."""
        sources = {name: name for name in inputs if name not in unknown}
        for node in self.program.graph.nodes:
            operator, reads = _operator(node), [each.name for each in node.all_input_nodes]
            if operator in _VIEWS and reads[0] in sources:
                sources[node.name] = sources[reads[0]]
            elif operator == "embedding" and (name := sources.get(reads[1])):
                allowed = range(int(self._forms[reads[0]].shape[0]))
                if (index := index_outside(inputs[name], allowed)) is not None:
                    return IndexFault([name], Culprit(node.name, str(node.target)).title, index, allowed)
        return None

    def runner(self, outputs: Sequence[str]) -> Callable[..., list[Any]]:
        """A function that takes the input tensors in their order, and gives these outputs."""
        run = NodeRunner(self.program.graph_module, self._weights, outputs)
        return lambda *tensors: run(dict(zip(self.signature.inputs, tensors, strict=True)))

    def program_for(self, inputs: Tensors, outputs: Sequence[str]) -> Any:
        """An exported program with static dims, that takes the inputs in their order and gives just these outputs."""
        self.check_dims(inputs)
        names = self.program.graph_signature
        is_static = all(info.static_dims is not None for info in self.signature.inputs.values())
        if (
            is_static
            and list(names.user_outputs) == list(outputs)
            and list(names.user_inputs) == list(self.signature.inputs)
        ):
            return self.program
        examples = {name: to_torch(inputs[name]) for name in self.signature.inputs}
        return exported(self.program.graph_module, self._weights, examples, outputs)

    @cached_property
    def _weights(self) -> dict[str, Any]:
        return weights_of(self.program)

    def skeleton(self, inputs: Tensors, outputs: Sequence[str]) -> Graph:
        self._skeleton = Skeleton(self.program, inputs, outputs)
        return self._skeleton.graph

    def of_part(self, part: Part) -> Model:
        return _Saved(self.files, self._saved(part))

    def save_part(self, part: Part, folder: Path) -> str:
        (folder / "model.pt2").write_bytes(self._saved(part))
        return "model.pt2"

    def _saved(self, part: Part) -> bytes:
        torch.export.save(self._skeleton.program_of(part), data := io.BytesIO())
        return data.getvalue()


class _Saved(Model):
    """A part that becomes a TorchModel in the worker that it is sent to."""

    def __init__(self, files: ModelFiles, data: bytes) -> None:
        super().__init__(files, Signature({}, {}))
        self._data = data

    def __reduce__(self) -> tuple[Any, ...]:
        return TorchModel, (self.files, self._data)


def _operator(node: Any) -> str:
    """As in `embedding` for aten.embedding.default. Empty for a node that calls nothing."""
    return str(node.target).split(".")[-2:][0] if node.op == "call_function" else ""


def _info(form: Any) -> TensorInfo:
    return TensorInfo(
        numpy_dtype(form.dtype), tuple(int(str(dim)) if str(dim).isdecimal() else str(dim) for dim in form.shape)
    )
