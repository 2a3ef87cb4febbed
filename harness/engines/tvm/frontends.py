"""Models to Relax modules."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import tvm
import tvm_ffi
from tvm import relax

from harness.engines.protocol import graph_for
from harness.errors import Unavailable, Unsupported
from harness.models.graphs.graph import Graph
from harness.models.graphs.rewrites import resized
from harness.models.graphs.specialise import inlined, shape_inputs, specialised
from harness.models.model import GraphModel, Model
from harness.models.tflite.ready import ReadyTflite
from harness.support.files import read_bytes
from harness.tensors.signature import Signature, TensorInfo, Tensors


@dataclass(frozen=True)
class Source:
    """A model to import. All but `to_relax` is cheap, since a cache hit needs nothing more."""

    to_relax: Callable[[], tuple[tvm.IRModule, list[str]]]  # with notes for the result
    digest: Callable[[], bytes]
    arguments: Sequence[str]  # TVM renames inputs, so they go by position
    results: Sequence[int]  # the position of each output asked for
    result_count: int
    fixed: Sequence[str] = ()
    gives_a_sequence: bool = False  # as its first output


def source_for(model: Model, inputs: Tensors, outputs: Sequence[str], specialise: bool = True) -> Source:
    if isinstance(model, GraphModel):
        return _from_graph(model, inputs, outputs, specialise)
    return {"tflite": _from_tflite, "torch": _from_torch, "kernel": _from_kernel}[model.files.format.runs_as](
        model, inputs, outputs
    )


def _from_graph(model: GraphModel, inputs: Tensors, outputs: Sequence[str], specialise: bool) -> Source:
    if containers := [name for name, info in model.signature.inputs.items() if info.container]:
        raise Unsupported(f"TVM takes no sequences or optionals, and input {containers[0]!r} is one")
    graph = inlined(graph_for(model, inputs, outputs))
    if not specialise and any(info.static_dims is None for info in model.signature.inputs.values()):
        infos = _with_open_dims(model.signature, inputs)
        graph = resized(graph, {name: infos[name] for name in graph.input_names if name in infos})
    fixed = {name: inputs[name] for name in shape_inputs(graph, inputs)} if specialise else {}
    arguments = [name for name in graph.input_names if name not in fixed]

    def to_relax() -> tuple[tvm.IRModule, list[str]]:
        if strings := [name for name in arguments if inputs[name].dtype == object]:
            raise Unsupported(f"TVM has no string tensors, and input {strings[0]!r} is one")
        return _specialised_import(graph, fixed) if specialise else (_import(graph), [])

    def digest() -> bytes:
        return graph.digest() + repr([specialise, {name: array.tobytes() for name, array in fixed.items()}]).encode()

    is_sequence = graph.proto.graph.output[0].type.HasField("sequence_type")
    return Source(to_relax, digest, arguments, range(len(outputs)), len(graph.output_names), list(fixed), is_sequence)


def _import(graph: Graph) -> tvm.IRModule:
    from tvm.relax.frontend.onnx import from_onnx

    return relax.transform.DecomposeOpsForInference()(from_onnx(graph.whole()))


def _specialised_import(graph: Graph, fixed: Tensors) -> tuple[tvm.IRModule, list[str]]:
    """A shape that is used as data is TVM's to compute, unless it cannot even import that."""
    in_slots = specialised(graph, fixed)
    try:
        return _import(in_slots), []
    except Exception:
        everywhere = specialised(graph, fixed, as_operands=True)
        if everywhere.proto == in_slots.proto:
            raise
    return _import(everywhere), ["TVM cannot import this model's use of shapes as data, so it got them as constants"]


def _with_open_dims(signature: Signature, inputs: Tensors) -> dict[str, TensorInfo]:
    """The inputs' forms, in which the dims that the model leaves open stay so."""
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


def _from_tflite(model: Model, inputs: Tensors, outputs: Sequence[str]) -> Source:
    try:
        import tflite
    except ImportError as error:
        raise Unavailable.missing(error, "tflite") from None
    from tvm.relax.frontend.tflite import from_tflite

    ready = model.ready_for(inputs, outputs)
    assert isinstance(ready, ReadyTflite)
    data, names = ready.data, ready.outputs

    def to_relax() -> tuple[tvm.IRModule, list[str]]:
        return relax.transform.DecomposeOpsForInference()(from_tflite(tflite.Model.GetRootAsModel(data, 0))), []

    return Source(to_relax, lambda: data, list(model.signature.inputs), range(len(outputs)), len(names))


def _from_torch(model: Model, inputs: Tensors, outputs: Sequence[str]) -> Source:
    import torch

    from harness.models.torch.model import TorchModel

    assert isinstance(model, TorchModel)
    model.check_dims(inputs)

    def to_relax() -> tuple[tvm.IRModule, list[str]]:
        from tvm.relax.frontend.torch import from_exported_program

        with torch.no_grad():
            return relax.transform.DecomposeOpsForInference()(
                from_exported_program(model.program_for(inputs, outputs))
            ), []

    def digest() -> bytes:
        facts = torch.__version__, [(name, array.shape) for name, array in inputs.items()], list(outputs)
        return repr(facts).encode() + (model.data or read_bytes(model.files.path))

    return Source(to_relax, digest, list(model.signature.inputs), range(len(outputs)), len(outputs))


def _from_kernel(model: Model, inputs: Tensors, outputs: Sequence[str]) -> Source:
    from harness.engines.tvm.kernels import kernel_module

    # Code can read anything, so the digest is of what it returns.
    module = kernel_module(model, inputs)
    names = list(model.signature.outputs)
    results = [names.index(name) for name in outputs]

    def digest() -> bytes:
        # The script leaves out the values of constants; the hash has them, but in only 64 bits.
        return f"{tvm_ffi.structural_hash(module)} {module.script()}".encode()

    return Source(lambda: (module, []), digest, list(model.signature.inputs), results, len(names))
