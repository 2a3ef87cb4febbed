"""Makes onnxruntime's sessions with a target's settings, and collects what they log."""

import os
import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import onnxruntime

from harness.engines.onnxruntime import OnnxRuntimeSettings

VERBOSE, ERRORS_ONLY = 0, 3
_OPT_LEVELS = ("ORT_DISABLE_ALL", "ORT_ENABLE_BASIC", "ORT_ENABLE_EXTENDED", "ORT_ENABLE_ALL")
_WARNING_OR_WORSE = re.compile(r" \[[WEF]:onnxruntime")


def session_options(settings: OnnxRuntimeSettings, threads: int, severity: int) -> onnxruntime.SessionOptions:
    """Even a probe gets the target's entries: `session.set_denormal_as_zero` counts only in the first session."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, severity
    if settings.opt_level is not None:
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, _OPT_LEVELS[settings.opt_level])
    for key, value in settings.session_entries.items():
        options.add_session_config_entry(key, value)
    return options


def new_session(
    data: bytes, options: onnxruntime.SessionOptions, settings: OnnxRuntimeSettings
) -> onnxruntime.InferenceSession:
    return onnxruntime.InferenceSession(
        data,
        options,
        [settings.provider],
        [settings.provider_options],
        enable_fallback=False,
        disabled_optimizers=set(settings.optimizers_off),
    )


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
