"""The numpy `reference` function of a kernel case."""

from collections.abc import Sequence

from harness.engines.protocol import Context, Program
from harness.engines.targets import EngineKind, Target
from harness.errors import Unsupported
from harness.models.kernel import KernelModel
from harness.models.model import Model
from harness.tensors.signature import Array, Tensors


class NumpyEngine:
    """Calls the function on the inputs, in the order of the config."""

    def __init__(self, target: Target) -> None:
        import numpy as np

        self.version = f"numpy {np.__version__}"

    def prepare(self, model: Model, inputs: Tensors, outputs: Sequence[str], context: Context) -> Program:
        import numpy as np

        assert isinstance(model, KernelModel)
        reference, names = model.function("reference"), list(model.signature.outputs)

        def run(inputs: Tensors) -> list[Array]:
            result = reference(*(inputs[name] for name in model.signature.inputs))
            arrays = result if isinstance(result, tuple | list) else [result]
            if len(arrays) != len(names):
                raise Unsupported(f"`reference` gave {len(arrays)} arrays, but the config lists {len(names)} outputs")
            return [np.asarray(arrays[names.index(name)]) for name in outputs]

        return Program(run)


ENGINE = EngineKind(
    "numpy",
    NumpyEngine,
    formats=("kernel",),
    runs_in_the_worker=True,
    variables={"OPENBLAS_THREAD_TIMEOUT": "4"},
    thread_variables=("OPENBLAS_NUM_THREADS",),
)
