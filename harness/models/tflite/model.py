"""TFLite models. A file can hold several entry points, called signatures, each with its own names for its tensors."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from harness.errors import BadInput, Unsupported, listing
from harness.models.graphs.cutting import Part, RunPart
from harness.models.graphs.graph import Graph
from harness.models.input_faults import DimsFault, IndexFault, InputFault, index_outside
from harness.models.model import Model, ModelFiles
from harness.models.tflite import ReadyTflite
from harness.models.tflite.cutting import lookups, model_of, skeleton_of
from harness.support.files import read_bytes
from harness.tensors.precision import Precision
from harness.tensors.signature import Signature, TensorInfo, Tensors

_IDENTIFIER = b"TFL3"
_SUBGRAPH_FIELD = re.compile(r"subgraph|.*SubgraphInd(ex|ices)")
_DTYPES = {
    getattr(schema.TensorType, name.upper()): np.dtype(object if name == "string" else name)
    for name in (
        *("float16", "float32", "float64", "complex64", "complex128", "bool", "string"),
        *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
    )
}


class TfliteModel(Model):
    """A TFLite flatbuffer, which can be rewritten for other dims and outputs."""

    def __init__(self, files: ModelFiles) -> None:
        self._data = read_bytes(files.path)
        try:
            if self._data[4:8] != _IDENTIFIER:
                raise ValueError
            if files.signature:
                model = self._unpacked()
                _choose_signature(model, files.signature, files.path)
                self._data = self._packed(model)
            signature = self._read_signature(files)
        except BadInput:
            raise
        except Exception:  # a damaged flatbuffer can fail in any way
            raise BadInput("not a TFLite model, or cut short", files.path) from None
        super().__init__(files, signature)

    def _read_signature(self, files: ModelFiles) -> Signature:
        model = self._unpacked()
        main = model.subgraphs[0]
        self.has_state = any(map(_is_state, (tensor for graph in model.subgraphs for tensor in graph.tensors or ())))
        self._names = [(tensor.name or b"").decode() or f"tensor_{n}" for n, tensor in enumerate(main.tensors)]
        input_names, output_names = _names_in_signature(model)
        fed = {self._names[n] for n in main.inputs}
        for n in set(main.outputs) - set(main.inputs):
            if (name := self._names[n]) in fed:  # two tensors, which a case must be able to tell apart
                self._names[n] = f"{name}_output"
                output_names.setdefault(name, n)
        self._saved_dims = {self._names[n]: _saved_dims(main.tensors[n]) for n in main.inputs}
        inputs = {self._names[n]: _info(main.tensors[n]) for n in main.inputs}
        outputs = {self._names[n]: _info(main.tensors[n]) for n in main.outputs}
        if len(inputs) < len(main.inputs) or len(outputs) < len(main.outputs):
            raise BadInput("two of its inputs or outputs have the same name", files.path)
        computed = dict.fromkeys(self._names[n] for operator in main.operators or () for n in operator.outputs)
        # A signature's name wins over that of a tensor inside the graph, and never over one on its own side.
        input_aliases = {alias: self._names[n] for alias, n in input_names.items() if alias not in inputs}
        output_aliases = {alias: self._names[n] for alias, n in output_names.items() if alias not in outputs}
        self._entry_points = _signature_keys(model)
        return Signature(
            inputs, outputs, intermediates=computed, input_aliases=input_aliases, output_aliases=output_aliases
        )

    @property
    def notes(self) -> list[str]:
        if len(self._entry_points) < 2:
            return []
        names = listing(self._entry_points)
        return [f"the model has the signatures {names}, and the first subgraph ran; `signature:` chooses"]

    @property
    def operators(self) -> Collection[str]:
        return {node.op_type.lower() for node in skeleton_of(self._unpacked(), self._names).proto.graph.node}

    def ready_for(self, inputs: Tensors, outputs: Sequence[str]) -> ReadyTflite:
        return ReadyTflite(self.files, self.signature, *self._rewritten(inputs, outputs), self.has_state)

    def skeleton(self, inputs: Tensors, outputs: Sequence[str]) -> Graph:
        if self.has_state or len(set(self._names)) < len(self._names):
            raise Unsupported("a TFLite model with variables, or with two tensors of one name, cannot be cut")
        self._whole = schema.ModelT.InitFromPackedBuf(self._rewritten(inputs, outputs)[0], 0)
        return skeleton_of(self._whole, self._names)

    def of_part(self, part: Part) -> ReadyTflite:
        data = self._packed(model_of(part, self._whole, self._names))
        return ReadyTflite(self.files, part.signature, data, part.graph.output_names, has_state=False)

    def save_part(self, part: Part, folder: Path) -> str:
        (folder / "model.tflite").write_bytes(self.of_part(part).data)
        return "model.tflite"

    def fault_in(self, inputs: Tensors, unknown: Collection[str], run: RunPart) -> InputFault | None:
        if resized := self._resized_inputs(inputs):
            try:
                self._resized_dims({name: array.shape for name, array in inputs.items()})
            except RuntimeError as error:
                self._resized_dims(self._saved_dims)  # raises if the fault is the model's own
                return None if unknown else DimsFault(resized, "the model", " ".join(str(error).split()))
        model = self._unpacked()
        for table, indices, axis, node in lookups(model, self._names):
            # The dims of a tensor that is computed are those for the saved inputs.
            if indices in inputs and indices not in unknown and not (resized and table in self.signature.intermediates):
                saved = _saved_dims(model.subgraphs[0].tensors[self._names.index(table)])
                allowed = range((inputs[table].shape if table in inputs else saved)[axis])
                if (index := index_outside(inputs[indices], allowed)) is not None:
                    return IndexFault([indices], node, index, allowed)
        return None

    def precision_of(self, tensor: str) -> Precision:
        """Returns the precision of the whole model."""
        tensors = dict(zip(self._names, self._unpacked().subgraphs[0].tensors, strict=True))
        inner = {name: each for name, each in tensors.items() if name not in self.signature.inputs}
        computed = [_DTYPES.get(each.type) for name, each in inner.items() if name in self.signature.intermediates]
        is_quantized = any(each.quantization and each.quantization.scale is not None for each in inner.values())
        return Precision.of(computed, [_DTYPES.get(each.type) for each in inner.values()], is_quantized)

    def _resized_inputs(self, inputs: Tensors) -> list[str]:
        return [name for name, dims in self._saved_dims.items() if inputs[name].shape != dims]

    def _rewritten(self, inputs: Tensors, outputs: Sequence[str]) -> tuple[bytes, list[str]]:
        names = list(dict.fromkeys([*outputs, *self.signature.outputs]))
        is_resized = bool(self._resized_inputs(inputs))
        if not is_resized and names == list(self.signature.outputs):
            return self._data, names
        model = self._unpacked()
        main = model.subgraphs[0]
        own = dict(zip(self.signature.outputs, main.outputs, strict=True))
        main.outputs = [own[name] if name in own else self._names.index(name) for name in names]
        if is_resized:
            # A model records the dims of every tensor, and TVM trusts them.
            for index, dims in self._resized_dims({name: array.shape for name, array in inputs.items()}).items():
                main.tensors[index].shape = dims
        return self._packed(model), names

    def _packed(self, model: Any) -> bytes:
        for buffer in model.buffers:
            if buffer.offset > 1:  # its data follows the flatbuffer, and would be lost
                buffer.data = np.frombuffer(self._data, np.uint8, buffer.size, buffer.offset)
                buffer.offset = buffer.size = 0
        builder = flatbuffers.Builder(len(self._data))
        builder.Finish(model.Pack(builder), _IDENTIFIER)
        return bytes(builder.Output())

    def _unpacked(self) -> Any:
        return schema.ModelT.InitFromPackedBuf(self._data, 0)

    def _resized_dims(self, inputs: Mapping[str, tuple[int, ...]]) -> dict[int, list[int]]:
        """Returns each tensor's dims by its index, from LiteRT's shape inference. It runs nothing."""
        resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreter = Interpreter(model_content=self._data, experimental_op_resolver_type=resolver)
        for name, details in zip(self.signature.inputs, interpreter.get_input_details(), strict=True):
            interpreter.resize_tensor_input(details["index"], inputs[name])
        interpreter.allocate_tensors()
        tensors = interpreter.get_tensor_details()
        return {each["index"]: each["shape"].tolist() for each in tensors if each["index"] < len(self._names)}


def _saved_dims(tensor: Any) -> tuple[int, ...]:
    return () if tensor.shape is None else tuple(map(int, tensor.shape))


def _info(tensor: Any) -> TensorInfo:
    dtype, saved = _DTYPES.get(tensor.type), _saved_dims(tensor)
    if tensor.shapeSignature is None or -1 not in tensor.shapeSignature:
        return TensorInfo(dtype, saved)
    return TensorInfo(dtype, tuple("?" if dim < 0 else int(dim) for dim in tensor.shapeSignature), example_dims=saved)


def _is_state(tensor: Any) -> bool:
    return bool(tensor.isVariable) or tensor.type == schema.TensorType.RESOURCE


def _signature_keys(model: Any) -> list[str]:
    """Returns the names of the model's signatures."""
    return [(signature.signatureKey or b"").decode() for signature in model.signatureDefs or ()]


def _choose_signature(model: Any, name: str, path: Path) -> None:
    """Makes a signature's subgraph the first, which is the one that engines run."""
    names = _signature_keys(model)
    if name not in names:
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


def _names_in_signature(model: Any) -> tuple[dict[str, int], dict[str, int]]:
    """Maps the signature's names for the first subgraph's inputs, and for its outputs, to tensor indices."""
    for signature in model.signatureDefs or ():
        if signature.subgraphIndex == 0:
            return _indices(signature.inputs), _indices(signature.outputs)
    return {}, {}


def _indices(tensors: Any) -> dict[str, int]:
    return {each.name.decode(): each.tensorIndex for each in tensors or ()}
