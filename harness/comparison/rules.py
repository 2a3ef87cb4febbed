"""The table of rules that a case can name beside its tolerance, or in its place."""

from harness.comparison.rule import Rule

RULES: list[type[Rule]] = []
