"""Takes an ONNX graph through MNN's own converter, and runs what comes out."""

import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import onnx

from harness.engines.mnn.engine import MnnEngine
from harness.engines.protocol import Compile, Context, Program, graph_for
from harness.engines.targets import Target
from harness.errors import BadInput, EngineError, Failed, Unsupported
from harness.models import mnn
from harness.models.graphs.graph import Graph
from harness.models.graphs.inference import ShapeInference
from harness.models.mnn.model import MnnModel
from harness.models.model import Model, ModelFiles
from harness.results import Failure, FailureKind
from harness.support.processes import cause_of_death
from harness.tensors.signature import Array, DType, Tensors, is_integer

# MNN's `mnnconvert` command installs packages and sends telemetry. This is the converter alone, which can crash.
CONVERT = (
    "import sys, _tools; _tools.mnnconvert(['', '-f', 'ONNX', '--modelFile', sys.argv[1], '--MNNModel', sys.argv[2]])"
)
_LACKING = re.compile(r"These Op Not Support: (.*)")


class ConvertingEngine:
    """Converts the graph for each set of dims, and runs it through the Module API, as MNN's own check does."""

    def __init__(self, target: Target) -> None:
        self._runtime = MnnEngine(target)
        self.version = self._runtime.version

    def prepare(self, model: Model, inputs: Tensors, outputs: Sequence[str], context: Context) -> Compile:
        graph = graph_for(model, inputs, outputs)
        names = graph.output_names[: len(outputs)]
        folder = Path(tempfile.mkdtemp())
        context.at_end(partial(shutil.rmtree, folder, ignore_errors=True))
        converted = _convert(graph, folder)
        known = [*converted.signature.outputs, *converted.signature.intermediates, *converted.signature.inputs]
        if lost := [name for name in names if name not in known]:
            raise EngineError(f"the converted model has no tensor {lost[0]!r}")

        def cast_inputs(given: Tensors) -> Tensors:
            infos = converted.signature.inputs
            return {name: _cast_for_mnn(name, given[name], infos[name].dtype) for name in given if name in infos}

        declared = ShapeInference.of_whole(graph.proto)
        dtypes = [declared.info(name).dtype for name in names]

        def load() -> Program:
            program = self._runtime.prepare(converted, cast_inputs(inputs), names, context)()
            return replace(program, run=lambda given: list(map(_as_declared, program.run(cast_inputs(given)), dtypes)))

        return load


def _convert(graph: Graph, folder: Path) -> MnnModel:
    source, result = folder / "model.onnx", folder / "model.mnn"
    onnx.save(graph.whole(), source)
    command = [sys.executable, "-c", CONVERT, source.name, result.name]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as converter:
        log = converter.communicate()[0].decode(errors="replace")
    if converter.returncode or not result.exists():
        print(log)
        if converter.returncode < 0:
            raise Failed(cause_of_death(converter))
        if lacking := _LACKING.search(log):
            operators = tuple(sorted(set(re.findall(r"::(\w+)", lacking[1]))))
            raise Failed(
                Failure(FailureKind.UNSUPPORTED, f"MNN's converter lacks {', '.join(operators)}", operators=operators)
            )
        errors = [line for line in log.splitlines() if re.search("error|fail|support", line, re.IGNORECASE)]
        raise EngineError(f"MNN's converter failed: {' '.join(errors[1:3] or errors)[:300]}")
    try:
        converted = MnnModel(ModelFiles(mnn.FORMAT, result, control_flow=True))
    except BadInput:
        raise EngineError("MNN cannot load the model that its converter wrote") from None
    source.unlink()  # not sooner: after a failure, a disk that was full has to be seen so
    return converted


def _cast_for_mnn(name: str, array: Array, dtype: DType | None) -> Array:
    """Casts an input to its dtype in MNN, which has one float type and no integer over 32 bits."""
    if dtype is None or array.dtype.kind in "Oc" or array.dtype.names:
        raise Unsupported(f"MNN has no dtype for input {name!r}")
    cast = array.astype(dtype)
    if is_integer(dtype) and not np.array_equal(cast, array):
        raise Unsupported(f"input {name!r} has values that MNN's {dtype.name} cannot hold")
    return cast


def _as_declared(array: Array, dtype: DType | None) -> Array:
    """Casts an output to its declared dtype. An integer that would not fit stays as it is, and then fails."""
    if dtype is None or dtype.kind == "O":
        return array
    is_exact = is_integer(dtype) or dtype.kind == "b"
    with np.errstate(all="ignore"):
        declared = array.astype(dtype)
    if is_exact != is_integer(array.dtype) or (is_exact and not np.array_equal(declared, array)):
        return array
    return declared
