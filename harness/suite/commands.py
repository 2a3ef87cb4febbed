"""The commands that a red result suggests."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from harness.cases.case import Case
from harness.config.options import TOLERANCES, Options, flag_for
from harness.results import Result

_VERDICT_OPTIONS = ["config", "reference", "pad_tensors", *TOLERANCES, "timeout", "repeat", "allow_code"]


def rerun_command(program: str, roots: list[Path], result: Result, options: Options) -> str:
    pattern = _printable_pattern(result.case)
    words = [*map(_path, roots), *([f"-k={pattern}"] if pattern.startswith("-") else ["-k", pattern])]
    words += [
        "--target",
        result.target,
        *_flags(options, [*_VERDICT_OPTIONS, "known_failures", "baseline", "max_slowdown"]),
    ]
    return f"{program} {shlex.join(words)}"


def explain_command(program: str, case: Case, target: str, options: Options) -> str:
    # run_tests.py takes no verbs.
    command = "python -m harness" if program.endswith(".py") else program.removesuffix(" run")
    folder = case.folder.relative_to(Path.cwd()) if case.folder.is_relative_to(Path.cwd()) else case.folder
    words = [_path(folder), "--target", target, *_flags(options, _VERDICT_OPTIONS)]
    return f"{command} explain {shlex.join(words)}"


def _flags(options: Options, names: list[str]) -> Iterator[str]:
    """The words that set those of these options that are not at their default."""
    for name in names:
        value = getattr(options, name)
        if value != getattr(Options, name):
            yield flag_for(name)
            if value is not True:
                yield _path(value) if isinstance(value, Path) else str(value)


def _path(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)


def _printable_pattern(case_id: str) -> str:
    if case_id.isprintable():
        return case_id
    return "".join(char if char.isprintable() else "?" for char in re.sub(r"([*?[])", r"[\1]", case_id))
