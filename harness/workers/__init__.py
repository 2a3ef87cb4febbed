"""Isolated processes that carry out typed tasks. Knows nothing of models."""
