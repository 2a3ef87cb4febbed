"""The numpy `reference` function of a kernel case."""

from collections.abc import Sequence

import numpy as np

from harness.engines.protocol import Context, Program
from harness.errors import Unsupported
from harness.models.kernel_model import KernelModel
from harness.models.model import Model
from harness.signature import Array, Tensors
from harness.targets import Target


class NumpyEngine:
    def __init__(self, target: Target) -> None:
        self.version = f"numpy {np.__version__}"

    def prepare(self, model: Model, inputs: Tensors, outputs: Sequence[str], context: Context) -> Program:
        assert isinstance(model, KernelModel)
        reference, names = model.function("reference"), list(model.signature.outputs)

        def run(inputs: Tensors) -> list[Array]:
            result = reference(*(inputs[name].copy() for name in model.signature.inputs))
            arrays = result if isinstance(result, tuple | list) else [result]
            if len(arrays) != len(names):
                raise Unsupported(f"`reference` gave {len(arrays)} arrays, but the config lists {len(names)} outputs")
            return [np.asarray(arrays[names.index(name)]) for name in outputs]

        return Program(run)
