"""What an output is held to: its tolerance, its rules, and which setting of them wins."""

import math
from dataclasses import dataclass, replace

from harness.comparison.rule import Rule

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


@dataclass(frozen=True)
class Criteria:
    """A tolerance, other rules, or both. All must hold."""

    tolerance: Tolerance | None
    rules: tuple[Rule, ...] = ()
    source: str = ""  # where the rules were named
    # Only an output's own tolerance lets integers, which are mostly indices, differ.
    covers_integers: bool = False

    def with_rules_of(self, general: "Criteria | None") -> "Criteria":
        """Adds the rules of a more general setting, except for those that this one names itself."""
        if general is None:
            return self
        own = {rule.key for rule in self.rules}
        return replace(self, rules=(*self.rules, *(rule for rule in general.rules if rule.key not in own)))


@dataclass(frozen=True)
class Policy:
    """The settings that bear on one case on one target."""

    default: Criteria
    floor: Tolerance | None = None  # the target's own
    override: Tolerance | None = None  # from the command line

    def criteria_for(self, own: Criteria | None) -> Criteria:
        """Returns the criteria of one output. `own` is what the config says of this very output."""
        named = own.with_rules_of(self.default) if own else self.default
        tolerance = self.override or (named.tolerance and named.tolerance.at_least(self.floor))
        covers_integers = bool(own and own.tolerance and not own.tolerance.is_zero)
        return Criteria(tolerance, named.rules, named.source, covers_integers)
