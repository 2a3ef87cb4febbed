"""MNN models, which only MNN itself can read."""

import MNN
import numpy as np

from harness.errors import BadInput
from harness.models.model import Model, ModelFiles
from harness.support.files import opened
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
        with opened(files.path):
            path = str(files.path)
        try:
            # The interpreter verifies the file. The other loaders trust it.
            MNN.Interpreter(path)
            module = MNN.nn.load_module_from_file(path, [], [])
        except Exception:
            raise BadInput("MNN cannot load it as a model", files.path) from None
        info = module.get_info()
        inputs = dict(zip(info["inputNames"], info["inputs"], strict=True))
        self.layouts = {name: variable.data_format for name, variable in inputs.items()}
        # MNN's default input and output are the first by name.
        signature = Signature(
            inputs={name: _info(inputs[name]) for name in sorted(inputs)},
            outputs={name: TensorInfo() for name in sorted(info["outputNames"])},
            intermediates=[name for name in MNN.expr.load_as_dict(path) if name not in inputs],
            binding_dtypes=False,
        )
        super().__init__(files, signature)


def _info(variable: MNN.expr.Var) -> TensorInfo:
    dtype = next((dtype for dtype, theirs in DTYPES.items() if theirs == variable.dtype), None)
    # A scalar and a tensor of unknown rank look the same.
    return TensorInfo(dtype, tuple(dim if dim >= 0 else "?" for dim in variable.shape) or None)
