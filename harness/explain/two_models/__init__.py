"""Explains a case that is compared against another model: where the two part."""
