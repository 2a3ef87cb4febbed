"""Feeds a session and reads its outputs, also in the dtypes that onnxruntime's numpy interface does not know."""

import ctypes
from collections.abc import Callable
from functools import partial

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from harness.engines.onnxruntime import OnnxRuntimeSettings
from harness.engines.onnxruntime.sessions import new_session
from harness.errors import Unsupported
from harness.models.graphs.graph import Graph
from harness.tensors.containers import to_python
from harness.tensors.packing import packed, packed_size, unpacked
from harness.tensors.signature import Array, Tensors
from harness.tensors.tables import from_engine

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_NUMPY_TYPES = {f"tensor({name})" for name in ("float", "double", "float16", "bool", "string", *_INTEGERS)}


def runner_for(session: onnxruntime.InferenceSession, names: list[str]) -> Callable[[Tensors], list[Array]]:
    """Returns the function that runs the session for these outputs."""
    types = {value.type for value in session.get_inputs() + session.get_outputs()[: len(names)]}
    needs_values = any(kind.startswith("tensor") for kind in types - _NUMPY_TYPES)
    return partial(_run_values if needs_values else _run_arrays, session, names)


def _run_arrays(session: onnxruntime.InferenceSession, names: list[str], inputs: Tensors) -> list[Array]:
    return list(map(from_engine, session.run(names, {name: to_python(array) for name, array in inputs.items()})))


def _run_values(session: onnxruntime.InferenceSession, names: list[str], inputs: Tensors) -> list[Array]:
    """Runs on OrtValues, for the dtypes that onnxruntime's numpy interface does not know, such as bfloat16."""
    results = session.run_with_ort_values(names, {name: _to_value(array) for name, array in inputs.items()})
    return [_to_array(name, value) for name, value in zip(names, results, strict=True)]


def _to_value(array: Array) -> onnxruntime.OrtValue:
    # Python can make no OrtValue of strings, and before 1.20 none of a dtype that numpy lacks.
    if array.dtype == object or not hasattr(onnxruntime.OrtValue, "ortvalue_from_numpy_with_onnx_type"):
        return _as_output_of_a_model(array)
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(array.shape, helper.np_dtype_to_tensor_dtype(array.dtype))
    if array.size:
        data = packed(array)
        ctypes.memmove(value.data_ptr(), data.ctypes.data, data.size)
    return value


def _as_output_of_a_model(array: Array) -> onnxruntime.OrtValue:
    node = helper.make_node("Constant", [], ["value"], value=numpy_helper.from_array(array))
    graph = helper.make_graph([node], "constant", [], [helper.make_empty_tensor_value_info("value")])
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 17)])
    session = new_session(Graph(model), OnnxRuntimeSettings().as_written())
    return session.run_with_ort_values(["value"], {})[0]


def _to_array(name: str, value: onnxruntime.OrtValue) -> Array:
    if not value.is_tensor():
        raise Unsupported(f"{name} is a {value.data_type()}; that cannot be compared beside a dtype that numpy lacks")
    if value.data_type() in _NUMPY_TYPES:
        return value.numpy().copy()
    shape, dtype = tuple(value.shape()), helper.tensor_dtype_to_np_dtype(value.element_type())
    size = packed_size(shape, dtype)
    return unpacked(np.frombuffer(ctypes.string_at(value.data_ptr(), size) if size else b"", np.uint8), shape, dtype)
