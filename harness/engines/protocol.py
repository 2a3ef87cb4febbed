"""All that an engine has to do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from harness.cache import Cache
from harness.models.graph import Graph
from harness.models.model import GraphModel, Model
from harness.results import Stage
from harness.signature import Array, TensorInfo, Tensors
from harness.targets import Target


class Context(Protocol):
    cache: Cache | None
    timeout: float

    def enter(self, stage: Stage) -> None:
        """Time, errors and crashes from here on are put down to this stage."""

    def cores(self) -> int:
        """How many cores this job may use just now."""

    def warn(self, text: str) -> None: ...

    def at_end(self, callback: Callable[[], None]) -> None:
        """Calls it when the job is over."""


@dataclass(frozen=True)
class Program:
    """A model made ready for inputs of one set of dims."""

    run: Callable[[Tensors], Sequence[Array]]  # gives the outputs in the order asked for
    fixed: Sequence[str] = ()  # inputs whose values were compiled in
    cache_hit: bool | None = None


class Engine(Protocol):
    version: str  # with the engine's name

    def __init__(self, target: Target) -> None:
        """Raises Unavailable if this machine cannot run the target."""

    def prepare(self, model: Model, inputs: Tensors, outputs: Sequence[str], context: Context) -> Program: ...


def graph_for(model: Model, inputs: Tensors, outputs: Sequence[str]) -> Graph:
    assert isinstance(model, GraphModel)
    return model.graph({name: TensorInfo.of(array) for name, array in inputs.items()}, outputs)
