"""Makes and runs onnxruntime's sessions."""

import ctypes
from collections.abc import Sequence
from functools import partial

import numpy as np
import onnxruntime
from onnx import helper

from harness.engines.onnxruntime import OnnxRuntimeSettings
from harness.engines.protocol import Context, Program, graph_for
from harness.engines.targets import Target
from harness.errors import Unavailable, Unsupported, listing
from harness.models.model import Model
from harness.results import Stage
from harness.tensors.packing import packed, packed_size, unpacked
from harness.tensors.signature import Array, Tensors

_NUMPY_TYPES = {
    f"tensor({name})"
    for name in (
        "float",
        "double",
        "float16",
        "bool",
        "string",
        *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64)),
    )
}
_OPT_LEVELS = ("ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL")


class OnnxRuntimeEngine:
    """Makes a session for each set of dims."""

    def __init__(self, target: Target) -> None:
        onnxruntime.disable_telemetry_events()
        self._settings = settings = target.settings_as(OnnxRuntimeSettings)
        providers = onnxruntime.get_available_providers()
        if settings.provider not in providers:
            raise Unavailable(f"this build of onnxruntime has no {settings.provider}; it has: {listing(providers)}")
        self.version = f"onnxruntime {onnxruntime.__version__}"

    def prepare(self, model: Model, inputs: Tensors, outputs: Sequence[str], context: Context) -> Program:
        context.enter(Stage.IMPORT)
        graph = graph_for(model, inputs, outputs)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = context.cores()
        options.log_severity_level = 3
        if self._settings.opt_level is not None:
            level = _OPT_LEVELS[self._settings.opt_level]
            options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
        # Weights go in beside the graph, which keeps it under protobuf's limit of 2 GB.
        weights = {key: np.frombuffer(graph.weights[key](), np.uint8) for _, key in graph.stubs()}
        if weights:
            sizes = [data.size for data in weights.values()]
            options.add_external_initializers_from_files_in_memory(list(weights), list(weights.values()), sizes)

        context.enter(Stage.COMPILE)
        provider = self._settings.provider
        settings = self._settings.options | ({} if self._settings.gpu is None else {"device_id": self._settings.gpu})
        session = onnxruntime.InferenceSession(
            graph.proto.SerializeToString(), options, [provider], [settings], enable_fallback=False
        )
        if provider not in session.get_providers():
            raise Unavailable(f"onnxruntime could not start its {provider}")
        names = graph.output_names[: len(outputs)]
        types = {value.type for value in session.get_inputs() + session.get_outputs()[: len(names)]}
        run = _run_arrays if types <= _NUMPY_TYPES else _run_values
        return Program(partial(run, session, names, weights))


def _run_arrays(
    session: onnxruntime.InferenceSession, names: list[str], _alive: object, inputs: Tensors
) -> list[Array]:
    return session.run(names, inputs)


def _run_values(
    session: onnxruntime.InferenceSession, names: list[str], _alive: object, inputs: Tensors
) -> list[Array]:
    """For the dtypes that onnxruntime's numpy interface does not know, such as bfloat16."""
    values = {name: _to_value(array) for name, array in inputs.items()}
    return [
        _to_array(name, value) for name, value in zip(names, session.run_with_ort_values(names, values), strict=True)
    ]


def _to_value(array: Array) -> onnxruntime.OrtValue:
    if array.dtype == object:
        return _string_value(array)
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(array.shape, helper.np_dtype_to_tensor_dtype(array.dtype))
    if array.size:
        data = packed(array)
        ctypes.memmove(value.data_ptr(), data.ctypes.data, data.size)
    return value


def _string_value(array: Array) -> onnxruntime.OrtValue:
    """Python can get a string OrtValue only as the output of a model."""
    from onnx import numpy_helper

    node = helper.make_node("Constant", [], ["text"], value=numpy_helper.from_array(array))
    graph = helper.make_graph([node], "text", [], [helper.make_empty_tensor_value_info("text")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return onnxruntime.InferenceSession(model.SerializeToString()).run_with_ort_values(["text"], {})[0]


def _to_array(name: str, value: onnxruntime.OrtValue) -> Array:
    if not value.is_tensor():
        raise Unsupported(f"{name} is a {value.data_type()}; only tensors can be compared")
    if value.data_type() in _NUMPY_TYPES:
        return value.numpy().copy()
    shape, dtype = tuple(value.shape()), helper.tensor_dtype_to_np_dtype(value.element_type())
    size = packed_size(shape, dtype)
    return unpacked(np.frombuffer(ctypes.string_at(value.data_ptr(), size) if size else b"", np.uint8), shape, dtype)
