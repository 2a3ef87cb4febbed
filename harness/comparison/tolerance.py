"""How far an output may be from what is expected."""

import math
from dataclasses import dataclass, replace

TOLERANCE_KEYS = ("tolerance", "rtol", "atol")  # in configs, and as options
DEFAULT_RTOL = 1e-3
DEFAULT_ATOL = 1e-7


@dataclass(frozen=True)
class Tolerance:
    """A bound on the relative max diff or, where `atol` is set, `rtol` of the elementwise rule."""

    relative: float
    atol: float | None = None
    source: str = ""
    least_scale: float = 0.0  # the relative rule divides by no less than this
    bfloat16_rtol: float = 0.0  # a floor under rtol, for outputs of that dtype

    def __post_init__(self) -> None:
        for bound in (self.relative, self.atol or 0.0):
            if not math.isfinite(bound) or bound < 0:
                raise ValueError(f"a tolerance must be finite and not negative, not {bound}")
        if self.relative >= 1:
            raise ValueError(f"a relative tolerance of {self.relative:g} would pass all zeros; it must be under 1")

    @classmethod
    def given(
        cls, source: str, tolerance: float | None = None, rtol: float | None = None, atol: float | None = None
    ) -> "Tolerance | None":
        """Makes a tolerance from the keys of a config, or returns None if none is set. Raises ValueError."""
        if rtol is None and atol is None:
            return None if tolerance is None else cls(tolerance, None, source)
        if tolerance is not None:
            raise ValueError("give either tolerance, or rtol and atol, not both")
        return cls(DEFAULT_RTOL if rtol is None else rtol, DEFAULT_ATOL if atol is None else atol, source)

    @property
    def elementwise(self) -> bool:
        return self.atol is not None

    @property
    def is_zero(self) -> bool:
        return not self.relative and not self.atol

    def as_keys(self) -> dict[str, float]:
        """Returns the keys with which a YAML file sets this tolerance."""
        return {"tolerance": self.relative} if self.atol is None else {"rtol": self.relative, "atol": self.atol}

    def allows_all_of(self, other: "Tolerance") -> bool:
        """Returns whether this is the same rule as the other, and at least as wide."""
        return self.elementwise == other.elementwise and self.at_least(other) is self

    def at_least(self, floor: "Tolerance | None") -> "Tolerance":
        """Widens the tolerance to a floor. A floor under the other rule is ignored."""
        if floor is None or floor.elementwise != self.elementwise:
            return self
        atol = None if self.atol is None else max(self.atol, floor.atol or 0.0)
        raised = replace(self, relative=max(self.relative, floor.relative), atol=atol)
        return self if raised == self else replace(raised, source=floor.source)
