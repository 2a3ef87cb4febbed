"""Files, YAML documents, limits and the machine. Knows nothing of models."""
