"""What the schedule rules need to know of a block."""

import math
from dataclasses import dataclass
from typing import Any

from tvm import tirx
from tvm.s_tir import Schedule
from tvm.s_tir.schedule import LoopRV, SBlockRV

from harness.engines.tvm.releases import Call, calls_and_shifts

Index = Any  # an expression

_VECTOR_CALLS = ("if_then_else", "sqrt", "fabs")


@dataclass(frozen=True, eq=False)
class Axis:
    """One axis of a block, with its loop."""

    variable: tirx.Var
    loop: LoopRV
    extent: int

    def indexes(self, index: Index) -> bool:
        return any(self.variable.same_as(used) for used in tirx.analysis.undefined_vars(index))

    def is_in(self, indices: list[Index]) -> bool:
        return any(map(self.indexes, indices))


@dataclass(frozen=True, eq=False)
class Block:
    """A single store, under one plain loop of static extent for each of its axes."""

    handle: SBlockRV
    node: Any
    spatial: list[Axis]
    reduced: list[Axis]

    @classmethod
    def of(cls, schedule: Schedule, handle: SBlockRV) -> "Block | None":
        node, loops = schedule.get(handle), schedule.get_loops(handle)
        extents = [getattr(axis.dom.extent, "value", 0) for axis in node.iter_vars]
        if not isinstance(node.body, tirx.BufferStore) or len(loops) != len(extents) or min(extents, default=1) < 1:
            return None
        axes: dict[int, list[Axis]] = {tirx.IterVar.DataPar: [], tirx.IterVar.CommReduce: []}
        for axis, loop, extent in zip(node.iter_vars, loops, extents, strict=True):
            if axis.iter_type not in axes:
                return None
            axes[axis.iter_type].append(Axis(axis.var, loop, extent))
        return cls(handle, node, *axes.values())

    @property
    def size(self) -> int:
        return math.prod(axis.extent for axis in self.spatial)

    @property
    def work(self) -> int:
        return self.size * math.prod(axis.extent for axis in self.reduced)

    @property
    def dtype(self) -> str:
        return str(self.node.body.buffer.dtype)

    @property
    def has_vector_form(self) -> bool:
        """TVM cannot lower some functions for vectors (sinh), and an overlong shift gives another value in one."""
        found = calls_and_shifts(self.node.body)
        return all(isinstance(e, Call) and getattr(e.op, "name", "").endswith(_VECTOR_CALLS) for e in found)

    def read_indices(self, position: int) -> list[Index]:
        return [bounds.min for bounds in self.node.reads[position].region]
