"""A format, a model's files, and a model whose files have been read."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.models.input_faults import InputFault
from harness.tensors.precision import Precision
from harness.tensors.signature import Array, DType, Keys, Signature, TensorInfo, Tensors

if TYPE_CHECKING:
    from harness.models.graphs.axes import FollowedAxes
    from harness.models.graphs.cutting import Part, RunPart
    from harness.models.graphs.graph import Graph

# What engines call every format that reaches them as an ONNX graph.
GRAPH = "graph"


@dataclass(frozen=True)
class Format:
    """All that the harness knows of a model format before it reads a model. Its functions import what they need."""

    name: str
    patterns: tuple[str, ...]  # the names of its model files: `*.suffix`, or a whole name
    read: Callable[[ModelFiles], Model] = field(repr=False, compare=False)
    runs_as: str = GRAPH  # an engine lists this among its formats
    default_target: str = "llvm"
    reference: str = "onnxruntime"  # the target whose numbers count as right
    extra: str | None = None  # installs what `read` needs
    is_code: bool = False  # reading it can run anything, so it needs --allow-code
    is_explainable: bool = True  # its models have a `skeleton`
    has_signatures: bool = False  # a file can hold several entry points
    named_suffix: str | None = None  # a file with this suffix is of this format too, once a user names it as a model
    # For a format that keeps its weights apart: their files' names, and how to find them beside a model.
    weights_patterns: tuple[str, ...] = ()
    find_weights: Callable[[Path], Path | None] | None = field(default=None, repr=False, compare=False)

    def __str__(self) -> str:
        return self.name

    @property
    def is_graph(self) -> bool:
        return self.runs_as == GRAPH


@dataclass(frozen=True)
class KernelInterface:
    """What the config says of a `model.py`, which declares nothing itself."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]


@dataclass(frozen=True)
class ModelFiles:
    """Where a model is, and what its case says about reading it."""

    format: Format
    path: Path
    weights: Path | None = None
    control_flow: bool = False  # MNN runs such a model through another API
    kernel: KernelInterface | None = None
    signature: str | None = None  # the entry point to run, in a format that has several

    def is_same_model(self, other: ModelFiles) -> bool:
        """Says whether both name the same files."""
        ours, theirs = ([path and path.resolve() for path in (each.path, each.weights)] for each in (self, other))
        return ours == theirs


class Model:
    """A model whose files have been read. Each format has a subclass."""

    def __init__(self, files: ModelFiles, signature: Signature) -> None:
        self.files = files
        self.signature = signature
        self.data_files: list[str] = []  # further files that belong to it, by their paths from its folder

    @property
    def notes(self) -> list[str]:
        """What every result of this model should say."""
        return []

    @property
    def file_bytes(self) -> int:
        """The size of all its files."""
        paths = [self.files.path, self.files.weights, *(self.files.path.parent / name for name in self.data_files)]
        return sum(path.stat().st_size for path in paths if path and path.exists())

    @property
    def operators(self) -> Collection[str]:
        """The plain names of its operators, in lower case, if it shows them."""
        return ()

    @property
    def only_operator(self) -> str | None:
        """Its operator, if it has just one. Whatever goes wrong in it is then that operator's fault."""
        return None

    def signature_feeding(self, inputs: Collection[str]) -> Signature:
        """Returns its signature, in which the intermediate tensors among these inputs can be fed as weights can."""
        signature = self.signature
        inside = [name for name in inputs if signature.feeds_intermediates and name in signature.intermediates]
        weights = {name: TensorInfo(self.dtype_of(name)) for name in inside}
        return replace(signature, weights=signature.weights | weights) if weights else signature

    def declared_dims(self, name: str) -> tuple[int | str, ...] | None:
        """Returns the dims that the model gives an input or a weight, if it says."""
        return (self.signature.inputs.get(name) or self.signature.weights.get(name, TensorInfo())).dims

    def notes_on_feeding(self, inputs: Collection[str]) -> list[str]:
        """Returns what a result should say where these tensors are fed."""
        return []

    def ready_for(self, inputs: Tensors, outputs: Sequence[str]) -> Model:
        """Returns the model in a form that can be sent to another Python, which may lack our readers' libraries."""
        return self

    def skeleton(self, inputs: Tensors, outputs: Sequence[str]) -> Graph:
        """Returns its nodes as a graph that `explain` can cut, whose first outputs are the ones asked for."""
        raise NotImplementedError

    def of_part(self, part: Part) -> Model:
        """Returns the model that runs a part of the skeleton. Its signature has the part's tensors in their order."""
        raise NotImplementedError

    def save_part(self, part: Part, folder: Path) -> str:
        """Writes that model, and gives its file's name."""
        raise NotImplementedError

    def outputs_along(self, followed: FollowedAxes, inputs: Tensors, outputs: Sequence[str]) -> list[str]:
        """Names the outputs that are known to keep these axes of the inputs, in the same places."""
        return []

    def fault_in(self, inputs: Tensors, unknown: Collection[str], run: RunPart) -> InputFault | None:
        """Says what the model cannot take of these inputs, on any engine. The `unknown` ones are only stand-ins."""
        return None

    def why_invalid(self) -> str | None:
        """Says why the checker of its own format rejects the model, if it has one that does."""
        return None

    def dims_of(self, output: str, inputs: Tensors) -> tuple[int, ...] | None:
        """Returns the dims that this output must have for these inputs, if they are known without a run."""
        sizes: dict[int | str, int] = {}
        for name, array in inputs.items():
            sizes |= dict(zip(self.declared_dims(name) or (), array.shape, strict=False))
        is_resized = any(isinstance(dim, int) and dim != size for dim, size in sizes.items())
        if is_resized or (declared := self.signature.outputs.get(output, TensorInfo()).dims) is None:
            return None
        return TensorInfo(dims=tuple(dim if dim == "?" else sizes.get(dim, dim) for dim in declared)).static_dims

    def precision_of(self, tensor: str) -> Precision:
        """Says how precisely the model computes an output or an intermediate tensor, as far as its format shows."""
        return Precision()

    def dtype_of(self, tensor: str) -> DType | None:
        """Returns the dtype that the model gives an output or an intermediate tensor, or its items, if it says."""
        info = self.signature.outputs.get(tensor, TensorInfo())
        return info.item_dtype if info.container else info.dtype

    def container_of(self, tensor: str) -> str | None:
        """Returns "sequence" or "optional" for an output, or a value inside the model, that is no plain tensor."""
        return self.signature.outputs.get(tensor, TensorInfo()).container

    def keys_of(self, output: str) -> Keys | None:
        """Returns the key of each column, for an output that is a sequence of maps and so is held as a table."""
        return self.signature.outputs.get(output, TensorInfo()).keys


class GraphModel(Model, ABC):
    """A model that is, or lowers to, an ONNX graph."""

    @abstractmethod
    def graph(self, inputs: Mapping[str, TensorInfo], outputs: Sequence[str]) -> Graph:
        """Returns the graph for these inputs. Its first outputs are the ones asked for, in order, under any names."""

    def ready_for(self, inputs: Tensors, outputs: Sequence[str]) -> Model:
        graph = self.graph({name: TensorInfo.of(array) for name, array in inputs.items()}, outputs)
        return ReadyGraph(self.files, graph, Signature(self.signature.inputs, self.signature.outputs))

    def skeleton(self, inputs: Tensors, outputs: Sequence[str]) -> Graph:
        from harness.models.graphs.inlining import inlined

        return inlined(self.graph({name: TensorInfo.of(array) for name, array in inputs.items()}, outputs))

    def outputs_along(self, followed: FollowedAxes, inputs: Tensors, outputs: Sequence[str]) -> list[str]:
        from harness.models.graphs.axes import outputs_along

        return [outputs[position] for position in outputs_along(self.skeleton(inputs, outputs), followed, len(outputs))]

    def fault_in(self, inputs: Tensors, unknown: Collection[str], run: RunPart) -> InputFault | None:
        from harness.models.graphs.misfits import first_node_that_fails, input_faults, misfit_nodes

        graph = self.skeleton(inputs, [])
        for output, fault in input_faults(graph, inputs, unknown, run):
            # A node that does not fit the model's own dims either is the model's fault.
            as_declared = self.graph_as_declared(inputs)
            return None if as_declared and output in misfit_nodes(as_declared) else fault
        usual = {name: self._in_its_fixed_dims(name, array) for name, array in inputs.items()}
        if unknown or all(usual[name] is array for name, array in inputs.items()):
            return None
        found = first_node_that_fails(graph, inputs, run)
        return None if not found or first_node_that_fails(self.skeleton(usual, []), usual, run) else found

    def _in_its_fixed_dims(self, name: str, array: Array) -> Array:
        """Repeats or cuts the input's values to the dims that the model fixes."""
        import numpy as np

        pairs = zip(self.declared_dims(name) or array.shape, array.shape, strict=True)
        dims = tuple(fixed if isinstance(fixed, int) else own for fixed, own in pairs)
        return array if dims == array.shape else np.resize(array, dims)

    def graph_as_declared(self, inputs: Tensors) -> Graph | None:
        """Returns the graph for the dims that the model itself gives these inputs, if it has one."""
        return self.graph(
            {name: TensorInfo(array.dtype, self.declared_dims(name)) for name, array in inputs.items()}, []
        )

    def dims_of(self, output: str, inputs: Tensors) -> tuple[int, ...] | None:
        """Uses shape inference alone, since an exporter may declare the dims that it happened to trace."""
        from harness.models.graphs.inference import ShapeInference
        from harness.models.graphs.specialise import shape_inputs, specialised

        graph = self.skeleton(inputs, [output])
        graph = specialised(graph, {name: inputs[name] for name in shape_inputs(graph, inputs)}, as_operands=True)
        for value in (*graph.proto.graph.output, *graph.proto.graph.value_info):
            value.ClearField("type")
        return ShapeInference.of_whole(graph.proto).info(graph.output_names[0]).static_dims

    def of_part(self, part: Part) -> Model:
        return ReadyGraph(self.files, part.graph, part.signature)

    def save_part(self, part: Part, folder: Path) -> str:
        import onnx

        onnx.save(part.graph.whole(), folder / "model.onnx")
        return "model.onnx"


class ReadyGraph(GraphModel):
    """A graph that is already made for its inputs and outputs."""

    def __init__(self, files: ModelFiles, graph: Graph, signature: Signature | None = None) -> None:
        super().__init__(files, signature or Signature({}, {}))
        self._graph = graph

    def graph(self, inputs: Mapping[str, TensorInfo], outputs: Sequence[str]) -> Graph:
        return self._graph
