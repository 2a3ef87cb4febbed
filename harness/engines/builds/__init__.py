"""Runs a target on another build of its engine: a published release, or an environment of the user's own."""
