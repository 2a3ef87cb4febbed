"""Tries what has broken one operator on its siblings. ArgMax and ArgMin, say, often share their code and its faults."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import onnx

from harness.fuzzing.faults import EngineFault
from harness.fuzzing.trial import Trial


class Leads:
    """The trials that each operator gets before any random one."""

    def __init__(self, operators: Iterable[str]) -> None:
        self._signatures = {operator: _signature(operator) for operator in operators}
        self._waiting: dict[str, list[Trial]] = defaultdict(list)
        self._followed: set[object] = set()

    def add(self, trial: Trial, fault: EngineFault) -> None:
        """Takes a fault's shrunk trial, unless a sibling's fault has led to much the same one."""
        node, *others = trial.nodes
        signature = _signature(node.operator)
        needs = frozenset((fact.subject if fact.aspect == "value" else "", fact.claim) for fact in fault.needs)
        lead = signature, fault.verdict.outcome, needs
        # A fault of Identity shows on every operator, so its siblings would only repeat it.
        if others or node.operator == "Identity" or lead in self._followed:
            return
        self._followed.add(lead)
        for operator in self._signatures:
            if operator != node.operator and self._signatures[operator] == signature:
                self._waiting[operator].append(replace(trial, nodes=(replace(node, operator=operator),), computed={}))

    def take(self, operator: str) -> Trial | None:
        """Returns the operator's next trial, which may be invalid."""
        return self._waiting[operator].pop(0) if self._waiting[operator] else None


def _signature(operator: str) -> tuple[object, ...]:
    schema = onnx.defs.get_schema(operator)
    return len(schema.inputs), len(schema.outputs), *sorted(schema.attributes)
