"""Joins a suite file with the options given in a call, which win."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.config.options import RENDERERS, SETTABLE, Options
from harness.errors import BadInput, UsageError, suggestion

# What a suite file sets for the night's run, and a rerun of a few results must leave alone.
_IGNORED_BY_A_RERUN = {*RENDERERS, "history", "update_known_failures", "shard"}


def suite_options(config: str | os.PathLike[str] | None) -> Options:
    """Returns the options that a suite file sets, or the defaults if there is none. Raises UsageError."""
    if config is None:
        return Options()
    from harness.config.suite_file import read_suite_file

    try:
        return read_suite_file(Path(config))
    except BadInput as error:
        raise UsageError(str(error)) from None


def override(options: Options, targets: Sequence[str] | None = None, **given: Any) -> Options:
    """Applies a call's options, and checks them. Raises UsageError.

    It changes `options` in place, so that a caller can still report under them if they prove wrong.
    """
    for name, value in given.items():
        if name not in SETTABLE:
            raise UsageError(f"unknown option {name!r}; {suggestion(name, SETTABLE)}")
        if value is not None:
            setattr(options, name, Path(value) if SETTABLE[name].type == Path | None else value)
            options.given.add(name)
    if options.rerun or options.last_failed:
        for name in _IGNORED_BY_A_RERUN - options.given:
            setattr(options, name, getattr(Options, name))
    if isinstance(options.patterns, str):
        options.patterns = [options.patterns]
    if targets:
        names = [targets] if isinstance(targets, str) else dict.fromkeys(targets)
        options.targets = [replace(options.target_named(name), required=True) for name in names]
    else:
        # The suite's other targets are checked against these.
        apart = given.get("reference"), given.get("baseline")
        options.targets = [target for target in options.targets if target.name not in apart] or options.targets
    options.targets = [options.with_cache_folder(target) for target in options.targets]
    options.known_targets = {name: options.with_cache_folder(target) for name, target in options.known_targets.items()}
    options.check()
    return options
