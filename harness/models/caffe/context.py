"""What the lowering of one Caffe layer works with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harness.models.caffe.weights import Weights
from harness.models.lowering.builder import Builder
from harness.models.lowering.fields import Fields
from harness.models.lowering.net import Layer
from harness.tensors.signature import Array


@dataclass(frozen=True)
class Lowering:
    """One layer with its parameters and weights, and the graph that it is added to."""

    graph: Builder
    layer: Layer
    params: Fields
    weights: Weights

    @property
    def x(self) -> str:
        return self.layer.inputs[0]

    @property
    def dims(self) -> tuple[int, ...]:
        return self.graph.dims(self.x)

    def axis(self, default: int = 1, field: str = "axis") -> int:
        return self.graph.axis(self.x, self.params.integer(field, default))

    def arrays(self, *shapes: Sequence[int]) -> list[Array]:
        return self.weights.of(self.layer.name, shapes)

    def blobs(self, *shapes: Sequence[int]) -> list[str]:
        return [self.graph.constant(array) for array in self.arrays(*shapes)]

    def bias_shape(self, size: int) -> list[list[int]]:
        return [[size]] if self.params.flag("bias_term", True) else []

    def affine(self, value: str, scale: float, shift: float = 0) -> str:
        value = value if scale == 1 else self.graph.node("Mul", value, self.graph.constant(scale))
        return value if shift == 0 else self.graph.node("Add", value, self.graph.constant(shift))


Lower = Callable[[Lowering], str | Sequence[str]]
