"""The rules that a case can name beside its tolerance, or in its place, and their table."""

from harness.comparison.rule import Rule, VectorRule, index_of
from harness.errors import BadInput
from harness.tensors.signature import Array


class Cosine(VectorRule):
    """`cosine: 0.99`: bounds the cosine similarity of every vector. Its figure is the least one."""

    key = "cosine"

    def __post_init__(self) -> None:
        if not 0 < self.bound <= 1:
            raise ValueError(f"cosine must be above 0, and at most 1; {self.bound:g} would check nothing")

    def measure_vectors(self, got: Array, expected: Array, kept: Array) -> tuple[float, str | None]:
        import numpy as np

        if (kept & np.isfinite(expected)).sum(-1).max() == 1:
            raise BadInput("cosine would check only signs, as no vector has two finite values that are compared")
        cosines = _cosines(got, expected, kept)
        least, wrong = float(cosines.min()), cosines < self.bound
        if not wrong.any():
            return least, None
        place = index_of(cosines.argmin(), cosines)
        shown = f"{least:.6g}" if float(f"{least:.6g}") < self.bound else repr(least)
        return least, f"cosine {shown} under {self.bound:g} at {place}; {wrong.sum():,} of {wrong.size:,} vectors off"

    def vector_errors(self, got: Array, expected: Array, kept: Array) -> Array:
        import numpy as np

        cosines = _cosines(got, expected, kept)
        return np.where(cosines < self.bound, 1 - cosines, 0)

    def element_errors(self, got: Array, expected: Array, kept: Array) -> Array:
        ours, theirs = _directions(got, expected, kept)
        return abs(ours - theirs)


def _cosines(got: Array, expected: Array, kept: Array) -> Array:
    import numpy as np

    ours, theirs = _directions(got, expected, kept)
    return np.where((ours == theirs).all(-1), 1, np.minimum((ours * theirs.conj()).sum(-1).real, 1))


def _directions(got: Array, expected: Array, kept: Array) -> list[Array]:
    """Scales the vectors of both tensors to length 1. A zero vector stays zero, and so has a cosine of 0."""
    import numpy as np

    counted = kept & np.isfinite(expected)  # NaN and infinities are checked before any rule
    directions = []
    for values in (np.where(counted, got, 0), np.where(counted, expected, 0)):
        largest = np.abs(values).max(-1, keepdims=True)
        scaled = values / np.where(largest, largest, 1)  # so that squaring neither overflows nor underflows
        directions.append(scaled / np.where(largest, np.linalg.norm(scaled, axis=-1, keepdims=True), 1))
    return directions


class TopK(VectorRule):
    """`top_k: 5`: every vector has its k largest at the expected indices. Its figure is the share that do."""

    key = "top_k"

    def __post_init__(self) -> None:
        if self.bound < 1 or self.bound != int(self.bound):
            raise ValueError(f"top_k must be a whole number from 1, not {self.bound:g}")

    def measure_vectors(self, got: Array, expected: Array, kept: Array) -> tuple[float, str | None]:
        import numpy as np

        k = int(self.bound)
        is_ranked = kept.sum(-1) > k
        if not is_ranked.any():
            raise BadInput(f"top_k {k} takes the whole last axis of {list(got.shape)}, so it would check nothing")
        ours, theirs = _scores(got, kept), _scores(expected, kept)
        if not (is_ranked & (theirs.max(-1) > np.where(kept, theirs, np.inf).min(-1))).any():
            raise BadInput(f"top_k {k} would check nothing, as the expected scores of each vector are all equal")
        errors = self.vector_errors(got, expected, kept)
        wrong = errors > 0
        if not wrong.any():
            return 1.0, None
        place = tuple(index_of(errors.argmax(), errors))
        first, second = (order[:k].tolist() for order in _rankings(ours[place], theirs[place]))
        tie = " after a tie" if (ours[place] >= ours[place][first[-1]]).sum() > k else ""
        detail = f"the top {k} at {list(place)} are {first}{tie}, expected {second}"
        if set(first) == set(second):
            detail = f"under top_k {k}, the vector at {list(place)} is all zeros on one side only"
        share = 1 - float(wrong.sum() / is_ranked.sum())
        return share, f"{detail}; {wrong.sum():,} of {is_ranked.sum():,} vectors off"

    def vector_errors(self, got: Array, expected: Array, kept: Array) -> Array:
        """Returns the gap in expected score between the best that is left out and the worst that is taken."""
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
    """Returns the values to rank. NaN and what the mask leaves out rank last."""
    import numpy as np

    return np.where(kept & ~np.isnan(values), values.real, -np.inf)


RULES: list[type[Rule]] = [
    Cosine,
    TopK,
]
