"""onnxruntime takes settings that do nothing, and moves nodes to the CPU, without a word. These checks notice both."""

import functools
import mmap
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import onnx
import onnxruntime

from harness.engines.onnxruntime import CPU, DISABLED_OPTIMIZERS_ENTRY, OnnxRuntimeSettings
from harness.engines.onnxruntime.sessions import VERBOSE, captured_log, new_session
from harness.errors import BadInput, Unavailable, Unsupported, listing, suggestion
from harness.models.graphs.graph import Graph

_PLACEMENT = re.compile(r"placed on \[(\w+)\]\. Number of nodes: (\d+)")
_APPLIED = re.compile(r"GraphTransformer (\S+) modified: (\d)")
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
# The keys of a session's configuration. Those of a single run, such as `memory.*`, have other first words.
_ENTRY = re.compile(r"(session|optimization|mlas|ep(\.(?P<provider>\w+)(?=\.))?)\..+")
_SWITCH = re.compile(r"(?!ep\.).*\.(disable|enable|allow|use|set|force|strict)_(?!specified_)\w+")
_PROBE = '<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) { y = Relu (x) }'


def refuse_ignored_settings(name: str, settings: OnnxRuntimeSettings) -> None:
    """Raises BadInput for a setting that onnxruntime would silently ignore."""
    release = f"onnxruntime {onnxruntime.__version__}"
    if settings.provider == CPU and settings.options:
        raise BadInput(
            f"target {name}: the CPU provider has no options, so {listing(settings.options)} would do nothing"
        )
    if settings.device and settings.gpu is None:
        raise BadInput(f"target {name}: `device` does nothing for {settings.provider}")
    if unknown := [key for key in settings.options if not _is_in_the_library(f"{key}\0")]:
        raise BadInput(f"target {name}: `options` has {listing(unknown)}, which {release} does not know")
    for key in settings.session:
        if why := _why_ignored(key, settings):
            raise BadInput(f"target {name}: `session` has {key}, which {release} would ignore: {why}")
    known = optional_optimizers(settings) if settings.optimizers_off else None
    if known is not None and (unknown := [each for each in settings.optimizers_off if each not in known]):
        cause = (
            f"{release} has no optimizer {unknown[0]} that it would run with these settings and that can be turned off"
        )
        raise BadInput(f"target {name}: {cause}; {suggestion(unknown[0], known)}")


def _why_ignored(key: str, settings: OnnxRuntimeSettings) -> str | None:
    """Says why onnxruntime would pass over this entry of a session's configuration."""
    entry, provider = _ENTRY.fullmatch(key), settings.provider
    if hasattr(onnxruntime.SessionOptions, key.removeprefix("session.")):
        return "that is an attribute of SessionOptions, and no entry; see `opt_level` and --threads"
    if not entry or not _is_in_the_library(f"\0{key}\0"):
        whole = f"session.{key}"
        return f"did you mean {whole}?" if _is_in_the_library(f"\0{whole}\0") else "it has no such entry"
    if entry["provider"] not in (None, "dynamic") and not provider.lower().startswith(entry["provider"]):
        return f"that entry is not for {provider}"
    if key.startswith("optimization.") and settings.opt_level == 0:
        return "no optimizer runs at `opt_level` 0"
    if _SWITCH.fullmatch(key) and settings.session_entries[key] not in ("0", "1"):
        return f"it takes 0 or 1, and not {settings.session[key]!r}"
    return None


@functools.cache
def _is_in_the_library(text: str) -> bool:
    """onnxruntime lists none of its keys, but it can only know one that stands in its code, between zero bytes."""
    for path in Path(onnxruntime.__file__).parent.glob("capi/*onnxruntime*"):
        if ".so" in path.suffixes or path.suffix == ".dylib":
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as code:
                if code.find(text.encode()) >= 0:
                    return True
    return False


def optional_optimizers(settings: OnnxRuntimeSettings) -> list[str] | None:
    """Lists the transformers and rules that run with these settings, and that stop when they are turned off.

    None if no session starts with the settings, which each case will then show.
    """
    with suppress(Exception):  # its errors have no common base
        usual = _applied_to_a_probe(settings, disabled=[])
        forced = _applied_to_a_probe(settings, disabled=usual)
        optional = [name for name in usual if name not in forced]
        return optional + [rule for name in optional for rule in _RULES.get(name, ()) if _has_rule(rule)]
    return None


def _has_rule(name: str) -> bool:
    """A short name may stand in the library only as that of a C++ class."""
    return _is_in_the_library(f"{name}\0") or _is_in_the_library(f"{len(name)}{name}E")


def _applied_to_a_probe(settings: OnnxRuntimeSettings, disabled: list[str]) -> list[str]:
    """Lists the transformers that run on a small model when these are turned off, in place of the target's choice."""
    session = {key: value for key, value in settings.session.items() if key != DISABLED_OPTIMIZERS_ENTRY}
    settings = replace(settings, session=session, disabled_optimizers=tuple(disabled))
    with captured_log() as log:
        new_session(Graph(onnx.parser.parse_model(_PROBE)), settings, severity=VERBOSE)
    return list(dict.fromkeys(name for name, _ in _APPLIED.findall("\n".join(log))))


def transformers_in(log: list[str], optional: Collection[str]) -> list[str]:
    """Lists the optional transformers that changed the graph. Each is followed by its rules, the more exact answer."""
    changed = [name for name, modified in _APPLIED.findall("\n".join(log)) if modified == "1"]
    return list(dict.fromkeys(name for each in changed for name in (each, *_RULES.get(each, ())) if name in optional))


def placement_notes(log: list[str], settings: OnnxRuntimeSettings) -> list[str]:
    """Says how many nodes the provider took, by a session's verbose log. Raises unless it took enough of them."""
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
