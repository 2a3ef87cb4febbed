"""ONNX's reference evaluator: slow, but it knows every standard operator."""

from collections.abc import Sequence

from harness.engines.protocol import Context, Program, graph_for
from harness.engines.targets import EngineKind, Target
from harness.models.model import Model
from harness.results import Stage
from harness.tensors.signature import Array, Tensors


class OnnxReferenceEngine:
    """Runs each node in numpy."""

    def __init__(self, target: Target) -> None:
        import onnx

        self.version = f"onnx {onnx.__version__}"

    def prepare(self, model: Model, inputs: Tensors, outputs: Sequence[str], context: Context) -> Program:
        import numpy as np
        from onnx.reference import ReferenceEvaluator

        context.enter(Stage.IMPORT)
        graph = graph_for(model, inputs, outputs)
        evaluator = ReferenceEvaluator(graph.whole())

        def run(inputs: Tensors) -> list[Array]:
            feeds = {name: array.copy() for name, array in inputs.items()}
            arrays = map(np.asarray, evaluator.run(graph.output_names[: len(outputs)], feeds))
            return [array.astype(object) if array.dtype.kind == "U" else array for array in arrays]

        return Program(run)


ENGINE = EngineKind("onnx-reference", OnnxReferenceEngine)
