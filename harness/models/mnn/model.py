"""MNN models, which only MNN itself can read."""

from pathlib import Path
from typing import Any

import MNN
import numpy as np

from harness.errors import BadInput
from harness.models.model import Model, ModelFiles
from harness.support.files import opened, read_bytes
from harness.tensors.signature import DType, Signature, TensorInfo

DTYPES: dict[DType, object] = {
    np.dtype(np.float32): MNN.expr.float,
    np.dtype(np.int32): MNN.expr.int,
    np.dtype(np.uint8): MNN.expr.uint8,
    np.dtype(np.int8): MNN.expr.int8,
}


class MnnModel(Model):
    """The signature of an MNN model, as MNN reports it."""

    def __init__(self, files: ModelFiles) -> None:
        # Another build of MNN is sent this object, and need not have that module's library.
        from harness.models.mnn.flatbuffer import read_facts

        data, path = read_bytes(files.path), str(files.path)
        try:
            # The interpreter verifies the file. The other loaders trust it.
            MNN.Interpreter(path)
            self.facts = read_facts(data)
            weights = _check_weights(files.path, self.facts.external_bytes)
            module = load_module(files.path, [], [], "normal", threads=1)
        except BadInput:
            raise
        except Exception:
            raise BadInput("MNN cannot load it as a model", files.path) from None
        info = module.get_info()
        inputs = dict(zip(info["inputNames"], info["inputs"], strict=True))
        self.layouts = {name: _layout_name(variable) for name, variable in inputs.items()}
        self.needs_module_api = files.control_flow or self.facts.has_subgraphs
        unread, channels_last = self.facts.unread_inputs, self.needs_module_api and self.facts.is_from_tensorflow
        # MNN's default input and output are the first by name.
        signature = Signature(
            inputs={name: _info(inputs[name], channels_last) for name in sorted(inputs) if name not in unread},
            outputs={name: TensorInfo() for name in sorted(info["outputNames"]) if name not in unread},
            # An input that no operator reads may be fed, and need not be.
            weights={name: TensorInfo(dims=("?",)) for name in unread},
            intermediates=[name for name in MNN.expr.load_as_dict(path) if name not in (*inputs, *unread)],
            strict_ranks=False,
            strict_dtypes=False,
        )
        super().__init__(files, signature)
        self.data_files = weights


def load_module(path: Path, inputs: list[str], outputs: list[str], precision: str, threads: int) -> Any:
    """Loads a model in MNN's Module API.

    Without a runtime manager MNN takes four threads, whatever it is told, and a process never gets more after that.
    """
    runtime = MNN.nn.create_runtime_manager(({"numThread": threads, "precision": precision},))
    return MNN.nn.load_module_from_file(str(path), inputs, outputs, runtime_manager=runtime)


def _check_weights(model: Path, size: int) -> list[str]:
    """Checks its file of weights, if any, and returns its name. MNN would run without it, on uninitialised memory."""
    path = model.with_name(f"{model.name}.weight")
    if not size:
        return []
    if not path.exists():
        raise BadInput("the model keeps its weights in this file, which is missing", path)
    with opened(path):
        if path.stat().st_size < size:
            raise BadInput(f"is cut short: the model needs {size:,} bytes of weights", path)
    return [path.name]


def _layout_name(variable: MNN.expr.Var) -> str:
    return next(name for name in ("NCHW", "NHWC", "NC4HW4") if getattr(MNN.expr, name) == variable.data_format)


def _info(variable: MNN.expr.Var, channels_last: bool) -> TensorInfo:
    dims = list(variable.shape)
    if channels_last and variable.data_format == MNN.expr.NC4HW4 and len(dims) > 1:
        dims.append(dims.pop(1))
    dtype = next((dtype for dtype, theirs in DTYPES.items() if theirs == variable.dtype), None)
    # A scalar and a tensor of unknown rank look the same.
    return TensorInfo(dtype, tuple(dim if dim >= 0 else "?" for dim in dims) or None)
