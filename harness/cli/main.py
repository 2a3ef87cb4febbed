"""The `model-harness` command."""

import argparse
import sys

from harness.cli import authoring, bisect, explain, fuzz, history, inspection, merge, run, terminal
from harness.errors import HarnessError
from harness.results import Exit
from harness.version import VERSION

_VERBS = {
    "run": (run.define, "run the cases under the roots and report"),
    "list": (inspection.define_list, "show the cases without running them"),
    "targets": (inspection.define_targets, "show which targets work on this machine, and why not"),
    "add": (authoring.define_add, "make a case folder from a model, and try it"),
    "record": (authoring.define_record, "refresh expected tensors after an intended change"),
    "sweep": (authoring.define_sweep, "expand a spec into a case for each combination of parameters"),
    "explain": (explain.define, "name the operator at fault, and write a minimal reproducer"),
    "fuzz": (fuzz.define, "generate small models, and write a case for each fault that they show"),
    "bisect": (bisect.define, "name the release or the commit that broke, mended or slowed a case"),
    "history": (history.define, "list past runs, follow one case, or compare two runs"),
    "merge": (merge.define, "join the JSON reports of a suite's shards into one"),
    "cache": (inspection.define_cache, "show or clear the compile cache"),
}


def main() -> int:
    """Runs the command that the arguments name, and returns its exit status."""
    parser = argparse.ArgumentParser(prog="model-harness", description="Regression tests for neural-network models.")
    parser.add_argument("--version", action="version", version=f"model-harness {VERSION}")
    verbs = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (define, summary) in _VERBS.items():
        define(
            verbs.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.", allow_abbrev=False)
        )
    terminal.set_up()
    # Only a verb's own parser can take options between its positional arguments.
    verb = verbs.choices.get(sys.argv[1]) if len(sys.argv) > 1 else None
    arguments = verb.parse_intermixed_args(sys.argv[2:]) if verb else parser.parse_args()
    try:
        return int(arguments.command(arguments))
    except (HarnessError, OSError) as error:
        terminal.complain(f"error: {error}")
        return Exit.USAGE
    except KeyboardInterrupt:
        terminal.complain("interrupted")
        return Exit.INTERRUPTED
