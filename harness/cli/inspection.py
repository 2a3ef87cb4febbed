"""The commands that show what there is: `list`, `targets` and `cache`."""

import argparse

from harness.cases.case import Case
from harness.cases.discovery import discover
from harness.cli import arguments as shared
from harness.cli import terminal
from harness.engines.cache import MODEL, Cache
from harness.jobs.started import availability_of
from harness.reports.console import table
from harness.reports.text import counted, one_line
from harness.results import Exit
from harness.suite.last_failed import forget_last_failed
from harness.suite.selection import matching
from harness.tensors.dims import format_dims


def define_list(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `list`."""
    parser.set_defaults(command=list_cases)
    shared.add_roots(parser)
    shared.add_options(parser, "patterns")


def list_cases(arguments: argparse.Namespace) -> int:
    """Prints a table of the cases, without running them."""
    cases = matching([case for found in discover(arguments.roots).values() for case in found], arguments.patterns)
    if not cases:
        terminal.complain("no case found")
        return Exit.NOTHING_RAN
    rows = [[one_line(text) for text in (c.id, c.model.path.name if c.model else "", _outline(c))] for c in cases]
    terminal.show(f"{table(rows, ['case', 'model', 'tensors'])}\n\n{counted(len(cases), 'case')}")
    return Exit.OK


def _outline(case: Case) -> str:
    if case.problem:
        return f"blocked: {case.problem}"
    first = case.data_sets[0]
    inputs = (name if spec.dims is None else f"{name} {format_dims(spec.dims)}" for name, spec in first.inputs.items())
    parts = [f"{', '.join(inputs) or 'as in the model'} -> {', '.join(first.outputs) or 'as in the model'}"]
    if not first.inputs and not first.outputs:
        parts = ["as in the model"]
    if (count := len(case.data_sets) - bool(case.samples)) > 1:
        parts.append(counted(count, "data set"))
    if case.samples:
        parts.append(f"the samples in {case.data_set_of_samples.name}")
    if case.stream:
        parts.append(counted(case.stream.steps, "step"))
    return "; ".join(parts)


def define_targets(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `targets`."""
    parser.set_defaults(command=show_targets)
    shared.add_targets(parser, "also try this, such as llvm@0.26.0; repeatable")
    shared.add_config(parser)


def show_targets(arguments: argparse.Namespace) -> int:
    """Prints which targets work on this machine, and why not."""
    options = shared.options_from(arguments)
    options.add_plug_in_targets()
    targets = options.known_targets.values()
    answers = availability_of(targets)
    rows = []
    for target in targets:
        answer = answers[target.name]
        state = "builds only" if target.settings.only_compiles else "yes"
        rows.append([one_line(target.name), state if answer.available else "no", one_line(answer.detail)])
    terminal.show(table(rows, ["target", "available", "engine, or why not"]))
    return Exit.OK


def define_cache(parser: argparse.ArgumentParser) -> None:
    """Adds the arguments of `cache`."""
    parser.set_defaults(command=show_cache)
    parser.add_argument("action", nargs="?", choices=["show", "clear"], default="show", help="default: show")
    parser.add_argument("--clear", action="store_true", help="the same as the action `clear`")
    shared.add_options(parser, "cache_dir")
    shared.add_config(parser)


def show_cache(arguments: argparse.Namespace) -> int:
    """Prints what the cache holds, and clears it if asked to."""
    from harness.engines.builds.environments import clear_environments, environments_in

    cache = Cache(shared.options_from(arguments).cache_folder())
    environments = environments_in(cache.folder)
    entries = cache.entries()
    models = sum(entry.path.name.startswith(MODEL) for entry in entries)
    content = f"{counted(models, 'compiled model')}, {sum(entry.size for entry in entries) / 1e6:,.1f} MB"
    in_use: list[str] = []
    if arguments.clear or arguments.action == "clear":
        cache.clear()
        forget_last_failed(cache.folder)
        in_use = clear_environments(cache.folder)
        environments = {name: size for name, size in environments.items() if name not in in_use}
        content = f"removed {content}"
    if environments:
        content += f"; {counted(len(environments), 'environment')}"
    terminal.show(one_line(f"{cache.folder}: {content}"))
    for name, size in environments.items():
        terminal.show(one_line(f"  {name}: {size / 1e6:,.0f} MB"))
    for name in in_use:
        terminal.show(one_line(f"left {name} in place, as it is in use by a run"))
    return Exit.OK
