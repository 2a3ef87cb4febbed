"""A `model.py`. Opening one runs it, so this happens only in a worker, and only with --allow-code."""

import types
from collections.abc import Callable
from functools import cached_property
from typing import Any

from harness.errors import BadInput
from harness.models.model import Format, Model, ModelFiles
from harness.support.imports import OwnImports, executed
from harness.tensors.signature import Signature, TensorInfo


class KernelModel(Model):
    """The functions of a `model.py`, with the inputs and outputs that its config lists."""

    def __init__(self, files: ModelFiles) -> None:
        assert files.kernel
        self._attributes = files.kernel.attributes
        self._imports = OwnImports(files.path.parent)
        inputs, outputs = (dict.fromkeys(names, TensorInfo()) for names in (files.kernel.inputs, files.kernel.outputs))
        super().__init__(files, Signature(inputs, outputs, strict_dtypes=False))

    def __reduce__(self) -> tuple[Any, ...]:
        """Another Python runs the file anew, with its own TVM."""
        return KernelModel, (self.files,)

    @cached_property
    def _module(self) -> types.ModuleType:
        with self._imports.in_force():
            return executed(self.files.path, "model_harness_kernel")

    def function(self, name: str) -> Callable[..., Any]:
        """Returns one of the file's functions, with the config's attributes as its keyword arguments."""
        function = getattr(self._module, name, None)
        if not callable(function):
            raise BadInput(f"defines no function `{name}`", self.files.path)

        def call(*inputs: Any) -> Any:
            with self._imports.in_force():
                return function(*inputs, **self._attributes)

        return call


FORMAT = Format(
    "kernel",
    ("model.py",),
    KernelModel,
    runs_as="kernel",
    reference="numpy",
    is_code=True,
    named_suffix=".py",
    is_explainable=False,
)
