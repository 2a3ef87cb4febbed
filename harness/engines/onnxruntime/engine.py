"""Makes and runs onnxruntime's sessions."""

import contextlib
import ctypes
import functools
from collections.abc import Sequence
from functools import partial

import numpy as np
import onnxruntime
from onnx import IR_VERSION, helper, numpy_helper

from harness.engines.onnxruntime import CPU, OnnxRuntimeSettings
from harness.engines.onnxruntime.checks import captured_log, placement_notes, refuse_idle_settings, transformers_in
from harness.engines.protocol import Context, Program, graph_for
from harness.engines.targets import Target
from harness.errors import Unavailable, Unsupported, listing
from harness.models.graphs.graph import Graph
from harness.models.model import Model
from harness.results import Stage
from harness.tensors.containers import from_python, to_python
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
        refuse_idle_settings(target.name, settings)
        self._lists_passes = target.lists_passes
        self.version = f"onnxruntime {onnxruntime.__version__}"

    def prepare(self, model: Model, inputs: Tensors, outputs: Sequence[str], context: Context) -> Program:
        context.enter(Stage.IMPORT)
        graph = graph_for(model, inputs, outputs)
        options = self._session_options(context.cores())
        data, weights = _serialised(graph, options)
        context.enter(Stage.COMPILE)
        provider = self._settings.provider
        # Only the verbose log says where the nodes went, and which transformers changed them.
        is_verbose = provider != CPU or self._lists_passes
        options.log_severity_level = 0 if is_verbose else 3
        with contextlib.ExitStack() as stack:
            log = stack.enter_context(captured_log()) if is_verbose else []
            session = self._session(data, options)
        if provider not in session.get_providers():
            raise Unavailable(f"onnxruntime could not start its {provider}")
        notes = [] if provider == CPU else placement_notes(log, self._settings)
        names = graph.output_names[: len(outputs)]
        types = {value.type for value in session.get_inputs() + session.get_outputs()[: len(names)]}
        needs_values = any(kind.startswith("tensor") for kind in types - _NUMPY_TYPES)
        run = partial(_run_values if needs_values else _run_arrays, session, names, weights)
        return Program(run, notes=notes, passes=transformers_in(log))

    def _session_options(self, threads: int) -> onnxruntime.SessionOptions:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        if self._settings.opt_level is not None:
            level = _OPT_LEVELS[self._settings.opt_level]
            options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
        for key, value in self._settings.session_entries.items():
            options.add_session_config_entry(key, value)
        return options

    def _session(self, data: bytes, options: onnxruntime.SessionOptions) -> onnxruntime.InferenceSession:
        settings = self._settings
        return onnxruntime.InferenceSession(
            data,
            options,
            [settings.provider],
            [settings.provider_options],
            enable_fallback=False,
            disabled_optimizers=set(settings.disabled_optimizers),
        )


def _serialised(graph: Graph, options: onnxruntime.SessionOptions) -> tuple[bytes, object]:
    """The model, and the weights that must live as long as its session."""
    graph = graph.copy()
    # A later IR version only adds dtypes, which a release that lacks them refuses by themselves.
    graph.proto.ir_version = min(graph.proto.ir_version, _latest_ir_version())
    if not hasattr(options, "add_external_initializers_from_files_in_memory"):  # before 1.24
        return graph.whole().SerializeToString(), None
    # Weights go in beside the graph, which keeps it under protobuf's limit of 2 GB.
    weights = {key: np.frombuffer(graph.weights[key](), np.uint8) for _, key in graph.stubs()}
    if weights:
        sizes = [data.size for data in weights.values()]
        options.add_external_initializers_from_files_in_memory(list(weights), list(weights.values()), sizes)
    return graph.proto.SerializeToString(), weights


@functools.cache
def _latest_ir_version() -> int:
    for version in range(IR_VERSION, 8, -1):
        with contextlib.suppress(Exception):
            _constant_session(np.zeros(1, np.float32), version)
            return version
    return 8


def _constant_session(array: Array, ir_version: int) -> onnxruntime.InferenceSession:
    node = helper.make_node("Constant", [], ["value"], value=numpy_helper.from_array(array))
    graph = helper.make_graph([node], "constant", [], [helper.make_empty_tensor_value_info("value")])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=ir_version)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, [CPU], enable_fallback=False)


def _run_arrays(
    session: onnxruntime.InferenceSession, names: list[str], _alive: object, inputs: Tensors
) -> list[Array]:
    return list(map(from_python, session.run(names, {name: to_python(array) for name, array in inputs.items()})))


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
    return _constant_session(array, 8).run_with_ort_values(["value"], {})[0]


def _to_array(name: str, value: onnxruntime.OrtValue) -> Array:
    if not value.is_tensor():
        raise Unsupported(f"{name} is a {value.data_type()}; that cannot be compared beside a dtype that numpy lacks")
    if value.data_type() in _NUMPY_TYPES:
        return value.numpy().copy()
    shape, dtype = tuple(value.shape()), helper.tensor_dtype_to_np_dtype(value.element_type())
    size = packed_size(shape, dtype)
    return unpacked(np.frombuffer(ctypes.string_at(value.data_ptr(), size) if size else b"", np.uint8), shape, dtype)
