"""Loop schedules for CPUs, by rule.

No rule changes the order in which a sum is taken or which operations are done, so NaN and infinities come
out as they do from the stock kernel.
"""

import math
from dataclasses import dataclass
from typing import Any

import tvm
from tvm import tirx
from tvm.s_tir import Schedule, ScheduleError
from tvm.s_tir.schedule import LoopRV, SBlockRV
from tvm.target import codegen

from harness.engines.tvm.releases import Add, BlockRealize, Call, FloorDiv, Load, Mul, calls_and_shifts

Index = Any  # an expression

# Starting threads costs more than this many operations do.
PARALLEL_FROM_WORK = 200_000
_FMA_LATENCY, _FMAS_PER_CYCLE, _LOADS_PER_CYCLE = 4, 2, 2
_WIDEST_ROW = 16
_DTYPES = ("float32", "float64", "int8", "uint8", "int16", "int32", "int64")
_VECTOR_CALLS = ("if_then_else", "sqrt", "fabs")


@dataclass(frozen=True, eq=False)
class Axis:
    """One axis of a block, with its loop."""

    variable: tirx.Var
    loop: LoopRV
    extent: int

    def indexes(self, index: Index) -> bool:
        """Whether the index expression uses this axis."""
        return any(self.variable.same_as(used) for used in tirx.analysis.undefined_vars(index))

    def is_in(self, indices: list[Index]) -> bool:
        """Whether any of the index expressions uses this axis."""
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
        """Describes the block, or returns None if it does not have that form."""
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
        """Whether it may be vectorised. TVM has no vector sinh, and a shift past the dtype's bits would differ."""
        found = calls_and_shifts(self.node.body)
        return all(isinstance(e, Call) and getattr(e.op, "name", "").endswith(_VECTOR_CALLS) for e in found)

    def read_indices(self, position: int) -> list[Index]:
        """Returns the index expressions of one of the buffers that it reads."""
        return [bounds.min for bounds in self.node.reads[position].region]


@dataclass(frozen=True)
class Registers:
    """The CPU's vector registers."""

    count: int
    bits: int

    @classmethod
    def of(cls, target: tvm.target.Target) -> "Registers":
        """Looks the registers up in the target's CPU features."""
        disabled = {str(feature)[1:] for feature in target.attrs.get("mattr", ()) if feature[0] == "-"}
        features = set(codegen.llvm_get_cpu_features(target)) - disabled
        if "avx512f" in features:
            return cls(32, 512)
        if "avx" in features:
            return cls(16, 256)
        return cls(32 if "neon" in features else 16, 128)


def scheduled(kernel: tirx.PrimFunc, registers: Registers) -> tirx.PrimFunc:
    """Returns the kernel with its loops scheduled, or as it is if no rule fits."""
    if kernel.attrs.get("hand_written") or not isinstance(kernel.body, BlockRealize):
        return kernel
    try:
        schedule = Schedule(kernel, error_render_level="none", enable_check=False)
        handles = schedule.get_child_blocks(schedule.get_sblock("root"))
        blocks = [block for handle in handles if (block := Block.of(schedule, handle))]
        if len(blocks) < len(handles) or any(block.dtype not in _DTYPES for block in blocks):
            return kernel
        for block in _inline_producers(schedule, blocks):
            if not block.reduced:
                _elementwise(schedule, block)
            elif not _contraction(schedule, block, registers):
                _window(schedule, block)
    except ScheduleError:
        return kernel
    return schedule.mod["main"]


def _inline_producers(schedule: Schedule, blocks: list[Block]) -> list[Block]:
    """Inlines plain copies, and each step of an elementwise chain. Returns the blocks that remain."""
    kept = []
    elementwise = not any(block.reduced for block in blocks)
    outputs = [schedule.get(handle) for handle in schedule.get_output_blocks(schedule.get_sblock("root"))]
    for block in blocks:
        is_inner = not block.reduced and not any(block.node.same_as(output) for output in outputs)
        is_step = elementwise and block.size == blocks[-1].size and len(schedule.get_consumers(block.handle)) == 1
        if is_inner and (is_step or isinstance(block.node.body.value, Load)):
            schedule.compute_inline(block.handle)
        else:
            kept.append(block.handle)
    return list(filter(None, (Block.of(schedule, handle) for handle in kept)))


def _elementwise(schedule: Schedule, block: Block) -> None:
    """Elementwise operators, padding and copies."""
    if not block.spatial:
        return
    *outer, last = block.spatial
    width = max(_divisors(last.extent, _WIDEST_ROW))
    if width > 1 and block.has_vector_form:
        schedule.vectorize(schedule.split(last.loop, [None, width])[1])
    _parallelise(schedule, block, [axis.loop for axis in outer[:2]])


def _contraction(schedule: Schedule, block: Block, registers: Registers) -> bool:
    """Convolutions and matmuls: a tile of the output stays in registers for the whole sum.

    The tile's vectors run along the axis of the weights, which are first packed to make that contiguous.
    """
    value = block.node.body.value
    if len(block.node.reads) != 2 or not isinstance(value, Add) or not isinstance(value.b, Mul):
        return False
    if not block.has_vector_form:
        return False
    data, weights = block.read_indices(0), block.read_indices(1)
    columns = [a for a in block.spatial if a.is_in(weights) and _shared_run(a, data) > 1]
    rows = [a for a in block.spatial if a.extent > 1 and not a.is_in(weights)]
    if not columns:
        return False
    column = columns[-1]
    row = rows[-1] if rows else None
    lanes = registers.bits // tvm.DataType(block.dtype).bits
    width, height = _best_tile(_shared_run(column, data), row.extent if row else 1, lanes, registers.count)

    tile = schedule.cache_write(block.handle, 0, "local")
    _move_last(schedule, block, ("write", 0), [column.indexes(index) for index in block.node.body.indices])
    panel = None
    if row:
        panel = schedule.cache_read(block.handle, 1, "global")
        _move_last(schedule, block, ("read", 1), [column.indexes(index) for index in weights])

    column_outer, column_inner = schedule.split(column.loop, [None, width])
    row_loops = list(schedule.split(row.loop, [None, height])) if row else []
    row_outer, row_inner = row_loops[:1], row_loops[1:]
    per_panel = [a.loop for a in block.spatial if a is not column and a.is_in(weights)] + [column_outer]
    within = [a.loop for a in block.spatial if a is not row and not a.is_in(weights)] + row_outer
    schedule.reorder(*per_panel, *within, *(axis.loop for axis in block.reduced), *row_inner, column_inner)
    schedule.reverse_compute_at(tile, (per_panel + within)[-1], preserve_unit_loops=True)
    if panel:
        schedule.compute_at(panel, column_outer, preserve_unit_loops=True)
        if column.indexes(weights[-1]):
            schedule.vectorize(schedule.get_loops(panel)[-1])
    for loop in row_inner:
        schedule.unroll(loop)
    schedule.vectorize(column_inner)
    _parallelise(schedule, block, per_panel)
    schedule.decompose_reduction(block.handle, block.reduced[0].loop)
    return True


def _window(schedule: Schedule, block: Block) -> None:
    """Pooling and depthwise convolutions: a row of the output is summed as one vector."""
    if not block.spatial:
        return
    *outer, last = block.spatial
    width = max(_divisors(last.extent, _WIDEST_ROW))
    if width > 1 and block.has_vector_form and block.node.reads and last.is_in(block.read_indices(0)[-1:]):
        row, vector = schedule.split(last.loop, [None, width])
        schedule.reorder(row, *(axis.loop for axis in block.reduced), vector)
        schedule.vectorize(vector)
    _parallelise(schedule, block, [axis.loop for axis in outer[:2]])
    schedule.decompose_reduction(block.handle, block.reduced[0].loop)


def _shared_run(axis: Axis, indices: list[Index]) -> int:
    """How many neighbours along the axis read the same element: all, those of one group, or one."""
    uses = [index for index in indices if axis.indexes(index)]
    if not uses:
        return axis.extent
    group = uses[0]
    while isinstance(group, Add | Mul):
        group = group.a
    return math.gcd(group.b.value, axis.extent) if isinstance(group, FloorDiv) and len(uses) == 1 else 1


def _best_tile(columns: int, rows: int, lanes: int, registers: int) -> tuple[int, int]:
    """The tile with the most products a cycle, of those that divide the output and fit in the registers."""

    def merit(tile: tuple[int, int]) -> tuple[float, float]:
        width, height = tile
        vectors = math.ceil(width / lanes)
        # Beside the sums: the vectors of weights, and one element of the data.
        if vectors * height + vectors + 1 > registers:
            return 0, 0
        cycles = max(vectors * height / _FMAS_PER_CYCLE, (vectors + height) / _LOADS_PER_CYCLE, _FMA_LATENCY)
        return width * height / cycles, width * height / (vectors + height)

    # LLVM keeps a tile of any other width in memory.
    widths = [width for width in _divisors(columns, 4 * lanes) if width.bit_count() == 1]
    return max(((width, height) for width in widths for height in _divisors(rows, registers)), key=merit)


def _divisors(number: int, most: int) -> list[int]:
    return [divisor for divisor in range(1, most + 1) if number % divisor == 0]


def _move_last(schedule: Schedule, block: Block, buffer: tuple[str, int], moved: list[bool]) -> None:
    order = sorted(range(len(moved)), key=moved.__getitem__)
    if order != sorted(order):
        schedule.transform_layout(block.handle, buffer, lambda *indices: [indices[position] for position in order])


def _parallelise(schedule: Schedule, block: Block, loops: list[LoopRV]) -> None:
    if loops and block.work >= PARALLEL_FROM_WORK:
        schedule.parallel(schedule.fuse(*loops) if len(loops) > 1 else loops[0])
