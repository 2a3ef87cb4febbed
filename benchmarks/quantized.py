"""Exports ResNet-18 to ONNX, and quantizes it to int8. It needs torch and transformers.

usage: python -m benchmarks.quantized DIR
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnxruntime.quantization import CalibrationDataReader, quantize_static

from benchmarks.exports import ResNet18


class _Noise(CalibrationDataReader):
    """Calibrates on inputs like those of the benchmark `samples`."""

    def __init__(self) -> None:
        self._images = iter(np.random.default_rng(1).normal(size=(16, 1, 3, 224, 224)).astype(np.float32))

    def get_next(self) -> Any:
        return next(({"image": image} for image in self._images), None)


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    example, original = (torch.zeros(1, 3, 224, 224),), folder / "float.onnx"
    names: dict[str, Any] = {"input_names": ["image"], "output_names": ["logits"]}
    torch.onnx.export(ResNet18().eval(), example, original, opset_version=17, dynamo=False, **names)
    quantize_static(original, folder / "int8.onnx", _Noise(), per_channel=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
