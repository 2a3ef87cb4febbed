"""`top_k: 5`: along the last axis, the k largest stand at the same indices, in any order."""

from harness.comparison.rule import Rule
from harness.errors import BadInput
from harness.tensors.signature import Array


class TopK(Rule):
    """Its figure is the share of vectors for which that holds."""

    key = "top_k"

    def __post_init__(self) -> None:
        if self.bound < 1 or self.bound != int(self.bound):
            raise ValueError(f"top_k must be a whole number from 1, not {self.bound:g}")

    def measure(self, got: Array, expected: Array, kept: Array) -> tuple[float, str | None]:
        import numpy as np

        k = int(self.bound)
        if not (counts := kept.sum(-1) > k).any():
            raise BadInput(f"top_k {k} takes the whole last axis of {list(got.shape)}, so it would check nothing")
        ours, theirs = (np.where(kept & ~np.isnan(values), values.real, -np.inf) for values in (got, expected))
        our_least, their_least = (np.sort(values, -1)[..., -k, None] for values in (ours, theirs))
        # Equal expected values may swap. Where ours are equal, the right ones must win whichever is taken.
        taken = ours >= our_least
        sure = np.where(taken.sum(-1, keepdims=True) > k, ours > our_least, taken)
        wrong = (taken & (theirs < their_least)).any(-1) | ((theirs > their_least) & ~sure).any(-1)
        wrong = counts & (wrong | (got.any(-1) != expected.any(-1)))
        if not wrong.any():
            return 1.0, None
        place = tuple(int(index) for index in np.argwhere(wrong)[0])
        first, second = (np.argsort(-values[place], kind="stable")[:k].tolist() for values in (ours, theirs))
        detail = f"the top {k} at {list(place)} are {first}, expected {second}"
        return 1 - float(wrong.sum() / counts.sum()), f"{detail}; {wrong.sum():,} of {counts.sum():,} vectors off"
