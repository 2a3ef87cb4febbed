"""Caffe models, lowered to ONNX."""

from pathlib import Path

from harness.errors import BadInput, listing
from harness.models.model import Format, Model, ModelFiles


def _read(files: ModelFiles) -> Model:
    from harness.models.caffe.model import CaffeModel

    return CaffeModel(files)


def _caffemodel(prototxt: Path) -> Path | None:
    found = sorted(path for path in prototxt.parent.glob("*.caffemodel") if not path.name.startswith("."))
    if prototxt.with_suffix(".caffemodel") in found:
        return prototxt.with_suffix(".caffemodel")
    if len(found) > 1:
        names = listing(path.name for path in found)
        raise BadInput(f"several files of weights ({names}); name one with `weights:` in config.yaml", prototxt)
    return found[0] if found else None


FORMAT = Format("caffe", ("*.prototxt",), _read, weights_patterns=("*.caffemodel",), find_weights=_caffemodel)
