"""Runs an exported program's operators one after another, on the CPU."""

from collections.abc import Sequence

import torch

from harness.engines.protocol import Context, Program
from harness.engines.targets import Target
from harness.models.model import Model
from harness.models.torch.model import TorchModel
from harness.models.torch.running import to_numpy, to_torch
from harness.tensors.signature import Array, Tensors


class TorchEngine:
    """Runs a program eagerly, and compiles nothing."""

    def __init__(self, target: Target) -> None:
        self.version = f"torch {torch.__version__}"

    def prepare(self, model: Model, inputs: Tensors, outputs: Sequence[str], context: Context) -> Program:
        assert isinstance(model, TorchModel)
        model.check_dims(inputs)
        runner = model.runner(outputs)
        threads = context.cores()  # not in `run`, which is timed: from another build's process, this is a message

        def run(given: Tensors) -> list[Array]:
            torch.set_num_threads(threads)
            with torch.no_grad():
                return list(map(to_numpy, runner(*(to_torch(given[name]) for name in model.signature.inputs))))

        return Program(run)
