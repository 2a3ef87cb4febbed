"""OpenVINO on the CPU, for ONNX graphs. It is all in this module, as an engine of another package could be."""

import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

from harness.engines.protocol import Compile, Context, Program, graph_for
from harness.engines.targets import EngineKind, EngineSettings, Target
from harness.errors import BadInput, Unavailable, Unsupported, suggestion
from harness.models.model import Model
from harness.support.settings import FREE_FORM, ONE_OR_MORE, setting
from harness.tensors.signature import Array, Tensors

# The parts of its optimiser that a release lets one turn off, each with the property that does so.
_PASSES = {"LowPrecision": {"LP_TRANSFORMS_MODE": "NO"}, "Snippets": {"SNIPPETS_MODE": "DISABLE"}}
# Its element types that numpy lacks, with their names in ml_dtypes.
_OTHER_DTYPES = {
    "bf16": "bfloat16",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "f8e8m0": "float8_e8m0fnu",
    "f4e2m1": "float4_e2m1fn",
    "i4": "int4",
    "u4": "uint4",
    "u2": "uint2",
}
_SET_ELSEWHERE = {"INFERENCE_PRECISION_HINT": "`precision`", "INFERENCE_NUM_THREADS": "--threads"}


@dataclass(frozen=True)
class OpenVinoSettings(EngineSettings):
    """How precisely it computes, and the properties of its CPU plugin."""

    precision: Literal["f32", "bf16", "f16"] = "f32"  # OpenVINO's own default depends on the CPU
    options: dict[str, Any] = setting({}, FREE_FORM)
    disabled_passes: tuple[str, ...] = setting((), ONE_OR_MORE)

    def as_written(self) -> Self:
        return replace(self, disabled_passes=tuple(_PASSES))

    def without_passes(self, names: Sequence[str]) -> Self:
        return replace(self, disabled_passes=(*self.disabled_passes, *names))

    @property
    def summary(self) -> str:
        return f"device CPU, `INFERENCE_PRECISION_HINT` {self.precision}"

    def properties(self, threads: int) -> dict[str, Any]:
        """Returns the properties that a model is compiled with. Workers share the cores, so no thread is pinned."""
        own = {
            "INFERENCE_PRECISION_HINT": self.precision,
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_CPU_PINNING": False,
        }
        passes_off = {key: value for name in self.disabled_passes for key, value in _PASSES[name].items()}
        return own | passes_off | self.options


class OpenVinoEngine:
    """Reads a graph with OpenVINO's ONNX frontend, and compiles it for the CPU."""

    def __init__(self, target: Target) -> None:
        # `import openvino` imports this converter if it can, which sends a telemetry event.
        sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]
        import openvino

        self._target, self._settings = target, target.settings_as(OpenVinoSettings)
        self._core = openvino.Core()
        self._refuse_ignored_settings()
        self.version = f"openvino {openvino.__version__.partition('-')[0]}"

    def prepare(self, model: Model, inputs: Tensors, outputs: Sequence[str], context: Context) -> Compile:
        graph = graph_for(model, inputs, outputs)
        # Large weights go into files beside the graph, which keeps it under protobuf's limit of 2 GB.
        with tempfile.TemporaryDirectory() as folder:
            for _, file in graph.stubs():
                Path(folder, file).write_bytes(bytes(graph.weights[file]()))
            Path(folder, "model.onnx").write_bytes(graph.proto.SerializeToString())
            network = self._core.read_model(Path(folder, "model.onnx"))
        # Its ports keep the order of the graph's, and not always their names.
        names = graph.input_names

        def compile_model() -> Program:
            properties = self._settings.properties(context.cores()) | (
                {"PERF_COUNT": True} if self._target.profiles else {}
            )
            request = self._core.compile_model(network, "CPU", properties).create_infer_request()

            def run(given: Tensors) -> list[Array]:
                for position, name in enumerate(names):
                    _write(request.get_input_tensor(position), given[name])
                request.infer()
                return [_read(request.get_output_tensor(position)) for position in range(len(outputs))]

            notes = [f"OpenVINO's INFERENCE_PRECISION_HINT was {self._settings.precision}"]
            passes = [name for name in _PASSES if name not in self._settings.disabled_passes]
            return Program(run, notes=notes, passes=passes, profile=partial(_seconds_by_kernel, request))

        return compile_model

    def _refuse_ignored_settings(self) -> None:
        name, settings = self._target.name, self._settings
        if unknown := [each for each in settings.disabled_passes if each not in _PASSES]:
            raise BadInput(f"target {name}: OpenVINO cannot turn off {unknown[0]}; {suggestion(unknown[0], _PASSES)}")
        known = [key for key, access in self._core.get_property("CPU", "SUPPORTED_PROPERTIES").items() if "W" in access]
        for key in settings.options:
            if key in _SET_ELSEWHERE or key not in known:
                remedy = f"use {_SET_ELSEWHERE[key]}" if key in _SET_ELSEWHERE else suggestion(key, known)
                raise BadInput(f"target {name}: `options` cannot set {key}; {remedy}")
            try:
                self._core.set_property("CPU", {key: settings.options[key]})
            except (RuntimeError, TypeError):
                raise BadInput(f"target {name}: OpenVINO does not take {settings.options[key]!r} for {key}") from None
        # On a CPU that lacks the precision, OpenVINO computes in f32 without a word.
        capabilities = self._core.get_property("CPU", "OPTIMIZATION_CAPABILITIES")
        if {"f32": "FP32", "bf16": "BF16", "f16": "FP16"}[settings.precision] not in capabilities:
            raise Unavailable(f"OpenVINO cannot compute in {settings.precision} on this CPU")


def _seconds_by_kernel(request: Any) -> dict[str, float]:
    """Adds up OpenVINO's counters, which are means over the runs. A node that was fused away has none."""
    seconds: dict[str, float] = {}
    for node in request.profiling_info:
        if node.status == node.Status.EXECUTED:
            seconds[node.node_type] = seconds.get(node.node_type, 0) + node.real_time.total_seconds()
    return seconds


def _write(tensor: Any, array: Array) -> None:
    """Goes through bytes, since OpenVINO's numpy interface has no dtype such as bfloat16 or int4."""
    from harness.tensors.packing import packed

    if array.dtype.names:
        raise Unsupported("OpenVINO takes no sequence, and no empty optional, as an input")
    if array.dtype == object:
        tensor.str_data = array.astype(str)
    elif array.size:
        tensor.data.reshape(-1).view("uint8")[:] = packed(array)


def _read(tensor: Any) -> Array:
    import ml_dtypes
    import numpy as np

    from harness.tensors.packing import unpacked

    kind = tensor.element_type.get_type_name()
    if kind == "string":
        return tensor.str_data.astype(object)
    if kind not in _OTHER_DTYPES:
        return tensor.data
    dtype = np.dtype(getattr(ml_dtypes, _OTHER_DTYPES[kind]))
    return unpacked(tensor.data.reshape(-1).view(np.uint8), tuple(tensor.shape), dtype)


_REPRODUCER = """sys.modules["openvino.tools.ovc"] = None  # importing it would send a telemetry event
import openvino

compiled = openvino.Core().compile_model(MODEL, "CPU", {{ target.properties(threads) | python }})


def run():
    results = compiled(list(inputs.values()))
    return [results[position] for position in range(len(OUTPUTS))]
"""

ENGINE = EngineKind(
    "openvino",
    OpenVinoEngine,
    settings=OpenVinoSettings,
    extra="openvino",
    must_be_named=True,  # other engines have its keys too
    package="openvino",
    module="openvino",
    has_a_profiler=True,
    reproducer=_REPRODUCER,
    # The source files that an error passed through, and its headings. The log keeps them.
    noise=r"Exception from src/\S+ |Check '.*?' failed at src/\S+ |FrontEnd API failed with \w+: "
    r"|Model wasn't fully converted\. |Failed operations detailed log: |Summary: ",
    missing_operators=r"No conversion rule found for operations: ((?:[\w.]+-\d+(?:, )?)+)",
    failing_operator=r"(?:Conversion is failed for: |No conversion rule found for operations: (?:\w+\.)*)(\w+)",
)
