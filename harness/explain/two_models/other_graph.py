"""The model that a case is compared against, as a graph with the value of every tensor."""

from dataclasses import dataclass

from harness.explain.failing_graph import FailingGraph
from harness.explain.finding import Undecided
from harness.explain.probes import Probe
from harness.jobs.reference import counterpart, other_feed
from harness.models.graphs.cutting import Cutter
from harness.results import Culprit
from harness.tensors.signature import Tensors


@dataclass(frozen=True)
class OtherGraph:
    """Its tensors are "theirs", and those of the case's own model are "ours"."""

    name: str  # of its file
    cutter: Cutter
    values: Tensors
    outputs: dict[str, str]  # its name for each of our outputs
    is_onnx: bool

    @classmethod
    def of(cls, failing: FailingGraph) -> "OtherGraph":
        """Runs it on our reference engine, so that only the models differ, or else on its own. Raises Undecided."""
        model, other = failing.model, failing.opened.reference_model
        names = {name: counterpart(name, model, other) for name in failing.output_names}
        inputs = other_feed(failing.opened, failing.data_set, failing.loaded, names).inputs_at(0, {})
        cutter = Cutter(graph := other.skeleton(inputs, list(names.values())))
        positions = cutter.ancestors(graph.output_names)
        part, file = cutter.part(positions, inputs, cutter.tensors_of(positions)), other.files
        engine = failing.reference if failing.reference.takes(file.format) else failing.job.reference
        assert engine
        (ran,) = failing.prober.run(f"every tensor of {file.path.name}", Probe.of(other, part, engine))
        if ran.error:
            raise Undecided(f"{engine.name} cannot run {file.path.name}: {ran.error}")
        outputs = dict(zip(failing.criteria, graph.output_names, strict=False))
        return cls(file.path.name, cutter, inputs | ran.outputs, outputs, file.format.is_graph)

    def describe(self, position: int) -> Culprit:
        """Returns a node's name, operator and module."""
        return self.cutter.graph.describe(self.cutter.nodes[position])
