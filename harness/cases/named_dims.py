"""The sizes of a model's named dims, such as `batch`, as far as the inputs read so far settle them."""

from collections import defaultdict
from collections.abc import Sequence

from harness.tensors.dims import StepDims, without_final_repeats

Declared = Sequence[int | str]


class NamedDims:
    """Learns sizes from one input after another. In a stream, a size may differ from step to step."""

    def __init__(self) -> None:
        self._sizes: defaultdict[str, set[tuple[int, ...]]] = defaultdict(set)
        self._own: set[str] = set()  # the names to which the data set's own config gives a size

    def learn(self, declared: Declared | None, steps: StepDims, is_own: bool) -> None:
        """Takes the dims that an input was found to have. `is_own` says that the data set's config gives them."""
        if declared is None or any(len(dims) != len(declared) for dims in steps):
            return
        for axis, name in enumerate(declared):
            if isinstance(name, str) and name != "?":
                self._sizes[name].add(tuple(without_final_repeats([dims[axis] for dims in steps])))
                if is_own:
                    self._own.add(name)

    def count_open(self, declared: Declared | None) -> int:
        return sum(isinstance(dim, str) and not self._settled(dim) for dim in declared or ())

    def settle(
        self, declared: Declared, otherwise: Sequence[Declared], own_only: bool = False
    ) -> list[tuple[int | str, ...]]:
        """Gives an input's dims with the sizes that are settled, and with those of `otherwise` for the rest.

        With `own_only`, only the sizes from the data set's own config count.
        """
        settled = [None if own_only and dim not in self._own else self._settled(dim) for dim in declared]
        axes = [sizes or [dims[axis] for dims in otherwise] for axis, sizes in enumerate(settled)]
        steps = max(map(len, axes), default=1)
        return [tuple(sizes[min(step, len(sizes) - 1)] for sizes in axes) for step in range(steps)]

    def _settled(self, dim: int | str) -> tuple[int, ...] | None:
        """Some exporters give one name to dims that differ. A name with two sizes settles nothing."""
        sizes = self._sizes.get(dim, set()) if isinstance(dim, str) else set()
        return next(iter(sizes)) if len(sizes) == 1 else None
