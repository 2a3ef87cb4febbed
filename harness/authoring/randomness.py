"""Gives each node that draws random numbers a seeded output, which the case then feeds like an input."""

from dataclasses import replace

import numpy as np
import onnx

from harness.cases.inputs import Feed
from harness.jobs.session import Session
from harness.models.model import Model
from harness.results import Place
from harness.tensors.signature import Array

_DRAWING = ("Random", "Bernoulli", "Multinomial")


def with_seeded_draws(feed: Feed, model: Model, session: Session, seed: list[int]) -> Feed:
    """One at a time, since the dims of a draw can depend on the values of an earlier one."""
    if not model.signature.feeds_intermediates:
        return feed
    rng = np.random.default_rng(seed)
    for node in model.skeleton({}, []).proto.graph.node:
        name = node.output[0]
        is_inside = name in model.signature.intermediates and name not in model.signature.outputs
        if node.op_type.startswith(_DRAWING) and is_inside and name not in feed.order:
            draws = [_draw(node, step[name], rng) for step in session.steps(feed, [name], Place())]
            feed = replace(feed, order=[*feed.order, name])
            if feed.steps > 1:
                feed.stepped = {**feed.stepped, name: draws}
            else:
                feed.initial = {**feed.initial, name: draws[0]}
    return feed


def _draw(node: onnx.NodeProto, like: Array, rng: np.random.Generator) -> Array:
    """What Bernoulli and Multinomial draw depends on their input, so the reference's own draw is kept."""
    given = {attribute.name: attribute.f for attribute in node.attribute}
    if node.op_type.startswith("RandomNormal"):
        return np.asarray(np.round(rng.normal(given.get("mean", 0), given.get("scale", 1), like.shape), 4), like.dtype)
    if node.op_type.startswith("RandomUniform"):
        return np.asarray(rng.uniform(given.get("low", 0), given.get("high", 1), like.shape), like.dtype)
    return like
