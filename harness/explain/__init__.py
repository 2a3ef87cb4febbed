"""Finds the operator at fault, and writes a small case that shows it."""
