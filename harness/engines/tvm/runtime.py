"""Runs compiled models. It needs TVM's small runtime library, and not the compiler or its Python package."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tvm_ffi

from harness.errors import Unsupported
from harness.tensors.containers import sequence_of
from harness.tensors.packing import packed, packed_size, unpacked
from harness.tensors.signature import Array

_BIG_CORES_FIRST, _CPU = 1, 1
# The pooled allocator never gives memory back, and would hand one case's results to the next.
_NAIVE_ALLOCATOR = 1
_function = functools.cache(tvm_ffi.get_global_func)


@dataclass(frozen=True)
class Executable:
    """A program of the Relax VM, and the libraries with its kernels."""

    program: Any
    libraries: list[Any]

    @classmethod
    def load(cls, program: Path, libraries: Sequence[Path]) -> "Executable":
        """Reads the files. The libraries are unloaded when nothing refers to them any more."""
        loaded = _function("relax.ExecutableLoadFromFile")(str(program))
        return cls(loaded, [tvm_ffi.load_module(str(path), False) for path in libraries])


class LocalModel:
    """A compiled model in a Relax VM of this process."""

    def __init__(self, executable: Executable, weights: Sequence[Array], device: Any) -> None:
        for library in executable.libraries:
            executable.program.import_module(library)
        # Not the device itself: importing the compiler replaces its class, and TVM 0.25 then refuses older ones.
        self._device_id = device.dlpack_device_type(), device.index
        self._is_cpu = device.dlpack_device_type() == _CPU
        self._vm = executable.program["vm_load_executable"]()
        host = () if self._is_cpu else (_CPU, 0, _NAIVE_ALLOCATOR)
        self._vm["vm_initialization"](*self._device_id, _NAIVE_ALLOCATOR, *host)
        device = tvm_ffi.device(*self._device_id)
        self._weights = [tvm_ffi.from_dlpack(w) if self._is_cpu else to_device(w, device) for w in weights]

    def run(self, arguments: Sequence[Array], threads: int) -> Any:
        """Runs the model once, and returns TVM's own values."""
        return self.bind(arguments, threads)()

    def bind(self, arguments: Sequence[Array], threads: int) -> Callable[[], Any]:
        """Copies the arguments to the device, and returns a function that only runs the model on them."""
        # Without this call, TVM_NUM_THREADS holds only up to the number of the machine's fastest cores.
        if configure := _function("runtime.config_threadpool", allow_missing=True):
            configure(_BIG_CORES_FIRST, threads)
        main, device = self._vm["main"], tvm_ffi.device(*self._device_id)
        tensors = [to_device(array, device) for array in arguments] + self._weights

        def infer() -> Any:
            result = main(*tensors)
            if not self._is_cpu:
                device.sync()
            return result

        return infer


@functools.cache
def _has_tensor_functions() -> bool:
    names = ("AllocWithScope", "CopyFromBytes", "CopyToBytes")
    return all(_function(f"runtime.TVMTensor{name}", allow_missing=True) for name in names)


def to_device(array: Array, device: Any) -> Any:
    """Copies an array into a tensor. TVM's own conversion needs its Python package, and cannot pack 4-bit integers."""
    if not _has_tensor_functions():
        import tvm

        return tvm.runtime.tensor(array, device)
    allocate = _function("runtime.TVMTensorAllocWithScope")
    tensor = allocate(tvm_ffi.Shape(array.shape), tvm_ffi.dtype(array.dtype.name), device, None)
    if array.size:
        data = packed(array)
        _function("runtime.TVMTensorCopyFromBytes")(tensor, ctypes.c_void_p(data.ctypes.data), data.size)
    return tensor


def to_array(name: str, value: Any) -> Array:
    """Copies an output into an array. It can come as a tensor, a shape, a plain number or a sequence."""
    if isinstance(value, tvm_ffi.Shape):
        return np.array(value, np.int64)
    if isinstance(value, bool | int | float):
        return np.array(value)
    if isinstance(value, tvm_ffi.Array | tuple | list):
        return sequence_of([to_array(name, item) for item in value])
    if not isinstance(value, tvm_ffi.Tensor):
        raise Unsupported(f"{name} is not a tensor: TVM gave {type(value).__name__}")
    if not _has_tensor_functions():
        return value.numpy()  # `to_device` has imported the package that gives it this method
    shape, dtype = tuple(value.shape), np.dtype(str(value.dtype))
    data = np.empty(packed_size(shape, dtype), np.uint8)
    if data.size:
        _function("runtime.TVMTensorCopyToBytes")(value, ctypes.c_void_p(data.ctypes.data), data.size)
    return unpacked(data, shape, dtype)
