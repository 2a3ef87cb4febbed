"""onnxruntime as an engine: a session for each set of dims."""

import re
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

import onnxruntime

from harness.engines.builds.build import BuildFailed
from harness.engines.onnxruntime import CPU, OnnxRuntimeSettings
from harness.engines.onnxruntime.checks import (
    optional_optimizers,
    placement_notes,
    refuse_ignored_settings,
    transformers_in,
)
from harness.engines.onnxruntime.profile import seconds_by_kernel
from harness.engines.onnxruntime.sessions import ERRORS_ONLY, VERBOSE, captured_log, new_session
from harness.engines.onnxruntime.values import runner_for
from harness.engines.protocol import Compile, Context, Program, graph_for
from harness.engines.targets import Target
from harness.errors import Unavailable, listing
from harness.models.graphs.graph import Graph
from harness.models.model import Model
from harness.tensors.signature import Tensors

_LATEST_IR_VERSION = re.compile(r"max supported IR version: (\d+)")


class OnnxRuntimeEngine:
    """Checks a target's settings once, and then makes session after session."""

    def __init__(self, target: Target) -> None:
        onnxruntime.disable_telemetry_events()
        self._target, self._settings = target, target.settings_as(OnnxRuntimeSettings)
        providers = onnxruntime.get_available_providers()
        if self._settings.provider not in providers:
            # A release that lacks it does so on every machine, so the target is not merely absent from this one.
            error = BuildFailed if target.build and target.build.version else Unavailable
            raise error(f"this build of onnxruntime has no {self._settings.provider}; it has: {listing(providers)}")
        refuse_ignored_settings(target.name, self._settings)
        self._optimizers = (optional_optimizers(self._settings) or []) if target.lists_passes else []
        self.version = f"onnxruntime {onnxruntime.__version__}"

    def prepare(self, model: Model, inputs: Tensors, outputs: Sequence[str], context: Context) -> Compile:
        graph = graph_for(model, inputs, outputs)
        return partial(self._program, graph, graph.output_names[: len(outputs)], context.cores())

    def _program(self, graph: Graph, outputs: list[str], threads: int) -> Program:
        try:
            return self._start_session(graph, outputs, threads)
        except Exception as error:  # its errors have no common base
            if not (self._target.is_reference and (latest := _LATEST_IR_VERSION.search(str(error)))):
                raise
        # A target that refuses a model has failed it, but a reference need only give its values. A later IR version
        # only adds dtypes, which a release that lacks them refuses by themselves.
        graph = graph.copy()
        graph.proto.ir_version = int(latest[1])
        return self._start_session(graph, outputs, threads)

    def _start_session(self, graph: Graph, outputs: list[str], threads: int) -> Program:
        provider = self._settings.provider
        # Only the verbose log says where the nodes went, and which transformers changed them.
        is_verbose = provider != CPU or self._target.lists_passes
        with captured_log() if is_verbose else nullcontext(list[str]()) as log:
            session = new_session(
                graph, self._settings, threads, VERBOSE if is_verbose else ERRORS_ONLY, self._target.profiles
            )
        if provider not in session.get_providers():
            raise Unavailable(f"onnxruntime could not start its {provider}")
        notes = [] if provider == CPU else placement_notes(log, self._settings)
        profile = partial(seconds_by_kernel, session) if self._target.profiles else None
        passes = transformers_in(log, self._optimizers)
        # A session keeps a model that it is given as bytes, and not one that it reads from a file.
        kept = len(getattr(session, "_model_bytes", None) or b"")
        return Program(runner_for(session, outputs), notes=notes, passes=passes, spare_bytes=kept, profile=profile)
