"""MNN: its Session API, and its Module API for models with control flow."""

from collections.abc import Sequence
from functools import partial

import MNN
import numpy as np

from harness.engines.mnn import MnnSettings
from harness.engines.protocol import Compile, Context, Program
from harness.engines.targets import Target
from harness.errors import EngineError
from harness.models.mnn.model import DTYPES, MnnModel, load_module
from harness.models.model import Model
from harness.tensors.signature import Array, Tensors

_RESIZE_STATUS = 3  # Interpreter::RESIZE_STATUS, which is 0 once a session is ready to run


class MnnEngine:
    """Runs an MNN model through whichever API it needs."""

    def __init__(self, target: Target) -> None:
        self._precision = target.settings_as(MnnSettings).precision
        self.version = f"MNN {MNN.version()}"

    def prepare(self, model: Model, inputs: Tensors, outputs: Sequence[str], context: Context) -> Compile:
        assert isinstance(model, MnnModel)
        used = {name: array for name, array in inputs.items() if name in model.signature.inputs}
        notes = [f"no operator reads the input {name}" for name in inputs if name not in used]
        new_module = partial(_ModuleRunner, model, list(used), outputs, self._precision, context.cores())

        def program_of(runner: _SessionRunner | _ModuleRunner) -> Program:
            return Program(lambda given: runner.run({name: given[name] for name in used}), notes=notes)

        if model.needs_module_api:
            return partial(program_of, new_module())
        session = _SessionRunner(model, outputs, self._precision, context.cores())

        def resize() -> Program:
            session.resize(used)
            return program_of(new_module() if session.has_int8(used) else session)

        return resize


class _SessionRunner:
    """A model in MNN's Session API."""

    def __init__(self, model: MnnModel, outputs: Sequence[str], precision: str, threads: int) -> None:
        self._outputs = outputs
        self._net = MNN.Interpreter(str(model.files.path))
        saved = tuple(name for name in outputs if name not in model.signature.outputs)
        self._session = self._net.createSession({"numThread": threads, "precision": precision, "saveTensors": saved})

    def resize(self, inputs: Tensors) -> None:
        """Gives the session the dims of these inputs."""
        for name, array in inputs.items():
            self._net.resizeTensor(self._net.getSessionInput(self._session, name), array.shape)
        self._net.resizeSession(self._session)
        # MNN reports a failed resize without raising.
        if self._net.getSessionInfo(self._session, _RESIZE_STATUS):
            raise _could_not("resize the model to", inputs)

    def has_int8(self, inputs: Tensors) -> bool:
        """Whether an input or output is int8, a dtype that the Session API of MNN's Python package lacks."""
        tensors = [self._net.getSessionInput(self._session, name) for name in inputs]
        tensors += [self._net.getSessionOutput(self._session, name) for name in self._outputs]
        return not all(map(_has_known_dtype, tensors))

    def run(self, inputs: Tensors) -> list[Array]:
        """Runs the model once."""
        for name, array in inputs.items():
            tensor = self._net.getSessionInput(self._session, name)
            host = MNN.Tensor(array.shape, tensor.getDataType(), np.array(array, order="C"), tensor.getDimensionType())
            if not tensor.copyFrom(host):
                raise EngineError(f"MNN did not take input {name!r}")
        if code := self._net.runSession(self._session):
            raise EngineError(f"MNN stopped with error code {code}")
        return [self._read(name) for name in self._outputs]

    def _read(self, name: str) -> Array:
        # Until it is copied to the host, a tensor may be in the padded NC4HW4 layout.
        tensor = self._net.getSessionOutput(self._session, name)
        shape = tensor.getShape()
        host = MNN.Tensor(shape, tensor.getDataType(), tensor.getDimensionType())
        if 0 not in shape and not tensor.copyToHostTensor(host):
            raise EngineError(f"MNN gave no values for {name!r}")
        return np.array(host.getNumpyData()).reshape(shape)


def _has_known_dtype(tensor: MNN.Tensor) -> bool:
    try:
        return tensor.getDataType() is not None
    except (SystemError, RuntimeError, TypeError):
        return False


def _could_not(action: str, inputs: Tensors) -> EngineError:
    return EngineError(
        f"MNN could not {action} " + ", ".join(f"{n} {list(array.shape)}" for n, array in inputs.items())
    )


class _ModuleRunner:
    """A model in MNN's Module API, which can run branches and loops."""

    def __init__(
        self, model: MnnModel, inputs: list[str], outputs: Sequence[str], precision: str, threads: int
    ) -> None:
        self._layouts = model.layouts
        # The order of a tensor's values in a file, where MNN holds it in its padded layout.
        self._plain = MNN.expr.NHWC if model.facts.is_from_tensorflow and model.needs_module_api else MNN.expr.NCHW
        self._module = load_module(model.files.path, inputs, list(outputs), precision, threads)

    def run(self, inputs: Tensors) -> list[Array]:
        """Runs the model once."""
        results = self._module.forward([self._variable(name, array) for name, array in inputs.items()])
        if not results:
            raise _could_not("run the model on", inputs)
        plain = (MNN.expr.convert(r, self._plain) if r.data_format == MNN.expr.NC4HW4 else r for r in results)
        return [np.array(variable.read()).reshape(variable.shape) for variable in plain]

    def _variable(self, name: str, array: Array) -> MNN.expr.Var:
        layout = getattr(MNN.expr, self._layouts[name])
        plain = layout
        if layout == MNN.expr.NC4HW4:
            plain = self._plain if array.ndim > 1 else MNN.expr.NCHW
        variable = MNN.expr.const(np.array(array, order="C"), list(array.shape), plain, DTYPES[array.dtype])
        return variable if layout == plain else MNN.expr.convert(variable, layout)
