"""onnxruntime takes settings that do nothing, and moves nodes to the CPU, without a word. These checks notice both."""

import functools
import mmap
import os
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnxruntime

from harness.engines.onnxruntime import CPU, OnnxRuntimeSettings
from harness.errors import BadInput, Unavailable, Unsupported, listing

_PLACEMENT = re.compile(r"placed on \[(\w+)\]\. Number of nodes: (\d+)")
_MODIFIED = re.compile(r"GraphTransformer (\S+) modified: 1")
# The log names only the transformer that applies these rules. Each can be turned off by its own name.
_RULES = {
    "Level1_RuleBasedTransformer": (
        *("EliminateIdentity", "EliminateSlice", "UnsqueezeElimination", "EliminateDropout", "ExpandElimination"),
        *("CastElimination", "CastChainElimination", "PreShapeNodeElimination", "NoopElimination", "DivMulFusion"),
        *("FuseReluClip", "GemmSumFusion", "GemmTransposeFusion", "NotWhereFusion", "ConvAddFusion", "ConvMulFusion"),
        *("ConvBNFusion", "Pad_Fusion", "MatMul_BatchNormalization_Fusion", "LabelEncoderFusion"),
    ),
    "Level2_RuleBasedTransformer": ("ClipQuantRewrite", "ReluQuantRewrite", "GemmTransposeFusion"),
}
_WARNING_OR_WORSE = re.compile(r" \[[WEF]:onnxruntime")


def refuse_idle_settings(name: str, settings: OnnxRuntimeSettings) -> None:
    """Raises BadInput."""
    if settings.provider == CPU and settings.options:
        raise BadInput(
            f"target {name}: the CPU provider has no options, so {listing(settings.options)} would do nothing"
        )
    if settings.device and settings.gpu is None:
        raise BadInput(f"target {name}: `device` does nothing for {settings.provider}")
    for key in ("options", "session", "disabled_optimizers"):
        if unknown := [word for word in getattr(settings, key) if not _is_in_the_library(word)]:
            version = onnxruntime.__version__
            raise BadInput(f"target {name}: `{key}` has {listing(unknown)}, which onnxruntime {version} does not know")


@functools.cache
def _is_in_the_library(word: str) -> bool:
    """onnxruntime lists none of these names, but it can only know one that stands in its code.

    There a name ends with a zero byte or, as the name of a C++ class, with an E.
    """
    # These are put together at run time.
    word = re.sub(r"^Level\d(?=_RuleBased)|_\w+ExecutionProvider$|(?<=Fusion)L\d$", "", word)
    for path in Path(onnxruntime.__file__).parent.glob("capi/*onnxruntime*"):
        if ".so" in path.suffixes or path.suffix == ".dylib":
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as code:
                if any(code.find(spelling.encode()) >= 0 for spelling in (f"{word}\0", f"{len(word)}{word}E")):
                    return True
    return False


@contextmanager
def captured_log() -> Iterator[list[str]]:
    """Collects the lines that native code writes to standard error. Warnings and errors still go on to it."""
    lines: list[str] = []
    original = os.dup(2)
    with tempfile.TemporaryFile() as file:
        os.dup2(file.fileno(), 2)
        try:
            yield lines
        finally:
            os.dup2(original, 2)
            os.close(original)
            file.seek(0)
            lines += file.read().decode(errors="replace").splitlines()
            sys.stderr.writelines(f"{line}\n" for line in lines if _WARNING_OR_WORSE.search(line))


def transformers_in(log: list[str]) -> list[str]:
    """Those that changed the graph. A transformer's rules follow it, as they are the more exact answer."""
    changed = _MODIFIED.findall("\n".join(log))
    return list(
        dict.fromkeys(name for each in changed for name in (each, *_RULES.get(each, ())) if _is_in_the_library(name))
    )


def placement_notes(log: list[str], settings: OnnxRuntimeSettings) -> list[str]:
    """From the verbose log of a session's start. Raises unless the provider took enough of the model."""
    nodes: Counter[str] = Counter()
    for provider, count in _PLACEMENT.findall("\n".join(log)):
        nodes[provider] += int(count)
    taken, total = nodes[settings.provider], nodes.total()
    if not taken:
        raise Unavailable(f"{settings.provider} took none of the model's {total} nodes, so it would not be tested")
    if taken == total:
        return []
    share = f"{settings.provider} took {taken} of {total} nodes"
    if not settings.cpu_fallback:
        raise Unsupported(f"{share}, and the target has `cpu_fallback: false`")
    return [f"{share}; the others ran on the CPU"]
