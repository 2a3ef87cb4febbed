"""Trials for the tests of `fuzz`, and a stand-in for the link of the references' worker."""

import contextlib
from types import SimpleNamespace

import numpy as np

from harness.fuzzing.references import REFERENCE, with_agreed_values
from harness.fuzzing.trial import Node, Trial
from harness.jobs.started import owner_for

LINK = SimpleNamespace(owner=owner_for(REFERENCE), timeout=10, cleanup=contextlib.ExitStack(), enter=lambda stage: None)


def array(values, dtype="float32"):
    return np.array(values, dtype)


def one_node(operator, *inputs, opset=21, outputs=1, **attributes):
    """An input that is None is left out, and a list is float32."""
    given = {f"x{n}": array(x) if isinstance(x, list) else x for n, x in enumerate(inputs) if x is not None}
    names = tuple("" if x is None else f"x{n}" for n, x in enumerate(inputs))
    node = Node(operator, opset, names, tuple(f"y{n}" for n in range(outputs)), attributes)
    return Trial((node,), given, frozenset(name for at, name, _ in node.given_inputs() if node.is_setting(at)))


def followed_by(trial, operator, *more, **attributes):
    """Appends a node that reads the last result, and these constants."""
    number = len(trial.nodes)
    given = {f"c{number}_{n}": value for n, value in enumerate(more)}
    node = Node(operator, trial.nodes[0].opset, (trial.results[-1], *given), (f"t{number}",), attributes)
    return Trial((*trial.nodes, node), trial.given | given, trial.constants.union(given))


def agreed(trial):
    return with_agreed_values(trial, LINK)
