"""Turns passes off by name, and notes which ones change a module."""

import re
from collections.abc import Collection
from typing import Any

import tvm
import tvm_ffi

# Without these nothing can be built, so they are no part of the optimiser.
_LOWERING = re.compile(
    r"(\w+\.)?(Legalize|Lower|Convert|Attach|Annotate|Verify|Bind|Make|Split|Flatten|Filter|Dispatch|VM|Normalize"
    r"|ToNonDataflow|RemovePurity|CallTIRRewrite|ComputePrimValue|PlanAndUpdate|BF16|FP8|UnifyThread).*"
)


class PassWatch:
    """What was seen, over all the pass contexts of one compile."""

    def __init__(self, disabled: Collection[str], compares: bool) -> None:
        self._disabled, self._compares = disabled, compares
        self._changed: dict[str, None] = {}

    @property
    def optimisations(self) -> list[str]:
        return [name for name in self._changed if not _LOWERING.fullmatch(name) and not _is_a_sequence(name)]

    def instruments(self) -> list[Any]:
        """For one context."""
        if not self._disabled and not self._compares:
            return []
        watch = self
        before: list[int] = []  # the module's hash at the start of each pass that is under way

        @tvm.ir.instrument.pass_instrument
        class Instrument:
            def should_run(self, module: tvm.IRModule, info: Any) -> bool:
                return info.name not in watch._disabled

            def run_before_pass(self, module: tvm.IRModule, info: Any) -> None:
                before.append(tvm_ffi.structural_hash(module) if watch._compares else 0)

            def run_after_pass(self, module: tvm.IRModule, info: Any) -> None:
                if watch._compares and before.pop() != tvm_ffi.structural_hash(module):
                    watch._changed[info.name] = None

        return [Instrument()]


def _is_a_sequence(name: str) -> bool:
    return name.lower() == "sequential" or "pipeline" in name.lower()
