"""The table of rules that a case can name beside its tolerance, or in its place."""

from harness.comparison import cosine, top_k
from harness.comparison.rule import Rule

RULES: list[type[Rule]] = [
    cosine.Cosine,
    top_k.TopK,
]
