"""The commands that a red result suggests."""

import re
import shlex
from pathlib import Path

from harness.cases.case import Case
from harness.options import Options
from harness.results import Result


def rerun_command(program: str, roots: list[Path], result: Result, options: Options) -> str:
    pattern = _printable_pattern(result.case)
    words = [*map(_path, roots), *([f"-k={pattern}"] if pattern.startswith("-") else ["-k", pattern])]
    words += _shared_flags(result, options)
    words += ["--repeat", str(options.repeat)] * (options.repeat > 1)
    words += ["--known-failures", _path(options.known_failures)] if options.known_failures else []
    words += ["--allow-code"] * options.allow_code
    return f"{program} {shlex.join(words)}"


def explain_command(program: str, case: Case, result: Result, options: Options) -> str:
    # run_tests.py takes no verbs.
    command = "python -m harness" if program.endswith(".py") else program.removesuffix(" run")
    folder = case.folder.relative_to(Path.cwd()) if case.folder.is_relative_to(Path.cwd()) else case.folder
    return f"{command} explain {shlex.join([_path(folder), *_shared_flags(result, options)])}"


def _shared_flags(result: Result, options: Options) -> list[str]:
    words = ["--target", result.target]
    words += ["--config", _path(options.config)] if options.config else []
    words += ["--reference", options.reference] if options.reference else []
    words += ["--pad-tensors"] * options.pad_tensors
    words += ["--tolerance", repr(options.tolerance)] * (options.tolerance is not None)
    return words + ["--timeout", f"{options.timeout:g}"] * (options.timeout != Options.timeout)


def _path(path: Path) -> str:
    return f"./{path}" if str(path).startswith("-") else str(path)


def _printable_pattern(case_id: str) -> str:
    if case_id.isprintable():
        return case_id
    return "".join(char if char.isprintable() else "?" for char in re.sub(r"([*?[])", r"[\1]", case_id))
