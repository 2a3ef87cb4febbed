"""ONNX's reference evaluator: slow, but it knows every standard operator."""

from collections.abc import Sequence
from typing import Any

from harness.engines.protocol import Context, Program, graph_for
from harness.engines.targets import EngineKind, Target
from harness.models.model import Model
from harness.tensors.signature import Array, Tensors


class OnnxReferenceEngine:
    """Runs each node in numpy."""

    def __init__(self, target: Target) -> None:
        import onnx

        self.version = f"onnx {onnx.__version__}"
        # The evaluator lacks ZipMap. A target fails for that, but a reference need only give its values.
        self._new_ops = [_zip_map()] if target.is_reference else []

    def prepare(self, model: Model, inputs: Tensors, outputs: Sequence[str], context: Context) -> Program:
        from onnx.reference import ReferenceEvaluator

        from harness.tensors.containers import to_python
        from harness.tensors.tables import from_engine

        graph = graph_for(model, inputs, outputs)
        evaluator = ReferenceEvaluator(graph.whole(), new_ops=self._new_ops)

        def run(inputs: Tensors) -> list[Array]:
            feeds = {name: to_python(array) for name, array in inputs.items()}
            return [from_engine(value) for value in evaluator.run(graph.output_names[: len(outputs)], feeds)]

        return Program(run)


def _zip_map() -> Any:
    """Returns ZipMap as an operator for the evaluator. It only gives each column its label."""
    from onnx.reference.op_run import OpRun

    class ZipMap(OpRun):
        op_domain = "ai.onnx.ml"

        def _run(self, scores: Array, classlabels_int64s: Any = None, classlabels_strings: Any = None) -> Any:
            labels = classlabels_strings or [int(label) for label in classlabels_int64s]
            rows = [scores] if scores.ndim == 1 else scores
            return ([dict(zip(labels, row.ravel().tolist(), strict=True)) for row in rows],)

    return ZipMap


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
    failing_operator=r"(?:Node type|for operator) '(\w+)'",
)
