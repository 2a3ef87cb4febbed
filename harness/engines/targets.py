"""How an engine describes itself, and a target: an engine with its settings. All of it is plain data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

from harness.comparison.tolerance import Tolerance
from harness.engines.builds.build import Build
from harness.engines.cache import Cache
from harness.engines.protocol import Engine
from harness.models.model import GRAPH, Format


@dataclass(frozen=True)
class EngineSettings:
    """An engine's subclass has a field for each key that a suite file may give its targets."""

    @property
    def only_compiles(self) -> bool:
        return False

    def as_written(self) -> Self:
        """Returns these settings with the optimiser off, so that each node is computed as the model writes it."""
        return self

    def without_passes(self, names: Sequence[str]) -> Self | None:
        """Returns these settings with these passes of the optimiser off, if the engine can do that."""
        return None

    @property
    def package(self) -> str | None:
        """The package on the index whose releases have these settings, if it is not the engine's usual one."""
        return None

    @property
    def summary(self) -> str:
        """What a bug report should say of these settings, in Markdown."""
        return ""

    @property
    def fixes_shapes(self) -> bool:
        """Whether the engine makes the case's shapes constant in a graph, so that a reproducer has to as well."""
        return False

    @property
    def plainer_target(self) -> tuple[str, str] | None:
        """A built-in target whose results differ from this one's only by rounding, and the cause of that."""
        return None

    @property
    def gpu(self) -> int | None:
        """The number of the local GPU that the target runs on."""
        return None

    @property
    def remote_device(self) -> str | None:
        """A name for the device elsewhere that the target runs on."""
        return None


SettingsT = TypeVar("SettingsT", bound=EngineSettings)


@dataclass(frozen=True)
class EngineKind:
    """All that the parent process knows of an engine. Only `start` imports it, and only a worker calls that."""

    name: str
    # Raises Unavailable if this machine cannot run the target, and BadInput for a setting that does nothing.
    start: Callable[["Target"], Engine] = field(repr=False, compare=False)
    formats: tuple[str, ...] = (GRAPH,)
    settings: type[EngineSettings] = field(default=EngineSettings, repr=False)
    # Its built-in targets by name. With none, it has one of its own name, with the default settings.
    targets: Mapping[str, EngineSettings] = field(default_factory=dict, repr=False, compare=False)
    extra: str | None = None  # installs it
    converter: str | None = field(default=None, repr=False)  # the target that converts other formats for this engine
    must_be_named: bool = field(default=False, repr=False)  # a suite file's keys alone never choose it
    # As a reference it calls the code that the target's worker has loaded, and so has to stay in that process.
    runs_in_the_worker: bool = field(default=False, repr=False)
    # For other builds: its name on the package index and in Python, and what its releases need beside it.
    package: str | None = field(default=None, repr=False)
    module: str | None = field(default=None, repr=False)
    pins: tuple[tuple[str, str | None], ...] = field(default=(), repr=False)  # each for the releases before a version
    path_variables: tuple[str, ...] = field(default=(), repr=False)  # lead to a build, so another does not inherit them
    # For a description from another package: its name, and the folder that holds it. Other builds import it from there.
    adapter: tuple[str, Path] | None = field(default=None, repr=False)
    # Set in the environment before the engine is imported: fixed ones, and those that take the number of threads.
    variables: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)
    thread_variables: tuple[str, ...] = field(default=(), repr=False)
    has_a_profiler: bool = field(default=False, repr=False)  # its programs can have a `profile`
    # A Jinja template, or its file, for the lines of a reproducer that run the model on the engine alone.
    reproducer: str | Path | None = field(default=None, repr=False)
    # Regular expressions on the engine's own errors: what to leave out of a message, and the operators that it lacks.
    noise: str | None = field(default=None, repr=False)
    missing_operators: str | None = field(default=None, repr=False)
    # Where an error shows the operator that the engine was working on: in its text, or in a variable of its traceback.
    failing_operator: str | None = field(default=None, repr=False)
    operator_variables: tuple[str, ...] = field(default=(), repr=False)

    def built_in_targets(self) -> list["Target"]:
        """Returns the engine's targets that need no suite file."""
        named = self.targets or {self.name: self.settings()}
        return [Target(name, self, settings) for name, settings in named.items()]


@dataclass(frozen=True)
class Target:
    """Where cases run."""

    name: str
    kind: EngineKind
    settings: EngineSettings
    required: bool = False
    tolerance: Tolerance | None = None  # a floor under the cases' own
    jobs: int | None = None  # how many jobs its device takes at once
    build: Build | None = None  # None is the engine that is installed beside the harness
    base_name: str | None = None  # `llvm`, for `llvm@0.26.0`
    cache: Cache | None = None  # the run's compile cache, which every user of it takes from here
    lists_passes: bool = False  # asks for `Program.passes`, which costs time
    profiles: bool = False  # asks for `Program.profile`, which does too
    threads: int = 1  # of each inference
    is_reference: bool = False  # it gives the expected values, and is not under test

    def as_reference(self) -> "Target":
        """Returns the target as a source of expected values. It has one thread, so that no race gets into them."""
        return replace(self, is_reference=True, threads=1)

    def as_written(self) -> "Target":
        """Returns the target with its optimiser off. onnxruntime's optimiser saturates int8 on some CPUs."""
        return replace(self, settings=self.settings.as_written())

    def at(self, spelled: str) -> "Target":
        """Returns the target `name@spelled`. Raises ValueError."""
        build = (self.build or Build()).at(spelled)
        return replace(self, name=f"{self.name}@{spelled}", base_name=self.name).on(build)

    def on(self, build: Build) -> "Target":
        """Returns the target on another build. Raises ValueError if there can be no such release."""
        if build.version:
            from packaging.version import Version

            Version(build.version)
            if not self.package:
                raise ValueError(f"the engine {self.engine} has no published releases; name an environment that has it")
        return replace(self, build=build)

    @property
    def engine(self) -> str:
        return self.kind.name

    @property
    def package(self) -> str | None:
        """The name of its releases on the package index."""
        return self.settings.package or self.kind.package

    @property
    def options(self) -> dict[str, Any]:
        """What a suite file gives an engine from another package."""
        return getattr(self.settings, "options", {})

    @cached_property
    def key(self) -> str:
        """Equal for equal targets. A target itself has no hash, since its settings may hold dicts."""
        return repr(self)

    @cached_property
    def process_key(self) -> str:
        """Equal for the targets that may share a process: one target, with the settings that `explain` tries on it."""
        return repr((self.name, self.engine, self.build, self.threads, self.is_reference))

    @property
    def verdict_settings(self) -> object:
        """What decides its verdicts. Which device of a kind it runs on does not."""
        settings = {name: value for name, value in vars(self.settings).items() if name not in ("device", "rpc")}
        return (
            self.engine,
            settings,
            self.tolerance,
            self.required,
            self.build and (self.build.version, self.build.packages),
        )

    def settings_as(self, kind: type[SettingsT]) -> SettingsT:
        """Returns the settings with their engine's own type, for type checkers."""
        assert isinstance(self.settings, kind)
        return self.settings

    def takes(self, format: Format) -> bool:
        """Says whether the engine runs models of this format."""
        return format.runs_as in self.kind.formats

    @property
    def on_local_gpu(self) -> bool:
        return self.settings.gpu is not None

    @property
    def shared_device(self) -> tuple[str, int] | None:
        """The device that its jobs queue for, and how many it takes at once."""
        if self.settings.remote_device:
            return self.settings.remote_device, self.jobs or 1
        if self.on_local_gpu:
            return f"gpu {self.settings.gpu}", self.jobs or 1
        return (f"target {self.name}", self.jobs) if self.jobs else None
