"""The constraints of an export: the dims and the numbers for which it is sound."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from torch.export.graph_signature import InputKind

from harness.errors import BadInput
from harness.tensors.dims import format_dims


class ExportConstraints:
    """Checks inputs, as arrays or tensors, against an export. `examples` has the fake tensor or number of each."""

    def __init__(self, program: Any, examples: Mapping[str, Any]) -> None:
        self._program = program
        self._tensors = {name: example for name, example in examples.items() if torch.is_tensor(example)}
        self._numbers = {name: example for name, example in examples.items() if name not in self._tensors}

    def check(self, inputs: Mapping[str, Any]) -> None:
        """Raises BadInput if the export is not sound for these inputs."""
        symbols: dict[Any, int] = {}
        for name, example in self._tensors.items():
            for declared, size in zip(example.shape, inputs[name].shape, strict=True):
                if fault := self._fault_of_dim(declared, size, symbols):
                    dims = f"{format_dims(inputs[name].shape)}, but the export has {format_dims(dims_of(example))}"
                    raise BadInput(f"input {name!r} has dims {dims}, {fault}")
        for name, example in self._numbers.items():
            number = inputs[name].item()
            if fault := self._fault_of_number(example, number, symbols):
                raise BadInput(f"input {name!r} is {number}, but {fault}")
        if self._numbers:
            self._check_guards(inputs)

    def _fault_of_dim(self, declared: Any, size: int, symbols: dict[Any, int]) -> str | None:
        symbol = declared.node.expr if isinstance(declared, torch.SymInt) else None
        if symbol is None or symbol.is_number:
            return None if size == int(declared) else f"and only a dynamic dim can change from {declared}"
        known = symbols.setdefault(symbol, size) if symbol.is_symbol else symbol.subs(symbols)
        if getattr(known, "is_number", True) and known != size:
            return f"and {symbol} is {known} in another place"
        bounds = self._program.range_constraints.get(symbol)
        # torch raises a lower bound of 0 or 1 to 2, and still allows those sizes.
        if bounds and (size > bounds.upper or (size < bounds.lower and bounds.lower > 2)):
            return f"with {symbol} from {bounds.lower} to {bounds.upper}"
        return None

    def _fault_of_number(self, declared: Any, number: int, symbols: dict[Any, int]) -> str | None:
        if not isinstance(declared, torch.SymInt):
            return None if number == declared else f"the export is fixed to {declared}"
        symbol = declared.node.expr
        if (known := symbol.subs(symbols)).is_number:
            return None if known == number else f"with these inputs the export needs {known}"
        symbols[symbol] = number
        bounds = self._program.range_constraints.get(symbol)
        if bounds and number < bounds.lower:
            return f"the export takes no less than {bounds.lower}"
        return f"the export takes no more than {bounds.upper}" if bounds and number > bounds.upper else None

    def _check_guards(self, inputs: Mapping[str, Any]) -> None:
        """Runs the export's guards. A branch on a number leaves one such as `n % 2 == 0`, which is no range."""
        given = {name: torch.empty(inputs[name].shape, device="meta") for name in self._tensors}
        given |= {name: inputs[name].item() for name in self._numbers}
        specs = [spec for spec in self._program.graph_signature.input_specs if spec.kind is InputKind.USER_INPUT]
        try:
            self._guards(*(given.get(spec.arg.name, getattr(spec.arg, "value", None)) for spec in specs))
        except AssertionError as error:
            numbers = ", ".join(f"{name} = {given[name]}" for name in self._numbers)
            raise BadInput(f"the export does not hold for {numbers}: {error}") from None

    @cached_property
    def _guards(self) -> Any:
        """An export that was saved without its example inputs has none."""
        return getattr(self._program.module(), "_guards_fn", lambda *inputs: None)


def dims_of(example: Any) -> tuple[int | str, ...]:
    """Returns the dims of a fake tensor, with the symbol of each dynamic one."""
    return tuple(int(str(dim)) if str(dim).isdecimal() else str(dim) for dim in example.shape)
