"""All that an engine has to do. Its caller, `jobs/session.py`, enters the stages and copies inputs and outputs."""

from __future__ import annotations

import timeit
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Protocol

from harness.models.model import GraphModel, Model
from harness.tensors.signature import Array, TensorInfo, Tensors

if TYPE_CHECKING:
    from harness.models.graphs.graph import Graph


Growing = Mapping[str, Sequence[int]]  # in a stream: by input, the axes that grow from step to step
Timer = Callable[[int], list[float]]  # runs a model this many times, and gives the seconds of each


class Context(Protocol):
    """What a job offers the engine that it runs on."""

    timeout: float
    job: object  # equal in every call that belongs to one job
    growing: Growing

    def cores(self) -> int:
        """Returns how many threads an inference is to use. It is the same in every job of a target."""

    def spare_cores(self) -> int:
        """Returns how many cores are free just now, for work that cannot change a result, such as compiling."""

    def warn(self, text: str) -> None:
        """Adds a warning to the job's result."""

    def at_end(self, callback: Callable[[], None]) -> None:
        """Calls it when the job is over."""


@dataclass(frozen=True)
class Program:
    """A model made ready for inputs of one set of dims."""

    run: Callable[[Tensors], Sequence[Array]]  # gives the outputs in the order asked for
    fixed: Sequence[str] = ()  # inputs whose values were compiled in
    cache_hit: bool | None = None
    notes: Sequence[str] = ()  # for the result
    has_state: bool = False  # a run leaves something behind for the next, so each data set needs a new program
    passes: Sequence[str] = ()  # those of the optimiser that changed the model, in their order, if the target asks
    spare_bytes: int = 0  # held only because of how the harness loads a model, and so left out of its memory
    # For timing: takes the inputs, and gives a function that runs the model on them and converts nothing.
    bind: Callable[[Tensors], Callable[[], object]] | None = None
    # If the target asks: gives the seconds that each kind of kernel has taken in a run. It is called once, at the end.
    profile: Callable[[], Mapping[str, float]] | None = None
    # For a program in another process, which is timed there.
    timer: Callable[[Tensors], Timer] | None = None

    def timer_for(self, inputs: Tensors) -> Timer:
        """Returns a function that times inferences on these inputs."""
        if self.timer:
            return self.timer(inputs)
        if self.bind:
            infer = self.bind(inputs)
            return lambda runs: timeit.repeat(infer, number=1, repeat=runs)
        from harness.tensors.containers import copies_of

        # A run may overwrite its inputs, so each gets copies, which are made before the clock starts.
        return lambda runs: [timeit.timeit(partial(self.run, copies_of(inputs)), number=1) for _ in range(runs)]


Compile = Callable[[], Program]


class Engine(Protocol):
    """One target's engine. A worker makes it once, with `EngineKind.start`, and gives it model after model."""

    @property
    def version(self) -> str:
        """The engine's name and version, as in "tvm 0.27.0"."""

    def prepare(self, model: Model, inputs: Tensors, outputs: Sequence[str], context: Context) -> Program | Compile:
        """Imports the model. Gives the program, or the function that compiles it, which is then a stage of its own."""


def graph_for(model: Model, inputs: Tensors, outputs: Sequence[str]) -> Graph:
    """Returns the model as an ONNX graph with the dims of these inputs. Its first outputs are the ones asked for."""
    assert isinstance(model, GraphModel)
    return model.graph({name: TensorInfo.of(array) for name, array in inputs.items()}, outputs)
