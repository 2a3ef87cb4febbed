"""The table of model formats, and how their files are told apart."""

from pathlib import Path

from harness.errors import BadInput, Unavailable
from harness.models import caffe, caffe2, kernel, mnn, onnx, tflite, torch
from harness.models.model import Format, Model, ModelFiles

FORMATS = [
    onnx.FORMAT,
    mnn.FORMAT,
    caffe.FORMAT,
    caffe2.FORMAT,
    tflite.FORMAT,
    torch.FORMAT,
    kernel.FORMAT,
]

_BY_PATTERN = {pattern: format for format in FORMATS for pattern in format.patterns}
_WEIGHTS_PATTERNS = {pattern for format in FORMATS for pattern in format.weights_patterns}
KNOWN_FILES = ", ".join(sorted(_BY_PATTERN, key=lambda pattern: not pattern.startswith("*")))


# Models of formats that the harness cannot read.
_FOREIGN_SUFFIXES = (
    *(".pt", ".pth", ".pte", ".ptl", ".torchscript", ".ort", ".h5", ".keras", ".mlmodel", ".gguf"),
    *(".safetensors", ".engine", ".plan", ".trt", ".param", ".dlc", ".rknn", ".pdmodel", ".om", "saved_model.pb"),
)


def is_foreign_model(name: str) -> bool:
    """Says whether a file's name is that of a model in a format that the harness cannot read."""
    return name.lower().endswith(_FOREIGN_SUFFIXES)


def format_of(name: str) -> Format | None:
    """Returns the format that a model file of this name has, if any."""
    return _BY_PATTERN.get(name) or _BY_PATTERN.get(_suffix_pattern(name))


def is_weights(name: str) -> bool:
    """Says whether a file's name is that of a model's separate weights."""
    return name in _WEIGHTS_PATTERNS or _suffix_pattern(name) in _WEIGHTS_PATTERNS


def model_files(path: Path, weights: Path | None = None) -> ModelFiles:
    """Finds the format of the model at `path`, and its weights where they stand apart. Raises BadInput."""
    by_suffix = (f for f in FORMATS if f.named_suffix == path.suffix and (weights or not f.find_weights))
    format = format_of(path.name) or next(by_suffix, None)
    if format is None:
        raise BadInput(f"not a known kind of model; these are: {KNOWN_FILES}", path)
    if not path.exists():
        raise BadInput("the model file is missing", path)
    if format.find_weights:
        return ModelFiles(format, path, weights or format.find_weights(path))
    if weights:
        raise BadInput("only Caffe and Caffe2 models take a file of weights", weights)
    return ModelFiles(format, path)


def open_model(files: ModelFiles) -> Model:
    """Reads a model. Raises BadInput, or Unavailable where the format's extra is not installed."""
    try:
        return files.format.read(files)
    except ModuleNotFoundError as error:
        missing = Unavailable.missing(error, files.format.extra)
        raise Unavailable(f"{files.format} models need the extra `{files.format.extra}`: {missing}") from None


def _suffix_pattern(name: str) -> str:
    return f"*{name[name.rfind('.') :].lower()}"
