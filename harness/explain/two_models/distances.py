"""Measures how far apart the tensors of two models are."""

import itertools
import math
from collections.abc import Iterable

import numpy as np

from harness.models.graphs.cutting import Cutter
from harness.tensors.containers import is_container
from harness.tensors.signature import Array, Tensors, is_text

AGREEING = 0.01  # two tensors agree if they are this close, and ten times closer than those that differ
_SAMPLED_ELEMENTS = 512
_MASKED = -9000  # an attention mask adds -10000 or less, which would drown every other value


def data_tensors(cutter: Cutter, names: Iterable[str], values: Tensors) -> Tensors:
    """Returns those of the named tensors that hold numbers and depend on the model's inputs."""
    return {n: values[n] for n in names if n in values and n not in cutter.constant and is_numeric(values[n])}


def is_numeric(array: Array) -> bool:
    """Says whether an array holds real numbers, and at least one."""
    return bool(array.size) and not (is_container(array) or is_text(array.dtype) or array.dtype.kind == "c")


def _comparable(ours: Array, theirs: Array) -> tuple[Array, Array]:
    """Returns both as flat floats, without the NaNs, infinities and masked places that they share.

    A NaN or an infinity that only one of them has counts as far off.
    """
    ours, theirs = (np.asarray(each, np.float64).reshape(-1) for each in (ours, theirs))
    if theirs.min(initial=0) > _MASKED and np.isfinite(theirs).all() and np.isfinite(ours).all():
        return ours, theirs
    is_masked = (theirs <= _MASKED) & np.isclose(ours, theirs, rtol=0.05)
    is_shared = ~np.isfinite(theirs) & np.isclose(ours, theirs, equal_nan=True)
    kept = ~is_shared if is_masked.all() else ~(is_shared | is_masked)
    ours, theirs = ours[kept], theirs[kept]
    far = 10 * np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
    limits = {"posinf": far, "neginf": -far}
    return np.nan_to_num(ours, nan=-2 * far, **limits), np.nan_to_num(theirs, nan=2 * far, **limits)


def distance(ours: Array, theirs: Array) -> float:
    """Returns the norm of the difference over the norm of theirs. Tensors of two shapes are infinitely far apart."""
    if ours.shape != theirs.shape:
        return math.inf
    ours, theirs = _comparable(ours, theirs)
    noise = float(np.linalg.norm(ours - theirs))
    return noise and noise / max(float(np.linalg.norm(theirs)), 1e-30 * noise)


def near_pairs(ours: Tensors, theirs: Tensors, bound: float) -> dict[tuple[str, str], float]:
    """Returns the distance of each pair that is within the bound. A sample of the elements rules most pairs out."""
    our_samples, their_samples = ({name: _sample(array) for name, array in side.items()} for side in (ours, theirs))
    found = {}
    for (name, own), (their_name, other) in itertools.product(ours.items(), theirs.items()):
        is_likely = own.shape == other.shape and distance(our_samples[name], their_samples[their_name]) <= 10 * bound
        if is_likely and (apart := distance(own, other)) <= bound:
            found[name, their_name] = apart
    return found


def _sample(array: Array) -> Array:
    places = np.random.default_rng(0).integers(array.size, size=_SAMPLED_ELEMENTS)
    return (array.flat[places] if array.size > _SAMPLED_ELEMENTS else array).astype(np.float64)


def cosine(ours: Array, theirs: Array) -> float:
    """Returns the cosine similarity of two whole tensors."""
    ours, theirs = _comparable(ours, theirs)
    norms = np.linalg.norm(ours) * np.linalg.norm(theirs)
    return round(float(ours @ theirs / norms), 6) if norms else float(np.array_equal(ours, theirs))


def snr_db(ours: Array, theirs: Array) -> float | None:
    """Returns the signal-to-noise ratio in decibels, or None if the two are equal."""
    apart = distance(ours, theirs)
    return round(-20 * math.log10(min(apart, 1e30)), 1) if apart else None
