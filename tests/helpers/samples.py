"""Builds cases with samples. The model gives its input back, so a sample's `x` is what the engine answers."""

import numpy as np
import yaml
from helpers.folders import make_case

ECHO = "g (float[N,4] x) => (float[N,4] y) { y = Identity (x) }"


def scores(best):
    """One vector of four distinct scores."""
    return np.roll(np.float32([[4, 3, 2, 1]]), best, axis=1)


def classified(count, changed=(), mislabelled=(), labels=True):
    """Samples by name. The engine gets another class for the `changed`; the `mislabelled` are expected wrong."""
    samples = {}
    for number in range(count):
        right = number % 4
        expected = (right + 2) % 4 if number in mislabelled else right
        got = (expected + 1) % 4 if number in changed else expected
        samples[f"s{number}"] = {"x": scores(got), "y": scores(expected)} | ({"true_label": right} if labels else {})
    return samples


def stacked(samples):
    first = next(iter(samples.values()))
    return {name: np.stack([sample[name] for sample in samples.values()]) for name in first}


def sample_case(folder, samples, graph=ECHO, stack=False, files=None, **config):
    place = "val.npz" if stack else "val"
    own = {place: stacked(samples)} if stack else {f"val/{name}.npz": arrays for name, arrays in samples.items()}
    if not stack:
        (folder / "val").mkdir(parents=True, exist_ok=True)
    return make_case(folder, graph, yaml.dump({"samples": place, **config}), own | (files or {}))
