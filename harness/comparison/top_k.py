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
        errors = self.vector_errors(got, expected, kept)
        if not (wrong := errors > 0).any():
            return 1.0, None
        place = tuple(int(index) for index in np.unravel_index(errors.argmax(), errors.shape))
        first, second = (order[:k].tolist() for order in _rankings(ours[place], theirs[place]))
        tie = " after a tie" if (ours[place] >= ours[place][first[-1]]).sum() > k else ""
        detail = f"the top {k} at {list(place)} are {first}{tie}, expected {second}"
        if set(first) == set(second):
            detail = f"under top_k {k}, the vector at {list(place)} is all zeros on one side only"
        share = 1 - float(wrong.sum() / is_ranked.sum())
        return share, f"{detail}; {wrong.sum():,} of {is_ranked.sum():,} vectors off"

    def vector_errors(self, got: Array, expected: Array, kept: Array) -> Array:
        """The error is the gap in expected score between the best that is left out and the worst that is taken."""
        import numpy as np

        k = int(self.bound)
        ours, theirs = _scores(got, kept), _scores(expected, kept)
        our_least, their_least = (np.sort(values, -1)[..., -k, None] for values in (ours, theirs))
        # Equal expected values may swap. Where ours are equal, the right ones must win whichever is taken.
        taken = ours >= our_least
        sure = np.where(taken.sum(-1, keepdims=True) > k, ours > our_least, taken)
        wrong = (taken & (theirs < their_least)).any(-1) | ((theirs > their_least) & ~sure).any(-1)
        wrong = (kept.sum(-1) > k) & (wrong | (got.any(-1) != expected.any(-1)))
        with np.errstate(invalid="ignore", over="ignore"):
            gaps = theirs.max(-1, where=~sure, initial=-np.inf) - theirs.min(-1, where=taken, initial=np.inf)
        return np.where(wrong, np.fmax(gaps, np.finfo(float).tiny), 0)

    def element_errors(self, got: Array, expected: Array, kept: Array) -> Array:
        """Weighs the top k of both sides by rank. Those that only one side has come first."""
        import numpy as np

        ours, theirs = (order.argsort() for order in _rankings(_scores(got, kept), _scores(expected, kept)))
        best = np.minimum(ours, theirs)
        return np.where(best < self.bound, 1 / (2 + best) + (np.maximum(ours, theirs) >= self.bound), 0)


def _rankings(ours: Array, theirs: Array) -> tuple[Array, Array]:
    """Orders the indices of one vector by each side's scores. As in the verdict, only our ties go against us."""
    import numpy as np

    our_order = np.lexsort((theirs, -ours))
    return our_order, np.lexsort((our_order.argsort(), -theirs))


def _scores(values: Array, kept: Array) -> Array:
    """The values to rank. NaN and what the mask leaves out rank last."""
    import numpy as np

    return np.where(kept & ~np.isnan(values), values.real, -np.inf)
