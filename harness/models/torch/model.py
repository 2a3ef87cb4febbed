"""A program that `torch.export` saved."""

import io
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from harness.errors import BadInput
from harness.models.graphs.cutting import Part, RunPart
from harness.models.graphs.graph import Graph
from harness.models.input_faults import IndexFault, InputFault, index_outside
from harness.models.model import Model, ModelFiles
from harness.models.torch.constraints import ExportConstraints, dims_of
from harness.models.torch.cutting import Skeleton
from harness.models.torch.running import (
    CapturingInterpreter,
    NodeRunner,
    export_function,
    numpy_dtype,
    to_torch,
    torch_dtype_of,
    weights_of,
)
from harness.results import Culprit
from harness.support.files import opened
from harness.tensors.precision import Precision
from harness.tensors.signature import DType, Signature, TensorInfo, Tensors

_VIEWS = ("contiguous", "flatten", "reshape", "squeeze", "to", "unsqueeze", "view")


class TorchModel(Model):
    """An exported program. Tensors have the names of its nodes, and inputs and outputs those of its signature.

    `number_inputs` are the inputs that it takes as plain numbers. A case has those, and such outputs, as scalars.
    """

    def __init__(self, files: ModelFiles, data: bytes | None = None) -> None:
        """`data` stands in for the file, for a part that was cut from a model."""
        self.data = data
        with opened(files.path) as file:
            try:
                self.program = torch.export.load(io.BytesIO(data) if data else file)
            except Exception as error:  # a damaged archive can fail in any way
                cause = " ".join(str(error).split())[:200]
                raise BadInput(f"torch {torch.__version__} cannot load it: {cause}", files.path) from None
        nodes, specs = self.program.graph.nodes, self.program.graph_signature
        self._examples = {n.name: n.meta["val"] for n in nodes if torch_dtype_of(n.meta.get("val")) is not None}
        self._tensors = {name for name, example in self._examples.items() if torch.is_tensor(example)}
        taken = self._names_in(specs.input_specs, InputKind.USER_INPUT)
        self.number_inputs = [name for name in taken if name not in self._tensors]
        self._constraints = ExportConstraints(self.program, {name: self._examples[name] for name in taken})
        # A number has no other default, and the dims of the other inputs may have to fit it.
        inputs = {name: _info(self._examples[name], with_traced_values=bool(self.number_inputs)) for name in taken}
        given = self._names_in(specs.output_specs, OutputKind.USER_OUTPUT)
        outputs = {name: _info(self._examples[name]) for name in given if name not in self.number_inputs}
        computed = [node.name for node in nodes if node.op == "call_function" and node.name in self._tensors]
        super().__init__(files, Signature(inputs, outputs, intermediates=dict.fromkeys(computed)))

    def _names_in(self, specs: Sequence[Any], kind: Any) -> list[str]:
        """Leaves out the constants, which the export has built in."""
        arguments = (spec.arg for spec in specs if spec.kind is kind and not isinstance(spec.arg, ConstantArgument))
        return [argument.name for argument in arguments if argument.name in self._examples]

    def __reduce__(self) -> tuple[Any, ...]:
        return TorchModel, (self.files, self.data)

    @property
    def operators(self) -> Collection[str]:
        return {_operator(node) for node in self.program.graph.nodes if node.name in self.signature.intermediates}

    def dtype_of(self, tensor: str) -> DType | None:
        return numpy_dtype(torch_dtype_of(self._examples[tensor])) if tensor in self._examples else None

    def precision_of(self, tensor: str) -> Precision:
        """Returns the precision of the whole program."""
        weights = [numpy_dtype(weight.dtype) for weight in self.program.state_dict.values()]
        has_quantizers = any("quantize" in operator for operator in self.operators)
        return Precision.of(map(self.dtype_of, self.signature.intermediates), weights, has_quantizers)

    def check_dims(self, inputs: Tensors) -> None:
        """Raises BadInput unless the export is sound for the dims and the numbers of these inputs."""
        self._constraints.check(inputs)

    def fault_in(self, inputs: Tensors, unknown: Collection[str], run: RunPart) -> InputFault | None:
        """Looks at the embeddings that an input reaches unchanged. `check_dims` has seen to the dims."""
        sources = {name: name for name in inputs if name not in unknown}
        for node in self.program.graph.nodes:
            operator, reads = _operator(node), [each.name for each in node.all_input_nodes]
            if operator in _VIEWS and reads[0] in sources:
                sources[node.name] = sources[reads[0]]
            elif operator == "embedding" and (name := sources.get(reads[1])):
                allowed = range(int(self._examples[reads[0]].shape[0]))
                if (index := index_outside(inputs[name], allowed)) is not None:
                    return IndexFault([name], Culprit(node.name, str(node.target)).title, index, allowed)
        return None

    def runner(self, outputs: Sequence[str]) -> Callable[..., list[Any]]:
        """Returns a function that takes the input tensors in their order, and returns these outputs."""
        runner = NodeRunner(self.program.graph_module, self._weights, outputs)

        def run(*tensors: Any) -> list[Any]:
            inputs = dict(zip(self.signature.inputs, tensors, strict=True))
            if self.number_inputs:  # unlike dims, they can change from run to run
                self._constraints.check(inputs)
            return runner(inputs | self._numbers_in(inputs))

        return run

    def program_for(self, inputs: Tensors, outputs: Sequence[str]) -> Any:
        """Returns a program with static dims, which takes the inputs in their order and gives just these outputs.

        It does not take the `number_inputs`, but has their values built in.
        """
        self.check_dims(inputs)
        names = self.program.graph_signature
        is_static = all(info.static_dims is not None for info in self.signature.inputs.values())
        if (
            is_static
            and list(names.user_outputs) == list(outputs)
            and list(names.user_inputs) == list(self.signature.inputs)
            and self._tensors.issuperset([*self.signature.inputs, *outputs])
        ):
            return self.program
        examples = {name: to_torch(inputs[name]) for name in self.signature.inputs if name in self._tensors}
        module, weights = self.program.graph_module, self._weights | self._numbers_in(inputs)
        return export_function(lambda given: CapturingInterpreter(module, outputs).results(given), weights, examples)

    def _numbers_in(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        return {name: inputs[name].item() for name in self.number_inputs}

    @cached_property
    def _weights(self) -> dict[str, Any]:
        return weights_of(self.program)

    def skeleton(self, inputs: Tensors, outputs: Sequence[str]) -> Graph:
        self._skeleton = Skeleton(self.program, inputs, self._numbers_in(inputs), outputs)
        return self._skeleton.graph

    def of_part(self, part: Part) -> Model:
        return _SavedPart(self.files, self._saved(part))

    def save_part(self, part: Part, folder: Path) -> str:
        (folder / "model.pt2").write_bytes(self._saved(part))
        return "model.pt2"

    def _saved(self, part: Part) -> bytes:
        data = io.BytesIO()
        torch.export.save(self._skeleton.program_of(part), data)
        return data.getvalue()


class _SavedPart(Model):
    """A part that becomes a TorchModel in the worker that it is sent to."""

    def __init__(self, files: ModelFiles, data: bytes) -> None:
        super().__init__(files, Signature({}, {}))
        self._data = data

    def __reduce__(self) -> tuple[Any, ...]:
        return TorchModel, (self.files, self._data)


def _operator(node: Any) -> str:
    """Returns an operator's short name, as `embedding` for aten.embedding.default, or "" for another node."""
    return str(node.target).split(".")[-2:][0] if node.op == "call_function" else ""


def _info(example: Any, with_traced_values: bool = False) -> TensorInfo:
    dtype = numpy_dtype(torch_dtype_of(example))
    if not torch.is_tensor(example):
        return TensorInfo(dtype, (), example_value=_traced_value(example) if with_traced_values else None)
    usual = tuple(map(_traced_value, example.shape))
    return TensorInfo(dtype, dims_of(example), example_dims=usual if with_traced_values and None not in usual else None)


def _traced_value(number: Any) -> Any:
    """Returns the value that a dim or a number had when the model was exported, if that is known."""
    return number.node.hint if hasattr(number, "node") else number
