"""The engine of that release's architecture page, with onnxruntime as its runtime."""

import onnxruntime
from harness.engines.protocol import Program, graph_for
from harness.errors import Unavailable


class MyEngine:
    version = "mine 1.0"

    def __init__(self, target):
        self.options = target.options
        if self.options["boards"] < 1:
            raise Unavailable(f"{target.name} has no board")

    def prepare(self, model, inputs, outputs, context):
        session = onnxruntime.InferenceSession(graph_for(model, inputs, outputs).whole().SerializeToString())
        context.warn(f"{context.cores() > 0}")
        return Program(lambda inputs: session.run(None, inputs)[: len(outputs)])
