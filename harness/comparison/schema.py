"""The keys with which a YAML file sets a tolerance, names a rule, or describes a known failure."""

from typing import Any, Self

import pydantic

from harness.comparison.rule import Rule
from harness.comparison.rules import RULES
from harness.comparison.symptoms import KnownFailure, Symptom
from harness.comparison.tolerance import TOLERANCE_KEYS, Criteria, Tolerance
from harness.results import FailureKind, Stage
from harness.support.documents import KeyFault, OneOrMore, Settings


class ToleranceSettings(Settings):
    """The keys of a tolerance: `tolerance`, or `rtol` and `atol`."""

    tolerance: float | None = None
    rtol: float | None = None
    atol: float | None = None

    @pydantic.model_validator(mode="after")
    def _usable(self) -> Self:
        try:
            self.given_tolerance("")
        except ValueError as error:
            key = next(key for key in TOLERANCE_KEYS if getattr(self, key) is not None)
            raise KeyFault(key, str(error)) from None
        return self

    def given_tolerance(self, source: str) -> Tolerance | None:
        """Returns the tolerance that the keys set, if any."""
        return Tolerance.given(source, self.tolerance, self.rtol, self.atol)


_RULE_KEYS: dict[str, Any] = {rule.key: (float | None, None) for rule in RULES}
_WithRuleKeys: Any = pydantic.create_model("_WithRuleKeys", __base__=ToleranceSettings, **_RULE_KEYS)


class CriteriaSettings(_WithRuleKeys):
    """The keys of a tolerance, and a key for each rule in `RULES`."""

    @pydantic.model_validator(mode="after")
    def _rules_usable(self) -> Self:
        self._rules()
        return self

    def criteria(self, source: str) -> Criteria | None:
        """Returns the criteria that the keys set, if any."""
        tolerance, rules = self.given_tolerance(source), self._rules()
        return Criteria(tolerance, rules, source) if tolerance or rules else None

    def _rules(self) -> tuple[Rule, ...]:
        rules = []
        for rule in RULES:
            if (bound := getattr(self, rule.key)) is not None:
                try:
                    rules.append(rule(bound))
                except ValueError as error:
                    raise KeyFault(rule.key, str(error)) from None
        return tuple(rules)


class _SymptomSettings(Settings):
    """The fields of a `Symptom`."""

    kind: FailureKind | None = None
    tensors: OneOrMore = []
    data_sets: OneOrMore = []
    operators: OneOrMore = []
    operator: str = ""
    error: str = ""
    signal: str = ""
    got: str = ""
    step: pydantic.NonNegativeInt = 0
    elements: pydantic.PositiveInt | None = None
    off_by: dict[str, float] = {}
    varies: bool = False
    samples: OneOrMore = []

    def symptom(self) -> Symptom:
        given = {name: getattr(self, name) for name in _SymptomSettings.model_fields}
        given.update((name, tuple(given[name])) for name in ("tensors", "data_sets", "operators", "samples"))
        return Symptom(**given)


class KnownFailureSettings(_SymptomSettings):
    """A known failure: its first symptom stands beside its stage, and any others under `also`."""

    stage: Stage
    reason: str = ""
    also: list[_SymptomSettings] = []

    def known_failure(self) -> KnownFailure:
        """Returns the known failure that the keys describe."""
        symptoms = [given.symptom() for given in (self, *self.also) if given.symptom() != Symptom()]
        # With only wrong outputs under `also`, an earlier stage still stands for the error that happens there.
        are_all_of_outputs = symptoms and all(symptom.is_of_an_output for symptom in symptoms)
        if are_all_of_outputs and self.stage is not Stage.COMPARE and self.symptom() == Symptom():
            symptoms.insert(0, Symptom())
        return KnownFailure(self.stage, self.reason, tuple(symptoms))
