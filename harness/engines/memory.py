"""Measures the memory that a model takes. It runs in a host that does nothing else."""

import gc
import pickle
import statistics
import time
from collections.abc import Callable
from functools import partial

from harness.engines.protocol import Program
from harness.models.graphs.weights import release_mapped_pages
from harness.models.model import GraphModel, Model
from harness.results import Memory
from harness.support import resident_memory
from harness.tensors.signature import Tensors

WARM_UP_RUNS = 3  # onnxruntime plans its memory in the first run, and allocates by that plan in the second
WINDOWS, MOST_TRIES = 5, 3
_WINDOW_SECONDS, _MOST_RUNS_PER_WINDOW = 0.03, 500
# A leak is not followed further than this in one window, so that measuring it does not exhaust the machine.
_MOST_BYTES_PER_WINDOW = 16 << 20
_NOISE_BYTES = 16 << 10  # in one window


def measure_memory(
    load: Callable[[Model], Program], unload: Callable[[], None], model: Model, inputs: Tensors
) -> Memory | None:
    """Loads a model, runs it, and returns what that adds to this process. Returns None where the system cannot say.

    The engine's own start does not count, nor what loading and compiling need only for a while.
    """
    if not resident_memory.can_be_measured():
        return None
    resident_memory.turn_huge_pages_off()
    pickled_inputs = pickle.dumps(inputs)

    def infer(program: Program) -> None:
        # Unlike a copy of an array, this makes new strings too. An engine that keeps the old ones leaks only so.
        program.run(pickle.loads(pickled_inputs))

    infer(load(model))
    unload()
    before = _settled_bytes()
    # Engines copy the weights out of a graph. Any other model may be used in place, so it is read anew, and counts.
    program = load(model if isinstance(model, GraphModel) else pickle.loads(pickle.dumps(model)))
    _settled_bytes()
    resident_memory.reset_peak()
    for _ in range(WARM_UP_RUNS):
        infer(program)
    peak = max(resident_memory.peak_bytes() - before - program.spare_bytes, 0)
    return Memory(peak, _growth(partial(infer, program)))


def _settled_bytes() -> int:
    gc.collect()
    release_mapped_pages()
    return resident_memory.resident_bytes()


def _growth(infer: Callable[[], None]) -> int:
    """Returns the bytes that each inference adds for good.

    It is the median over several windows of runs, which leaves out a single step, as when a pool grows. A cache may
    fill for a while too, so growth has to last through further tries, with longer windows.
    """
    before, started = resident_memory.resident_bytes(), time.perf_counter()
    infer()
    seconds, growth = time.perf_counter() - started, resident_memory.resident_bytes() - before
    runs = min(_WINDOW_SECONDS / seconds, _MOST_RUNS_PER_WINDOW)
    for attempt in range(MOST_TRIES):
        count = max(int(min(runs * 2**attempt, _MOST_BYTES_PER_WINDOW / max(growth, 1))), 1)
        added = statistics.median(_added_by(infer, count) for _ in range(WINDOWS))
        if added <= _NOISE_BYTES:
            return 0
        growth = round(added / count)
    return growth


def _added_by(infer: Callable[[], None], runs: int) -> int:
    before = resident_memory.resident_bytes()
    for _ in range(runs):
        infer()
    if resident_memory.resident_bytes() - before > _NOISE_BYTES:
        gc.collect()  # garbage is no leak; this is slow, so it waits until there may be some
    return resident_memory.resident_bytes() - before
