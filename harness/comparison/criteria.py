"""What an output is held to, and which setting decides that."""

from dataclasses import dataclass

from harness.comparison.rule import Rule
from harness.comparison.tolerance import Tolerance


@dataclass(frozen=True)
class Criteria:
    """A tolerance, other rules, or both. All must hold."""

    tolerance: Tolerance | None
    rules: tuple[Rule, ...] = ()
    source: str = ""  # where the rules were named
    # Only an output's own tolerance lets integers, which are mostly indices, differ.
    covers_integers: bool = False


@dataclass(frozen=True)
class Policy:
    """The settings that bear on one case on one target."""

    default: Criteria
    floor: Tolerance | None = None  # the target's own
    override: Tolerance | None = None  # from the command line

    def criteria_for(self, own: Criteria | None) -> Criteria:
        """`own` is what the config says of this very output."""
        named = own or self.default
        tolerance = self.override or (named.tolerance and named.tolerance.at_least(self.floor))
        covers_integers = bool(own and own.tolerance and not own.tolerance.is_zero)
        return Criteria(tolerance, named.rules, named.source, covers_integers)
