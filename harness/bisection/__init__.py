"""Finds the release or the commit at which a case went wrong, or was mended."""
