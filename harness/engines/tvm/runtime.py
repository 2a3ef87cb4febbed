"""Loads compiled models, and moves tensors to and from their device."""

import ctypes
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tvm
import tvm_ffi
from tvm import relax

from harness.engines.tvm.compiler import KERNELS, PROGRAM, Compiled
from harness.errors import Unsupported
from harness.tensors.containers import sequence_of
from harness.tensors.packing import packed, packed_size, unpacked
from harness.tensors.signature import Array

_load_program = tvm.get_global_func("relax.ExecutableLoadFromFile")
_configure_threads = tvm.get_global_func("runtime.config_threadpool")
_copy_in = tvm.get_global_func("runtime.TVMTensorCopyFromBytes")
_copy_out = tvm.get_global_func("runtime.TVMTensorCopyToBytes")
_BIG_CORES_FIRST = 1


class LocalModel:
    """A compiled model in a virtual machine of this process."""

    def __init__(self, program: tvm.runtime.Module, kernels: Sequence[tvm.runtime.Module], device: tvm.runtime.Device):
        for library in kernels:
            program.import_module(library)
        self._device = device
        # The pooled allocator never gives memory back, and would hand one case's results to the next.
        self._machine = relax.VirtualMachine(program, device, memory_cfg="naive")

    @classmethod
    def from_folder(cls, folder: Path, device: tvm.runtime.Device) -> "LocalModel":
        kernels = [tvm_ffi.load_module(str(folder / KERNELS), False)] if (folder / KERNELS).exists() else []
        return cls(_load_program(str(folder / PROGRAM)), kernels, device)

    @classmethod
    def from_memory(cls, compiled: Compiled, device: tvm.runtime.Device) -> "LocalModel":
        compiled.program.clear_imports()
        return cls(compiled.program, [tvm.runtime.Executable(library).jit() for library in compiled.kernels], device)

    def run(self, arguments: Sequence[Array], threads: int) -> Any:
        return self.bound(arguments, threads)()

    def bound(self, arguments: Sequence[Array], threads: int) -> Callable[[], Any]:
        _configure_threads(_BIG_CORES_FIRST, threads)
        main, tensors = self._machine["main"], [to_device(array, self._device) for array in arguments]

        def infer() -> Any:
            result = main(*tensors)
            self._device.sync()
            return result

        return infer


def to_device(array: Array, device: tvm.runtime.Device) -> tvm.runtime.Tensor:
    """TVM's own conversion cannot pack 4-bit integers."""
    tensor = tvm.runtime.empty(array.shape, array.dtype.name, device)
    if array.size:
        data = packed(array)
        _copy_in(tensor, ctypes.c_void_p(data.ctypes.data), data.size)
    return tensor


def to_array(name: str, value: Any) -> Array:
    """An output can come back as a tensor, a shape or a plain number."""
    if isinstance(value, tvm_ffi.Shape):
        return np.array(value, np.int64)
    if isinstance(value, bool | int | float):
        return np.array(value)
    if isinstance(value, tvm_ffi.Array | tuple | list):
        return sequence_of([to_array(name, item) for item in value])
    if not isinstance(value, tvm_ffi.Tensor):
        raise Unsupported(f"{name} is not a tensor: TVM gave {type(value).__name__}")
    shape, dtype = tuple(value.shape), np.dtype(str(value.dtype))
    data = np.empty(packed_size(shape, dtype), np.uint8)
    if data.size:
        _copy_out(value, ctypes.c_void_p(data.ctypes.data), data.size)
    return unpacked(data, shape, dtype)
