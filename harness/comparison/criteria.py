"""The criteria that an output must meet, and which setting decides them."""

from dataclasses import dataclass, replace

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
