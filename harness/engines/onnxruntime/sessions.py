"""Makes onnxruntime's sessions with a target's settings, and collects what they log."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import onnxruntime

from harness.engines.onnxruntime import OnnxRuntimeSettings
from harness.models.graphs.graph import Graph

VERBOSE, ERRORS_ONLY = 0, 3
_OPT_LEVELS = ("ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL")
_WARNING_OR_WORSE = re.compile(r" \[[WEF]:onnxruntime")


def new_session(
    graph: Graph, settings: OnnxRuntimeSettings, threads: int = 1, severity: int = ERRORS_ONLY, profiles: bool = False
) -> onnxruntime.InferenceSession:
    """Starts a session of the graph with a target's settings."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, severity
    if profiles:
        options.enable_profiling, options.profile_file_prefix = True, f"{tempfile.mkdtemp()}/profile"
    if settings.opt_level is not None:
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, _OPT_LEVELS[settings.opt_level])
    # Even a probe gets the target's entries: `session.set_denormal_as_zero` counts only in the first session.
    for key, value in settings.session_entries.items():
        options.add_session_config_entry(key, value)
    model, weights = graph.proto, {}
    if hasattr(options, "add_external_initializers_from_files_in_memory"):  # from 1.24
        # Weights go in beside the graph, which keeps it under protobuf's limit of 2 GB.
        weights = {key: np.frombuffer(graph.weights[key](), np.uint8) for _, key in graph.stubs()}
    else:
        model = graph.whole()
    if weights:
        sizes = [data.size for data in weights.values()]
        options.add_external_initializers_from_files_in_memory(list(weights), list(weights.values()), sizes)
    session = onnxruntime.InferenceSession(
        model.SerializeToString(),
        options,
        [settings.provider],
        [settings.provider_options],
        enable_fallback=False,
        disabled_optimizers=set(settings.optimizers_off),
    )
    session.external_weights = weights  # they must live as long as the session
    return session


@contextmanager
def captured_log() -> Iterator[list[str]]:
    """Collects the lines that native code writes to standard error. Warnings and errors still go on to it."""
    lines: list[str] = []
    original = os.dup(2)
    # In memory, since a full disk would cut the log short without a word.
    with os.fdopen(os.memfd_create("log"), "w+b") if sys.platform == "linux" else tempfile.TemporaryFile() as file:
        os.dup2(file.fileno(), 2)
        try:
            yield lines
        finally:
            os.dup2(original, 2)
            os.close(original)
            file.seek(0)
            lines += file.read().decode(errors="replace").splitlines()
            sys.stderr.writelines(f"{line}\n" for line in lines if _WARNING_OR_WORSE.search(line))
