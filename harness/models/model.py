"""A model whose files have been read."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

from harness.formats import ModelFiles
from harness.models.graph import Graph
from harness.signature import Signature, TensorInfo


class Model:
    def __init__(self, files: ModelFiles, signature: Signature) -> None:
        self.files = files
        self.signature = signature


class GraphModel(Model, ABC):
    """A model that is, or lowers to, an ONNX graph."""

    @abstractmethod
    def graph(self, inputs: Mapping[str, TensorInfo], outputs: Sequence[str]) -> Graph:
        """The graph for these inputs. Its first outputs are the ones asked for, in order, under any names."""
