"""ONNX's reference evaluator: slow, but it knows every standard operator."""

from collections.abc import Sequence

from harness.engines.protocol import Context, Program, graph_for
from harness.engines.targets import EngineKind, Target
from harness.models.model import Model
from harness.tensors.signature import Array, Tensors


class OnnxReferenceEngine:
    """Runs each node in numpy."""

    def __init__(self, target: Target) -> None:
        import onnx

        self.version = f"onnx {onnx.__version__}"

    def prepare(self, model: Model, inputs: Tensors, outputs: Sequence[str], context: Context) -> Program:
        from onnx.reference import ReferenceEvaluator

        from harness.tensors.containers import from_python, to_python

        graph = graph_for(model, inputs, outputs)
        evaluator = ReferenceEvaluator(graph.whole())

        def run(inputs: Tensors) -> list[Array]:
            feeds = {name: to_python(array) for name, array in inputs.items()}
            return [from_python(value) for value in evaluator.run(graph.output_names[: len(outputs)], feeds)]

        return Program(run)


_REPRODUCER = """from onnx.reference import ReferenceEvaluator


def run():
    return ReferenceEvaluator(MODEL).run(list(OUTPUTS), inputs)
"""

ENGINE = EngineKind(
    "onnx-reference",
    OnnxReferenceEngine,
    package="onnx",
    module="onnx",
    variables={"OPENBLAS_THREAD_TIMEOUT": "4"},  # the least that numpy's idle threads can spin
    thread_variables=("OPENBLAS_NUM_THREADS",),
    reproducer=_REPRODUCER,
)
