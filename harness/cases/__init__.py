"""Folders to cases: discovery, one reader a layout, tensor files. Knows no engine."""
