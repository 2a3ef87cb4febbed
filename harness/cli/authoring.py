"""The commands that write cases: `add`, `record` and `sweep`."""

import argparse
from collections import Counter
from dataclasses import replace
from pathlib import Path

from harness.authoring.recipe import InputRecipe, Recipe, SamplesRecipe, reference_for
from harness.cases.case import Stream, checked_share
from harness.cases.discovery import discover
from harness.cli import arguments as shared
from harness.cli import terminal
from harness.comparison.rules import Cosine
from harness.comparison.tolerance import TOLERANCE_KEYS
from harness.config.options import Options, flag_for
from harness.errors import BadInput, UsageError
from harness.models import kernel
from harness.models.formats import model_files
from harness.models.model import KernelInterface
from harness.reports.console import table
from harness.reports.progress import Observer, ProgressPrinter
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


def _input(text: str) -> tuple[str | None, str]:
    return (None, text) if text.endswith(".npz") and "=" not in text else _pair(text)


def _add_reference_options(parser: argparse.ArgumentParser) -> None:
    help = "gives the expected tensors (default: onnxruntime, or the format's own engine)"
    parser.add_argument("--reference", metavar="TARGET", help=help)
    shared.add_config(parser)
    shared.add_options(parser, "allow_code", *shared.LIMITS)


def define_add(parser: argparse.ArgumentParser) -> None:
    """Declares the arguments of `add`."""
    parser.set_defaults(command=add)
    parser.add_argument("model", type=Path, metavar="MODEL", help="a model file of any format")
    parser.add_argument("folder", type=Path, metavar="FOLDER", help="the case folder to make")
    for flag, metavar, help in (
        ("--dims", "NAME=1x3x224x224", "an input's dims"),
        ("--state", "OUTPUT=INPUT", "for a stream: an output that feeds an input at the next step; both may have a *"),
        ("--attribute", "NAME=VALUE", "for a kernel: a keyword argument"),
    ):
        parser.add_argument(flag, type=_pair, action="append", default=[], metavar=metavar, help=f"{help}; repeatable")
    help = "an input's values, in place of seeded ones, or an .npz file with those of several; repeatable"
    parser.add_argument("--input", type=_input, action="append", default=[], metavar="NAME=FILE", help=help)
    parser.add_argument(
        "--output", action="append", default=[], metavar="NAME", help="check this tensor too; repeatable"
    )
    for flag, kind, metavar, help in (
        ("--steps", int, "N", "make a stream of N steps"),
        ("--decode", int, "N", "for a decoder with a KV cache: a prompt, then greedy tokens, N steps in all"),
        ("--against", Path, "MODEL", "compare with this model at each run, in place of files"),
        ("--tolerance", float, "X", "the relative max diff to allow (default: what suits the precision)"),
        ("--cosine", float, "X", "the least cosine to allow, as for a quantized model"),
        ("--top-k", int, "K", "the K highest scores have to be at the expected indices"),
        (
            "--samples",
            Path,
            "PATH",
            "real inputs: a folder of .npz or .npy, one .npz, or a Python file with load_data()",
        ),
        ("--labels", Path, "FILE", "the samples' classes: one a line, or a sample's name and its class"),
        ("--share", float, "X", "the share of the samples that has to meet the bounds (default: all)"),
        ("--relative-accuracy", float, "X", "the share of the expected top-1 accuracy to keep (default: 0.99)"),
        ("--data-set", str, "NAME", "add a data set to the case that FOLDER already is"),
    ):
        parser.add_argument(flag, type=kind, metavar=metavar, help=help)
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="for the inputs (default: 0)")
    parser.add_argument("--link", action="store_true", help="point at the model instead of copying it")
    parser.add_argument("--npy", action="store_true", help="write tensors as .npy, for large ones")
    parser.add_argument("--weights", type=Path, metavar="FILE", help="for Caffe and Caffe2 (default: beside the model)")
    parser.add_argument("--control-flow", action="store_true", help="for an MNN model with branches or loops")
    shared.add_targets(parser, "try the case on this (default: llvm)")
    _add_reference_options(parser)
    shared.add_options(parser, *shared.CACHE)


class _AdvancesOnly(Observer):
    """Shows how far the samples are, and nothing else."""

    def __init__(self) -> None:
        self._printer = ProgressPrinter()

    def advanced(self, text: str) -> None:
        self._printer.advanced(text)


def add(arguments: argparse.Namespace) -> int:
    """Writes a case or a data set, and then runs the case on the targets."""
    from harness.authoring.adding import add_case, add_data_set

    options = shared.options_from(arguments)
    recipe = _recipe(arguments, options)
    progress = _AdvancesOnly()
    name = arguments.data_set
    draft = add_data_set(recipe, name, options) if name else add_case(recipe, options, progress.advanced)
    if draft.error:
        terminal.complain(f"error: {draft.error}")
        return Exit.USAGE if draft.is_usage_error else Exit.RED
    source = f"{recipe.against[0].path} on {recipe.against[1].name}" if recipe.against else recipe.reference.name
    lines = [
        f"wrote {arguments.folder / (arguments.data_set or '')}, with expected tensors from {draft.source or source}"
    ]
    lines += [f"note: {note}" for note in draft.notes] + [f"warning: {warning}" for warning in draft.warnings]
    terminal.show("\n".join(map(one_line, lines)) + "\n")
    # A suite file's reports and history are for its nightly run, not for this trial.
    report = run_suite([arguments.folder], options.for_verdicts_alone(["timeout", "allow_code"]), progress)
    terminal.show_report(report, summary=False)
    return report.exit_status


def _recipe(arguments: argparse.Namespace, options: Options) -> Recipe:
    inputs = _inputs(arguments)
    if arguments.seed < 0:
        raise UsageError("--seed must not be negative")
    try:
        cosine = None if arguments.cosine is None else Cosine(arguments.cosine).bound
    except ValueError as error:
        raise UsageError(f"--cosine: {error}") from None
    if arguments.top_k is not None and arguments.top_k < 1:
        raise UsageError("--top-k must be 1 or more")
    stream = _stream(arguments)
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
        top_k=arguments.top_k,
        must_be_able_to_fail=True,
        seed=arguments.seed,
        link=arguments.link,
        npy=arguments.npy,
        decode=arguments.decode,
        against=(against, reference_for(against, options)) if against else None,
        samples=_samples(arguments, options),
    )


def _inputs(arguments: argparse.Namespace) -> dict[str, InputRecipe]:
    inputs = {}
    for name, text in arguments.dims:
        try:
            inputs[name] = InputRecipe(parse_dims(text))
        except ValueError as error:
            raise UsageError(f"--dims {name}: {error}") from None
    for name, file in arguments.input:
        path = Path(file).expanduser()
        for each in [name] if name else _arrays_in(path):
            inputs.setdefault(each, InputRecipe()).file = path
    return inputs


def _arrays_in(path: Path) -> list[str]:
    from harness.tensors.archives import Archive

    with Archive(path) as archive:
        if not archive.names:
            raise BadInput("holds no array", path)
        return archive.names


def _samples(arguments: argparse.Namespace, options: Options) -> SamplesRecipe | None:
    from harness.authoring.sample_sources import is_a_loader

    def given(*names: str) -> list[str]:
        return [flag_for(name) for name in names if getattr(arguments, name) not in (None, [])]

    if not arguments.samples:
        if stray := given("labels", "share", "relative_accuracy"):
            raise UsageError(f"{stray[0]} needs --samples")
        return None
    if clashing := given("input", "steps", "state", "decode", "data_set"):
        raise UsageError(f"{clashing[0]} does not go with --samples, which hold all of a new case's inputs")
    if arguments.dims and arguments.model.suffix != ".py":  # a kernel's inputs get their names and their order so
        raise UsageError("--dims does not go with --samples, as each sample has its own")
    if is_a_loader(arguments.samples) and not options.allow_code:
        raise UsageError(f"{arguments.samples.name} is code; pass --allow-code to run it")
    try:
        for name in ("share", "relative_accuracy"):
            if (bound := getattr(arguments, name)) is not None:
                checked_share(flag_for(name), bound)
    except ValueError as error:
        raise UsageError(str(error)) from None
    return SamplesRecipe(arguments.samples, arguments.labels, arguments.share, arguments.relative_accuracy)


def _stream(arguments: argparse.Namespace) -> Stream | None:
    stream, most = None, limits.STREAM_STEPS
    if arguments.state or arguments.steps is not None:
        if not 1 <= (arguments.steps or 0) <= most:
            raise UsageError(f"a stream needs --steps, from 1 to {most:,}")
        stream = Stream(arguments.steps, dict(arguments.state))
    if arguments.decode is not None and (stream or arguments.against or not 2 <= arguments.decode <= most):
        raise UsageError(f"--decode is from 2 to {most:,}, and goes without --steps, --state and --against")
    return stream


def define_record(parser: argparse.ArgumentParser) -> None:
    """Declares the arguments of `record`."""
    parser.set_defaults(command=record)
    shared.add_roots(parser)
    parser.add_argument("--dry-run", action="store_true", help="show how far each tensor would move, and write nothing")
    shared.add_options(parser, "patterns", *TOLERANCE_KEYS, "known_failures")
    _add_reference_options(parser)


def record(arguments: argparse.Namespace) -> int:
    """Refreshes the expected tensors of the selected cases, and shows how far each has moved."""
    from harness.authoring.drafting import Draft
    from harness.authoring.recording import record_cases

    options = shared.options_from(arguments)
    all_cases = [case for found in discover(arguments.roots).values() for case in found]
    cases = matching(all_cases, options.patterns)
    if not cases:
        terminal.complain("no case found")
        return Exit.NOTHING_RAN
    done: dict[str, Draft] = {}
    interrupted = False
    try:
        record_cases(cases, all_cases, options, arguments.dry_run, done, ProgressPrinter().advanced)
    except KeyboardInterrupt:
        interrupted = True
    recorded = sorted(done.items())
    action = "would be rewritten" if arguments.dry_run else "rewritten"
    rows = [
        [*map(one_line, (case, move.file, move.distance)), action if move.outdated else "kept"]
        for case, draft in recorded
        for move in draft.movements
    ]
    lines = [f"warning: {case}: {warning}" for case, draft in recorded for warning in draft.warnings]
    lines += [f"error: {case}: {draft.error}" for case, draft in recorded if draft.error]
    lines.append(f"{sum(row[-1] == action for row in rows)} of {counted(len(rows), 'tensor')} {action}")
    if rows:
        terminal.show(table(rows, ["case", "file", "moves by (relative max diff, or its rule's figure)", ""]) + "\n")
    if interrupted:
        lines.append(f"interrupted after {len(recorded)} of {counted(len(cases), 'case')}; the others are as they were")
    terminal.show("\n".join(map(one_line, lines)))
    if interrupted:
        return Exit.INTERRUPTED
    return Exit.RED if any(draft.error for draft in done.values()) else Exit.OK


def define_sweep(parser: argparse.ArgumentParser) -> None:
    """Declares the arguments of `sweep`."""
    parser.set_defaults(command=sweep)
    parser.add_argument("spec", type=Path, metavar="SPEC", help="a YAML spec; see configs/sweeps/")
    parser.add_argument("out", type=Path, metavar="OUT", help="the folder that gets one case for each combination")
    _add_reference_options(parser)


def sweep(arguments: argparse.Namespace) -> int:
    """Writes the cases of a spec, and shows what became of them."""
    from harness.authoring import sweeping

    states: Counter[str] = Counter()
    for swept in sweeping.sweep(arguments.spec, arguments.out, shared.options_from(arguments)):
        states[swept.state] += 1
        if swept.remark:
            terminal.show(one_line(f"{swept.name}: {swept.state}: {swept.remark}"))
    terminal.show(one_line(f"{arguments.out}: {', '.join(f'{count} {state}' for state, count in states.items())}"))
    return Exit.RED if states["failed"] else Exit.OK
