"""Explains a case whose numbers are right: why it is slower than on a baseline, or why it leaks."""
