"""Options that several commands share."""

import argparse
from pathlib import Path
from typing import Any

from harness.configuration import SETTABLE, override, suite_options
from harness.options import Options

Parser = argparse.ArgumentParser | argparse._ArgumentGroup


def add_flag(parser: Parser, *names: str, help: str) -> None:
    """None when it is absent, so that a suite file can set it."""
    parser.add_argument(*names, action="store_true", default=None, help=help)


def add_roots(parser: Parser) -> None:
    parser.add_argument("roots", nargs="+", type=Path, metavar="ROOT", help="a case folder, or a tree of them")
    parser.add_argument(
        "-k",
        dest="patterns",
        action="append",
        metavar="PATTERN",
        help="only cases with this id, or whose id holds this text or matches this glob; repeatable",
    )


def add_config(parser: Parser) -> None:
    parser.add_argument("--config", type=Path, metavar="FILE", help="a suite file: targets, and defaults for options")


def add_limits(parser: Parser) -> None:
    parser.add_argument("--jobs", type=int, metavar="N", help="worker processes (default: the usable cores)")
    parser.add_argument(
        "--timeout", type=float, metavar="S", help=f"limit per case and target (default: {Options.timeout:g})"
    )


def add_allow_code(parser: Parser) -> None:
    add_flag(parser, "--allow-code", help="load model.py cases, which run as Python")


def add_tolerance(parser: Parser) -> None:
    parser.add_argument("--tolerance", type=float, metavar="X", help="relative max diff, over every other setting")


def add_cache_dir(parser: Parser) -> None:
    parser.add_argument(
        "--cache-dir", type=Path, metavar="DIR", help="for compiled models (default: your cache folder)"
    )


def add_cache(parser: Parser) -> None:
    add_cache_dir(parser)
    parser.add_argument("--cache-size", type=float, metavar="GB", help=f"its limit (default: {Options.cache_size:g})")
    add_flag(parser, "--no-cache", help="compile everything, and keep nothing")


def add_reports(parser: Parser) -> None:
    parser.add_argument("--json", type=Path, metavar="FILE", help="the whole report")
    parser.add_argument("--html", type=Path, metavar="FILE", help="one page that works offline")
    parser.add_argument("--junit", type=Path, metavar="FILE", help="for Jenkins and GitLab")
    parser.add_argument("--markdown", type=Path, metavar="FILE", help="for a job summary")
    parser.add_argument("--history", type=Path, metavar="DB", help="record the run there, and report what changed")
    parser.add_argument("--suite-id", metavar="ID", help="for the summary lines (default: MODEL)")
    parser.add_argument("--suite-name", metavar="TEXT", help="for the summary lines (default: model test)")
    add_flag(parser, "-v", "--verbose", help="show every case, and all that the engines printed")


def given_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {name: value for name, value in vars(arguments).items() if name in (*SETTABLE, "targets")}


def options_from(arguments: argparse.Namespace) -> Options:
    return override(suite_options(getattr(arguments, "config", None)), **given_options(arguments))
