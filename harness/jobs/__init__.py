"""One case on one target, from its files to its result."""
