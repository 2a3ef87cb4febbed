"""Works out an input's dims from its config, its model, the other inputs and the count of its values."""

import math
from collections import defaultdict
from collections.abc import Sequence

from harness.cases.case import TensorSpec
from harness.errors import BadInput
from harness.tensors.dims import StepDims, checked_dims, format_dims, without_final_repeats
from harness.tensors.signature import TensorInfo

DeclaredDims = Sequence[int | str]


class NamedDims:
    """The sizes of a model's named dims, such as `batch`, as far as the inputs read so far settle them.

    In a stream, a size may differ from step to step.
    """

    def __init__(self) -> None:
        self._sizes: defaultdict[str, set[tuple[int, ...]]] = defaultdict(set)
        self._own: set[str] = set()  # the names to which the data set's own config gives a size

    def learn(self, declared: DeclaredDims | None, steps: StepDims, is_own: bool) -> None:
        """Takes the dims that an input was found to have. `is_own` says that the data set's config gives them."""
        if declared is None or any(len(dims) != len(declared) for dims in steps):
            return
        for axis, name in enumerate(declared):
            if isinstance(name, str) and name != "?":
                self._sizes[name].add(tuple(without_final_repeats([dims[axis] for dims in steps])))
                if is_own:
                    self._own.add(name)

    def count_open(self, declared: DeclaredDims | None) -> int:
        """Counts the symbolic dims among these that have no size yet."""
        return sum(isinstance(dim, str) and not self._settled(dim) for dim in declared or ())

    def settle(
        self, declared: DeclaredDims, otherwise: Sequence[DeclaredDims], own_only: bool = False
    ) -> list[tuple[int | str, ...]]:
        """Gives an input's dims with the sizes that are settled, and with those of `otherwise` for the rest.

        With `own_only`, only the sizes from the data set's own config count.
        """
        settled = [None if own_only and dim not in self._own else self._settled(dim) for dim in declared]
        axes = [sizes or [dims[axis] for dims in otherwise] for axis, sizes in enumerate(settled)]
        steps = max(map(len, axes), default=1)
        return [tuple(sizes[min(step, len(sizes) - 1)] for sizes in axes) for step in range(steps)]

    def _settled(self, dim: int | str) -> tuple[int, ...] | None:
        """Returns a name's size at each step. An exporter may give one name to dims that differ; it has none then."""
        sizes = self._sizes.get(dim, set()) if isinstance(dim, str) else set()
        return next(iter(sizes)) if len(sizes) == 1 else None


class InputDims:
    """All that is known of one input's dims. `named` is shared by the inputs of a data set."""

    def __init__(self, name: str, spec: TensorSpec, info: TensorInfo, named: NamedDims, strict_ranks: bool) -> None:
        """Raises BadInput if the config gives dims of another rank than the model's."""
        self._name, self._spec, self._named, self._strict_ranks = name, spec, named, strict_ranks
        self._usual, self.declared = info.example_dims, info.dims
        if (dims := spec.open_dims) is not None:
            # A dim that the config leaves open keeps the name that the model gives it.
            names = info.dims if info.dims and len(info.dims) == len(dims) else dims
            pairs = zip(dims, names, strict=True)
            self.declared = tuple(own if dim == "?" and isinstance(own, str) else dim for dim, own in pairs)
        for each in spec.all_dims:
            if cause := self.rank_fault(each):
                raise spec.origin.fault(cause)

    def count_open(self) -> int:
        """Counts this input's symbolic dims that have no size yet."""
        return self._named.count_open(self.declared)

    def given(self) -> StepDims:
        """Returns the config's dims, or else the model's if they are all fixed. Empty if there are none."""
        given = self._spec.all_dims
        if given == [(1,)] and self.declared == ():  # config.txt as MNN knows it cannot spell a scalar
            return [()]
        if not given and (fixed := TensorInfo(dims=self.declared).static_dims) is not None:
            given = [fixed]
        return list(map(self.within_limits, given))

    def known(self) -> list[StepDims]:
        """Lists the dims that the input may have before its values are counted, the likeliest first.

        Dims that a data set inherits yield to those that its own config gives the other inputs. They yield to what the
        other files show only if they do not fit the count.
        """
        given, declared = self.given(), self.declared or ()
        if not given:
            choices = [self._named.settle(declared, [declared])] if declared else []
        elif self._spec.inherits_dims and len(given[0]) == len(declared):
            choices = [
                self._named.settle(declared, given, own_only=True),
                [*given],
                self._named.settle(declared, given),
            ]
        else:
            return [given]
        fixed = ([TensorInfo(dims=dims).static_dims for dims in steps] for steps in choices)
        return [[self.within_limits(dims or ()) for dims in steps] for steps in fixed if None not in steps]

    def for_filling(self) -> tuple[int, ...]:
        """Chooses dims for an input that has no file. Raises BadInput."""
        dims = next((steps[0] for steps in (self.given(), *self.known()) if steps), self._usual)
        if dims is None and self._spec.open_dims:
            dims = tuple(dim if isinstance(dim, int) else 1 for dim in self._spec.open_dims)
        if dims is None:
            raise self.missing()
        return dims

    def as_saved(self, count: int) -> tuple[int, ...] | None:
        """Returns the dims that the model was saved with, if they hold this count of values."""
        return self._usual if self._usual is not None and math.prod(self._usual) == count else None

    def from_count(self, count: int) -> tuple[int, ...] | None:
        """Works out dims from the count of values, where one dim is open or every open dim must be 1."""
        declared = self.declared or ()
        for partly_open in (self._named.settle(declared, [declared])[0], declared):
            known = math.prod(dim for dim in partly_open if isinstance(dim, int))
            open_count = sum(isinstance(dim, str) for dim in partly_open)
            if open_count and known and count and not count % known and (open_count == 1 or count == known):
                return tuple(dim if isinstance(dim, int) else count // known for dim in partly_open)
        return None

    def share(self, dims: StepDims) -> None:
        """Tells the other inputs the dims that this one turned out to have."""
        self._named.learn(self.declared, dims, is_own=bool(self._spec.all_dims) and not self._spec.inherits_dims)

    def within_limits(self, dims: tuple[int, ...]) -> tuple[int, ...]:
        """Returns the dims. Raises BadInput if they are past the limits."""
        try:
            return checked_dims(dims)
        except ValueError as error:
            raise self._spec.origin.fault(f"input {self._name!r}: {error}") from None

    def rank_fault(self, dims: tuple[int, ...]) -> str | None:
        """Says so if the model does not take dims of this rank."""
        declared = self.declared
        if not self._strict_ranks or declared is None or len(dims) == len(declared) or (dims, declared) == ((1,), ()):
            return None
        return (
            f"input {self._name!r} has {len(declared)} dims in the model ({format_dims(declared)}), "
            f"not {len(dims)} ({format_dims(dims)})"
        )

    def missing(self) -> BadInput:
        """Makes the error for an input whose dims nothing settles."""
        declared = "no dims" if self.declared is None else f"dims {format_dims(self.declared)}"
        return self._spec.origin.fault(f"input {self._name!r} has {declared} in the model; give dims in a config")
