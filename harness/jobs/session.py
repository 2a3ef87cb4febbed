"""A model on an engine, inside a worker. This is the caller's side of the contract in `engines/protocol.py`."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from harness.cases.inputs import Feed
from harness.engines.failures import failure_of, is_out_of_memory, unless_a_disk_is_full
from harness.engines.protocol import Growing, Program, Timer
from harness.engines.targets import Target
from harness.errors import EngineError, Unsupported
from harness.jobs.started import engine_for
from harness.models.model import Model
from harness.results import Failure, Place, Stage
from harness.support.processes import engine_float_mode, poisoned_memory
from harness.tensors.containers import copies_of
from harness.tensors.signature import Tensors
from harness.tensors.tables import as_output
from harness.workers.link import Link

# A session keeps this many programs for dims that may come again, or fewer, since each may hold its own weights.
_MOST_PROGRAMS, _MOST_BYTES = 8, 256 << 20


class Session:
    """Prepares the model once for each set of dims. It is also the context that engines are given.

    It enters each stage, and hands over only copies, so an engine may overwrite its inputs and reuse its buffers.
    """

    def __init__(self, target: Target, model: Model, link: Link) -> None:
        self.timeout = link.timeout
        self.job: object = link
        self.growing: Growing = {}
        self.notes = list(model.notes)
        self.warnings: list[str] = []
        self.cache_hit: bool | None = None
        self._engine, self._model, self.link = engine_for(target, link), model, link
        self._threads = target.threads
        self._programs: list[tuple[object, Program]] = []
        # A program refers back to its session, so its weights would stay until the next garbage collection.
        link.cleanup.callback(self._programs.clear)

    def cores(self) -> int:
        return self._threads

    def spare_cores(self) -> int:
        return self.link.spare_cores()

    def warn(self, text: str) -> None:
        self.warnings.append(text)

    def at_end(self, callback: Callable[[], None]) -> None:
        self.link.cleanup.callback(callback)

    def prepare(self, inputs: Tensors, outputs: Sequence[str]) -> Program:
        """Returns the program for these inputs. It imports and compiles the model unless it has one that fits."""
        if kept := next((program for key, program in self._programs if key == _key(inputs, outputs, program)), None):
            return kept
        if any(program.has_state for _, program in self._programs):
            raise Unsupported(
                "the model keeps state of its own, which would be lost where its inputs change their dims"
            )
        if self._programs:
            del self._programs[min(_MOST_PROGRAMS - 1, _MOST_BYTES // max(self._model.file_bytes, 1)) :]
        program = self._new_program(inputs, outputs)
        self._programs.insert(0, (_key(inputs, outputs, program), program))
        self.notes += [f"input {name} was fixed to the case's value, as a constant" for name in program.fixed]
        self.notes += program.notes
        if program.cache_hit is not None:
            self.cache_hit = program.cache_hit and self.cache_hit is not False
        return program

    def run(self, inputs: Tensors, outputs: Sequence[str]) -> Tensors:
        """Runs the model once, and returns copies of these outputs."""
        program = self.prepare(inputs, outputs)
        self._enter(Stage.RUN)
        given = copies_of(inputs)
        with engine_float_mode(), poisoned_memory():
            values = list(program.run(given))
        if len(values) != len(outputs):
            raise EngineError(f"the engine gave {len(values)} outputs where {len(outputs)} were asked for")
        named = zip(outputs, values, strict=True)
        return copies_of({name: as_output(name, value, self._model.keys_of(name)) for name, value in named})

    def timer(self, inputs: Tensors, outputs: Sequence[str]) -> Timer:
        """Returns a function that times inferences on these inputs."""
        program = self.prepare(inputs, outputs)
        with engine_float_mode():
            return engine_float_mode()(program.timer_for(copies_of(inputs)))

    def _new_program(self, inputs: Tensors, outputs: Sequence[str]) -> Program:
        self._enter(Stage.IMPORT)
        with engine_float_mode():
            imported = self._engine.prepare(self._model, copies_of(inputs), list(outputs), self)
        if isinstance(imported, Program):
            return imported
        self._enter(Stage.COMPILE)
        with engine_float_mode():
            return imported()

    def _enter(self, stage: Stage) -> None:
        self.link.enter(stage)

    def forget_state(self) -> None:
        """Drops the programs that keep state, so that the next run starts afresh."""
        self._programs[:] = [(key, program) for key, program in self._programs if not program.has_state]

    def forget_programs(self) -> None:
        """Drops all programs, since one that has raised an error may be unfit for another run."""
        self._programs.clear()

    def steps(self, feed: Feed, outputs: Sequence[str], place: Place) -> Iterator[Tensors]:
        """Runs a data set, and yields the outputs of each step. The link's place follows along."""
        self.forget_state()
        results: Tensors = {}
        inputs: Tensors = {}
        for step in range(feed.steps):
            self.link.progress.place = replace(place, step=step if feed.stepped or feed.state else None)
            inputs, before = feed.inputs_at(step, results), inputs
            self.growing = _growing(feed, step, before, inputs) if step and feed.steps > 2 else {}
            results = self.run(inputs, list(dict.fromkeys([*outputs, *feed.state])))
            yield results


def failure_in_worker(error: BaseException, target: Target, link: Link) -> Failure:
    """Turns what ended a task into data. A worker that this leaves unfit for other tasks is replaced."""
    # A fault on a GPU poisons its context for the rest of the process.
    link.retire |= is_out_of_memory(error) or (target.on_local_gpu and link.progress.stage is Stage.RUN)
    failure = failure_of(error, target.kind)
    # The error is given whole, since a compiler names the cause at the end of a long text.
    return unless_a_disk_is_full(failure, Path(os.environ["TMPDIR"]), str(error))


def _growing(feed: Feed, step: int, before: Tensors, inputs: Tensors) -> dict[str, list[int]]:
    """Finds the axes of each input that grow from step to step.

    Step 0 may be a prompt, unlike all that follow. So a step is compared with the next, where that is known.
    """
    neighbours = before | {name: feed.given_at(step + 1)[name] for name in feed.stepped if step + 1 < feed.steps}
    axes = {
        name: [axis for axis, dim in enumerate(array.shape) if dim != neighbours[name].shape[axis]]
        for name, array in inputs.items()
        if array.ndim == neighbours[name].ndim
    }
    return {name: each for name, each in axes.items() if each}


def _key(inputs: Tensors, outputs: Sequence[str], program: Program) -> object:
    input_types = [(name, array.shape, array.dtype) for name, array in inputs.items()]
    return input_types, list(outputs), [inputs[name].tobytes() for name in program.fixed if name in inputs]
