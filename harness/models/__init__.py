"""Model files to graphs that an engine can take."""
