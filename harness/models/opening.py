"""Opens a model of any format. Each reader is imported when it is first needed."""

import pkgutil

from harness.errors import Unavailable
from harness.formats import Format, ModelFiles
from harness.models.model import Model

_READERS = {
    Format.ONNX: "harness.models.onnx_model:OnnxModel",
    Format.MNN: "harness.models.mnn_model:MnnModel",
    Format.CAFFE: "harness.models.caffe.model:CaffeModel",
    Format.CAFFE2: "harness.models.caffe2.model:Caffe2Model",
    Format.TFLITE: "harness.models.tflite_model:TfliteModel",
    Format.KERNEL: "harness.models.kernel_model:KernelModel",
}


def open_model(files: ModelFiles) -> Model:
    try:
        reader = pkgutil.resolve_name(_READERS[files.format])
    except ModuleNotFoundError as error:
        raise Unavailable.missing(error, extra=files.format) from None
    return reader(files)
