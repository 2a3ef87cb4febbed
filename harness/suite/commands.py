"""The commands that a red result suggests."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from harness.cases.case import Case
from harness.config.options import MEASUREMENT_OPTIONS, TIMING_OPTIONS, VERDICT_OPTIONS, Options, flag_for
from harness.results import Result


def rerun_command(command_prefix: str, roots: Sequence[Path], result: Result, options: Options) -> str:
    """Returns the command that runs this one result again, with the same verdict settings."""
    pattern = _printable_pattern(result.case)
    words = [*map(_path, roots), *([f"-k={pattern}"] if pattern.startswith("-") else ["-k", pattern])]
    words += ["--target", result.target, *_flags(options, VERDICT_OPTIONS), *(["--rerun"] if options.config else [])]
    return f"{command_prefix} {shlex.join(words)}"


def explain_command(command_prefix: str, case: Case, target: str, options: Options, of_costs: bool = False) -> str:
    """Returns the command that explains a case on a target: its failure or, with `of_costs`, its time and memory."""
    # run_tests.py takes no verbs.
    command = "python -m harness" if command_prefix.endswith(".py") else command_prefix.removesuffix(" run")
    folder = case.folder.relative_to(Path.cwd()) if case.folder.is_relative_to(Path.cwd()) else case.folder
    words = [
        _path(folder),
        "--target",
        target,
        *_flags(options, MEASUREMENT_OPTIONS + (TIMING_OPTIONS if of_costs else [])),
    ]
    return f"{command} explain {shlex.join(words)}"


def _flags(options: Options, names: list[str]) -> Iterator[str]:
    """Yields the flags for those of these options that were set, and for the suite file."""
    for name in ("config", *names):
        value = getattr(options, name)
        # A flag that gives the default may still override the suite file.
        overrides_the_file = options.config and name in options.given and value is not False and value is not None
        if value != getattr(Options, name) or overrides_the_file:
            yield flag_for(name)
            if value is not True:
                yield _path(value) if isinstance(value, Path) else str(value)


def _path(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)


def _printable_pattern(case_id: str) -> str:
    if case_id.isprintable():
        return case_id
    return "".join(char if char.isprintable() else "?" for char in re.sub(r"([*?[])", r"[\1]", case_id))
