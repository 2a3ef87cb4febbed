"""`top_k: 5`: in every vector, the k largest stand at the same indices, in any order."""

from harness.comparison.rule import VectorRule
from harness.errors import BadInput
from harness.tensors.signature import Array


class TopK(VectorRule):
    """Its figure is the share of vectors for which that holds."""

    key = "top_k"

    def __post_init__(self) -> None:
        if self.bound < 1 or self.bound != int(self.bound):
            raise ValueError(f"top_k must be a whole number from 1, not {self.bound:g}")

    def measure_vectors(self, got: Array, expected: Array, kept: Array) -> tuple[float, str | None]:
        import numpy as np

        k = int(self.bound)
        if not (is_ranked := kept.sum(-1) > k).any():
            raise BadInput(f"top_k {k} takes the whole last axis of {list(got.shape)}, so it would check nothing")
        ours, theirs = _scores(got, kept), _scores(expected, kept)
        if not (is_ranked & (theirs.max(-1) > np.where(kept, theirs, np.inf).min(-1))).any():
            raise BadInput(f"top_k {k} would check nothing, as the expected scores of each vector are all equal")
        wrong = self.wrong_vectors(got, expected, kept)
        if not wrong.any():
            return 1.0, None
        place = tuple(int(index) for index in np.argwhere(wrong)[0])
        first, second = (np.argsort(-values[place], kind="stable")[:k].tolist() for values in (ours, theirs))
        detail = f"the top {k} at {list(place)} are {first}, expected {second}"
        share = 1 - float(wrong.sum() / is_ranked.sum())
        return share, f"{detail}; {wrong.sum():,} of {is_ranked.sum():,} vectors off"

    def wrong_vectors(self, got: Array, expected: Array, kept: Array) -> Array:
        import numpy as np

        k = int(self.bound)
        ours, theirs = _scores(got, kept), _scores(expected, kept)
        our_least, their_least = (np.sort(values, -1)[..., -k, None] for values in (ours, theirs))
        # Equal expected values may swap. Where ours are equal, the right ones must win whichever is taken.
        taken = ours >= our_least
        sure = np.where(taken.sum(-1, keepdims=True) > k, ours > our_least, taken)
        wrong = (taken & (theirs < their_least)).any(-1) | ((theirs > their_least) & ~sure).any(-1)
        return np.asarray((kept.sum(-1) > k) & (wrong | (got.any(-1) != expected.any(-1))))


def _scores(values: Array, kept: Array) -> Array:
    """The values to rank. NaN and what the mask leaves out rank last."""
    import numpy as np

    return np.where(kept & ~np.isnan(values), values.real, -np.inf)
