"""Models to Relax modules. TVM is imported only once a module is needed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from harness.engines.protocol import Growing, graph_for
from harness.errors import Unavailable, Unsupported
from harness.models.graphs.graph import Graph, Weights
from harness.models.graphs.inlining import inlined
from harness.models.graphs.rewrites import resized
from harness.models.graphs.specialise import shape_inputs, specialised
from harness.models.model import GraphModel, Model
from harness.models.tflite import ReadyTflite
from harness.support.digests import digest_of, file_digest
from harness.support.imports import hidden
from harness.tensors.signature import Signature, TensorInfo, Tensors

RelaxImport = tuple[Any, list[str]]  # a Relax module, and notes for the result
_SYMBOLIC = "TVM compiled the growing steps once, with symbolic dims"
_SHAPES_AS_DATA = "TVM cannot import this model's use of shapes as data, so it got them as constants"


@dataclass(frozen=True)
class Source:
    """A model to import. All but `to_relax` is cheap, since a cache hit needs nothing more."""

    to_relax: Callable[[], RelaxImport]
    digest: Callable[[], str]
    arguments: Sequence[str]  # TVM renames inputs, so they go by position
    results: Sequence[int]  # the position of each output asked for
    result_count: int
    fixed: Sequence[str] = ()
    returns_one_sequence: bool = False  # as its only output
    has_weights: bool = False  # large ones
    weights: Weights = field(default_factory=dict)  # those of them that can be read again from the model's own files
    # Gives the same model with symbolic dims on those axes, if it leaves them open.
    with_symbolic_dims: Callable[[Growing], "Source | None"] = lambda growing: None


def source_for(model: Model, inputs: Tensors, outputs: Sequence[str], specialise: bool) -> Source:
    """Describes how to import the model for these inputs and outputs."""
    if isinstance(model, GraphModel):
        return _from_graph(model, inputs, outputs, specialise)
    readers = {"tflite": _from_tflite, "torch": _from_torch, "kernel": _from_kernel}
    return readers[model.files.format.runs_as](model, inputs, outputs)


def _from_graph(model: GraphModel, inputs: Tensors, outputs: Sequence[str], specialise: bool) -> Source:
    if containers := [name for name, info in model.signature.inputs.items() if info.container]:
        raise Unsupported(f"TVM takes no sequences or optionals, and input {containers[0]!r} is one")
    graph = inlined(graph_for(model, inputs, outputs))
    if not specialise and any(info.static_dims is None for info in model.signature.inputs.values()):
        infos = _with_open_dims(model.signature, inputs)
        graph = resized(graph, {name: infos[name] for name in graph.input_names if name in infos})
    fixed = {name: inputs[name] for name in shape_inputs(graph, inputs)} if specialise else {}
    arguments = [name for name in graph.input_names if name not in fixed]

    def to_relax() -> RelaxImport:
        if strings := [name for name in arguments if inputs[name].dtype == object]:
            raise Unsupported(f"TVM has no string tensors, and input {strings[0]!r} is one")
        return _specialised_import(graph, fixed) if specialise else (_import(graph), [])

    def digest(given: Graph) -> str:
        return digest_of(given.digest(), specialise, {name: array.tobytes() for name, array in fixed.items()})

    def with_symbolic_dims(growing: Growing) -> Source | None:
        declared = (
            (model.declared_dims(name) or ())[axis : axis + 1] for name, axes in growing.items() for axis in axes
        )
        if not specialise or any(isinstance(dim, int) for dims in declared for dim in dims):
            return None
        symbolic = resized(graph, _with_growing_dims(inputs, growing))
        return replace(
            source,
            to_relax=lambda: (_import(specialised(symbolic, fixed)), [_SYMBOLIC]),
            digest=partial(digest, symbolic),
        )

    results = graph.proto.graph.output
    source = Source(
        to_relax,
        partial(digest, graph),
        arguments,
        range(len(outputs)),
        len(results),
        list(fixed),
        returns_one_sequence=len(results) == 1 and results[0].type.HasField("sequence_type"),
        has_weights=bool(graph.weights),
        weights={key: graph.weights[key] for _, key in graph.stubs()},
        with_symbolic_dims=with_symbolic_dims,
    )
    return source


def _import(graph: Graph) -> Any:
    from harness.engines.tvm.onnx_import import import_graph

    return _for_inference(import_graph(graph))


def _specialised_import(graph: Graph, fixed: Tensors) -> RelaxImport:
    """A shape that is used as data is TVM's to compute, unless it cannot even import that."""
    shapes_only = specialised(graph, fixed)
    try:
        return _import(shapes_only), []
    except Exception:
        everywhere = specialised(graph, fixed, as_operands=True)
        if everywhere.proto == shapes_only.proto:
            raise
    return _import(everywhere), [_SHAPES_AS_DATA]


def _with_open_dims(signature: Signature, inputs: Tensors) -> dict[str, TensorInfo]:
    """Returns the inputs' types, in which the dims that the model leaves open stay so."""
    sizes: dict[str, int] = {}
    infos: dict[str, TensorInfo] = {}
    for name, array in inputs.items():
        dims: list[int | str] = list(array.shape)
        for axis, dim in enumerate(signature.inputs.get(name, TensorInfo()).dims or ()):
            if isinstance(dim, str):
                is_shared = dim.isidentifier() and sizes.setdefault(dim, array.shape[axis]) == array.shape[axis]
                dims[axis] = dim if is_shared else f"input{len(infos)}_axis{axis}"
        infos[name] = TensorInfo(array.dtype, tuple(dims))
    return infos


def _with_growing_dims(inputs: Tensors, growing: Growing) -> dict[str, TensorInfo]:
    """Returns the types of the inputs that grow. Each such dim is the smallest of them, `size`, plus a number."""
    size = min(inputs[name].shape[axis] for name, axes in growing.items() for axis in axes)
    infos = {}
    for name, axes in growing.items():
        dims: list[int | str] = list(inputs[name].shape)
        for axis in axes:
            more = inputs[name].shape[axis] - size
            dims[axis] = f"size+{more}" if more else "size"
        infos[name] = TensorInfo(inputs[name].dtype, tuple(dims))
    return infos


def _for_inference(module: Any) -> Any:
    from tvm import relax

    return relax.transform.DecomposeOpsForInference()(module)


def _from_tflite(model: Model, inputs: Tensors, outputs: Sequence[str]) -> Source:
    ready = model.ready_for(inputs, outputs)
    assert isinstance(ready, ReadyTflite)

    def to_relax() -> RelaxImport:
        try:
            import tflite
        except ImportError as error:
            raise Unavailable.missing(error, "tflite") from None
        from tvm.relax.frontend.tflite import from_tflite

        return _for_inference(from_tflite(tflite.Model.GetRootAsModel(ready.data, 0))), []

    arguments, results = list(model.signature.inputs), range(len(outputs))
    return Source(to_relax, lambda: digest_of(ready.data), arguments, results, len(ready.outputs), has_weights=True)


def _from_torch(model: Model, inputs: Tensors, outputs: Sequence[str]) -> Source:
    import torch

    from harness.models.torch.model import TorchModel

    assert isinstance(model, TorchModel)
    model.check_dims(inputs)
    fixed = model.number_inputs

    def to_relax() -> RelaxImport:
        from tvm.relax.frontend.torch import from_exported_program

        with torch.no_grad():
            return _for_inference(from_exported_program(model.program_for(inputs, outputs))), []

    def digest() -> str:
        content = model.data or file_digest(model.files.path)
        forms = [(name, array.item() if name in fixed else array.shape) for name, array in inputs.items()]
        return digest_of(content, str(torch.__version__), forms, list(outputs))

    arguments = [name for name in model.signature.inputs if name not in fixed]
    return Source(to_relax, digest, arguments, range(len(outputs)), len(outputs), fixed, has_weights=True)


def _from_kernel(model: Model, inputs: Tensors, outputs: Sequence[str]) -> Source:
    with hidden("torch"):
        from harness.engines.tvm.compiler import content_of
        from harness.engines.tvm.kernels import kernel_module

    # Code can read anything, so the digest is of what it returns.
    module = kernel_module(model, inputs)
    names = list(model.signature.outputs)
    results = [names.index(name) for name in outputs]
    arguments = list(model.signature.inputs)
    return Source(lambda: (module, []), lambda: digest_of(content_of(module)), arguments, results, len(names))
