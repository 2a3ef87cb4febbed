"""LiteRT, the runtime of TFLite models."""

from collections.abc import Sequence
from importlib.metadata import version

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from harness.engines.litert import LiteRtSettings
from harness.engines.protocol import Compile, Context, Program
from harness.engines.targets import Target
from harness.models.model import Model
from harness.models.tflite import ReadyTflite
from harness.tensors.signature import Array, Tensors, is_text


class LiteRtEngine:
    """Runs a TFLite model in LiteRT's interpreter."""

    def __init__(self, target: Target) -> None:
        settings = target.settings_as(LiteRtSettings)
        self._resolver, self._notes = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES, []
        if settings.reference_kernels:
            self._resolver = OpResolverType.BUILTIN_REF
        elif settings.xnnpack:
            self._resolver = OpResolverType.AUTO
            self._notes = [f"{target.name} hands what it can to XNNPACK; `xnnpack: false` tests LiteRT's own kernels"]
        self.version = f"litert {version('ai-edge-litert')}"

    def prepare(self, model: Model, inputs: Tensors, outputs: Sequence[str], context: Context) -> Compile:
        model = model.ready_for(inputs, outputs)
        assert isinstance(model, ReadyTflite)
        interpreter = Interpreter(
            model_content=model.data,
            num_threads=context.cores(),
            experimental_op_resolver_type=self._resolver,
        )

        def run(inputs: Tensors) -> list[Array]:
            for name, details in zip(model.signature.inputs, interpreter.get_input_details(), strict=True):
                interpreter.set_tensor(details["index"], inputs[name])
            interpreter.invoke()
            results = interpreter.get_output_details()[: len(outputs)]
            arrays = [np.asarray(interpreter.get_tensor(details["index"])) for details in results]
            return [np.char.decode(a.astype(bytes)).astype(object) if is_text(a.dtype) else a for a in arrays]

        def allocate() -> Program:
            interpreter.allocate_tensors()
            return Program(run, notes=self._notes, has_state=model.has_state)

        return allocate
