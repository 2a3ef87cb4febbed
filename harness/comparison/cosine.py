"""The former home of `Cosine`."""

from harness.comparison.rules import Cosine

__all__ = ["Cosine"]
