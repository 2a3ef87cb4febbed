"""The commands that write cases: `add`, `record` and `sweep`."""

import argparse
from collections import Counter
from dataclasses import replace
from pathlib import Path

from harness.authoring.recipe import InputRecipe, Recipe
from harness.cases.case import Stream
from harness.cases.discovery import discover
from harness.cli import arguments as shared
from harness.cli import terminal
from harness.comparison.cosine import Cosine
from harness.comparison.tolerance import TOLERANCE_KEYS
from harness.config.options import Options
from harness.errors import UsageError
from harness.models import kernel
from harness.models.formats import model_files
from harness.models.model import KernelInterface
from harness.reports.console import table
from harness.reports.text import counted, one_line
from harness.results import Exit
from harness.runner import run_suite
from harness.suite.selection import matching
from harness.support import limits
from harness.support.settings import typed
from harness.tensors.dims import parse_dims


def _pair(text: str) -> tuple[str, str]:
    name, _, value = text.partition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name, value


def _add_reference_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--reference",
        metavar="TARGET",
        help="gives the expected tensors (default: onnxruntime, or the format's own engine)",
    )
    shared.add_config(parser)
    shared.add_options(parser, "allow_code", *shared.LIMITS)


def define_add(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=add)
    parser.add_argument("model", type=Path, metavar="MODEL", help="a model file of any format")
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="the case folder to make")
    for flag, metavar, help in (
        ("--dims", "NAME=1x3x224x224", "an input's dims"),
        ("--input", "NAME=FILE", "an input's values, in place of seeded ones"),
        ("--state", "OUTPUT=INPUT", "for a stream: an output that feeds an input at the next step; both may have a *"),
        ("--attribute", "NAME=VALUE", "for a kernel: a keyword argument"),
    ):
        parser.add_argument(flag, type=_pair, action="append", default=[], metavar=metavar, help=f"{help}; repeatable")
    parser.add_argument(
        "--output", action="append", default=[], metavar="NAME", help="check this tensor too; repeatable"
    )
    parser.add_argument("--steps", type=int, metavar="N", help="make a stream of N steps")
    parser.add_argument(
        "--decode",
        type=int,
        metavar="N",
        help="for a decoder with a KV cache: a prompt, then greedy tokens, N steps in all",
    )
    parser.add_argument(
        "--against", type=Path, metavar="MODEL", help="compare with this model at each run, in place of files"
    )
    parser.add_argument(
        "--tolerance",
        type=float,
        metavar="X",
        help="the relative max diff to allow (default: what suits the precision)",
    )
    parser.add_argument("--cosine", type=float, metavar="X", help="the least cosine to allow, as for a quantized model")
    parser.add_argument("--data-set", metavar="NAME", help="add a data set to the case that FOLDER already is")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="for the inputs (default: 0)")
    parser.add_argument("--link", action="store_true", help="point at the model instead of copying it")
    parser.add_argument("--npy", action="store_true", help="write tensors as .npy, for large ones")
    parser.add_argument("--weights", type=Path, metavar="FILE", help="for Caffe and Caffe2 (default: beside the model)")
    parser.add_argument("--control-flow", action="store_true", help="for an MNN model with branches or loops")
    shared.add_targets(parser, "try the case on this (default: llvm)")
    _add_reference_options(parser)
    shared.add_options(parser, *shared.CACHE)


def add(arguments: argparse.Namespace) -> int:
    from harness.authoring.adding import add_case
    from harness.authoring.data_sets import add_data_set

    options = shared.options_from(arguments)
    recipe = _recipe(arguments, options)
    if arguments.data_set:
        drafted = add_data_set(recipe, arguments.data_set, options)
    else:
        drafted = add_case(recipe, options.timeout)
    if drafted.error:
        terminal.complain(f"error: {drafted.error}")
        return Exit.USAGE if drafted.wrong_call else Exit.RED
    source = f"{recipe.against[0].path} on {recipe.against[1].name}" if recipe.against else recipe.reference.name
    lines = [f"wrote {arguments.folder / (arguments.data_set or '')}, with expected tensors from {source}"]
    lines += [f"note: {note}" for note in drafted.notes] + [f"warning: {warning}" for warning in drafted.warnings]
    terminal.show("\n".join(map(one_line, lines)) + "\n")
    # A suite file's reports and history are for its nightly run, not for this trial.
    report = run_suite([arguments.folder], options.for_verdicts_alone(["timeout", "allow_code"]))
    terminal.show_report(report, summary=False)
    return report.exit_status


def _recipe(arguments: argparse.Namespace, options: Options) -> Recipe:
    from harness.authoring.adding import reference_for

    inputs: dict[str, InputRecipe] = {}
    for name, text in arguments.dims:
        try:
            inputs[name] = InputRecipe(parse_dims(text))
        except ValueError as error:
            raise UsageError(f"--dims {name}: {error}") from None
    for name, file in arguments.input:
        inputs.setdefault(name, InputRecipe()).file = Path(file).expanduser()
    if arguments.seed < 0:
        raise UsageError("--seed must not be negative")
    try:
        cosine = None if arguments.cosine is None else Cosine(arguments.cosine).bound
    except ValueError as error:
        raise UsageError(f"--cosine: {error}") from None
    stream = None
    if arguments.state or arguments.steps is not None:
        if not 1 <= (arguments.steps or 0) <= limits.STREAM_STEPS:
            raise UsageError(f"a stream needs --steps, from 1 to {limits.STREAM_STEPS:,}")
        stream = Stream(arguments.steps, dict(arguments.state))
    if arguments.decode is not None and (
        stream or arguments.against or not 2 <= arguments.decode <= limits.STREAM_STEPS
    ):
        raise UsageError(
            f"--decode is from 2 to {limits.STREAM_STEPS:,}, and goes without --steps, --state and --against"
        )
    model = replace(model_files(arguments.model, arguments.weights), control_flow=arguments.control_flow)
    if model.format == kernel.FORMAT:
        if not inputs and not arguments.data_set:
            raise UsageError("a kernel declares no inputs; give --dims NAME=2x3 for each, in its arguments' order")
        interface = KernelInterface(tuple(inputs), tuple(arguments.output or ["y"]), typed(dict(arguments.attribute)))
        model = replace(model, kernel=interface)
    elif arguments.attribute:
        raise UsageError("--attribute is for a kernel's model.py")
    reference = reference_for(model, options)
    against = model_files(arguments.against) if arguments.against else None
    return Recipe(
        model,
        reference,
        arguments.folder,
        inputs,
        arguments.output,
        stream,
        tolerance=arguments.tolerance,
        cosine=cosine,
        must_be_able_to_fail=True,
        seed=arguments.seed,
        link=arguments.link,
        npy=arguments.npy,
        decode=arguments.decode,
        against=(against, reference_for(against, options)) if against else None,
    )


def define_record(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=record)
    shared.add_roots(parser)
    parser.add_argument("--dry-run", action="store_true", help="show how far each tensor would move, and write nothing")
    shared.add_options(parser, "patterns", *TOLERANCE_KEYS, "known_failures")
    _add_reference_options(parser)


def record(arguments: argparse.Namespace) -> int:
    from harness.authoring.recording import record_cases
    from harness.authoring.refreshing import Recorded

    options = shared.options_from(arguments)
    everything = [case for found in discover(arguments.roots).values() for case in found]
    cases = matching(everything, options.patterns)
    if not cases:
        terminal.complain("no case found")
        return Exit.NOTHING_RAN
    recorded, interrupted = list[Recorded](), False
    try:
        record_cases(cases, everything, options, arguments.dry_run, recorded.append)
    except KeyboardInterrupt:
        interrupted = True
    recorded.sort(key=lambda each: each.case)
    action = "would be rewritten" if arguments.dry_run else "rewritten"
    rows = [
        [*map(one_line, (each.case, move.file, move.distance)), action if move.outdated else "kept"]
        for each in recorded
        for move in each.movements
    ]
    lines = [f"warning: {each.case}: {warning}" for each in recorded for warning in each.warnings]
    lines += [f"error: {each.case}: {each.error}" for each in recorded if each.error]
    lines.append(f"{sum(row[-1] == action for row in rows)} of {counted(len(rows), 'tensor')} {action}")
    if rows:
        terminal.show(table(rows, ["case", "file", "moves by (relative max diff, or its rule's figure)", ""]) + "\n")
    if interrupted:
        lines.append(f"interrupted after {len(recorded)} of {counted(len(cases), 'case')}; the others are as they were")
    terminal.show("\n".join(map(one_line, lines)))
    if interrupted:
        return Exit.INTERRUPTED
    return Exit.RED if any(each.error for each in recorded) else Exit.OK


def define_sweep(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=sweep)
    parser.add_argument("spec", type=Path, metavar="SPEC", help="a YAML spec; see configs/sweeps/")
    parser.add_argument("out", type=Path, metavar="OUT", help="the folder that gets one case for each combination")
    _add_reference_options(parser)


def sweep(arguments: argparse.Namespace) -> int:
    from harness.authoring import sweeping

    states: Counter[str] = Counter()
    for swept in sweeping.sweep(arguments.spec, arguments.out, shared.options_from(arguments)):
        states[swept.state] += 1
        if swept.remark:
            terminal.show(one_line(f"{swept.name}: {swept.state}: {swept.remark}"))
    terminal.show(one_line(f"{arguments.out}: {', '.join(f'{count} {state}' for state, count in states.items())}"))
    return Exit.RED if states["failed"] else Exit.OK
