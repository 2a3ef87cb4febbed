"""Makes flags of the options that `Options` declares, and options of the flags that were given."""

import argparse
import typing
from dataclasses import MISSING
from pathlib import Path
from typing import Any

from harness.config.options import SETTABLE, Flag, Group, Options, flag_for
from harness.config.overrides import override, suite_options

Parser = argparse.ArgumentParser | argparse._ArgumentGroup

LIMITS = ("jobs", "timeout")
CACHE = ("cache_dir", "cache_size", "no_cache")


def add_options(parser: Parser, *names: str) -> None:
    """Adds the flags of these options. One that is absent gives None, so that a suite file can set its option."""
    for name in names:
        declared = SETTABLE[name]
        flag: Flag = declared.metadata["flag"]
        how: dict[str, Any] = {"dest": name, "default": None, "help": flag.help}
        if flag.metavar is None:
            how |= {"action": "store_true"}
        elif declared.default is MISSING:
            how |= {"action": "append", "metavar": flag.metavar, "help": f"{flag.help}; repeatable"}
        else:
            how |= {"type": (typing.get_args(declared.type) or [declared.type])[0], "metavar": flag.metavar}
            if declared.default:
                shown = f"{declared.default:g}" if isinstance(declared.default, float) else declared.default
                how["help"] += f" (default: {shown})"
        parser.add_argument(*flag.names or [flag_for(name)], **how)


def options_in(group: Group) -> list[str]:
    """Lists the options in one section of `--help`."""
    return [name for name, declared in SETTABLE.items() if declared.metadata["flag"].group is group]


def add_roots(parser: Parser) -> None:
    """Adds the positional roots."""
    parser.add_argument("roots", nargs="+", type=Path, metavar="ROOT", help="a case folder, or a tree of them")


def add_targets(parser: Parser, purpose: str) -> None:
    """Adds `--target`, with `purpose` as its help."""
    parser.add_argument("--target", dest="targets", action="append", metavar="NAME", help=purpose)


def add_config(parser: Parser) -> None:
    """Adds `--config`."""
    parser.add_argument("--config", type=Path, metavar="FILE", help="a suite file: targets, and defaults for options")


def given_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """Picks the options of a run out of the parsed arguments."""
    return {name: value for name, value in vars(arguments).items() if name in (*SETTABLE, "targets")}


def options_from(arguments: argparse.Namespace) -> Options:
    """Makes the options from the suite file and the flags. Raises UsageError."""
    return override(suite_options(getattr(arguments, "config", None)), **given_options(arguments))
