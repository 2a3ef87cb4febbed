"""Suite files: targets, and a default for any option of a run."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from harness.documents import Document, OneOrMore, Settings, ToleranceSettings, as_mapping, read_yaml, typed
from harness.errors import suggestion
from harness.options import Options
from harness.targets import BUILT_IN, ENGINE_ENTRY_POINTS, ENGINE_FORMATS, Remote, Target

_ENGINE_KEYS = {
    "tvm": ("target", "pipeline", "opt_level", "build_only", "cross_compiler", "rpc", "device"),
    "onnxruntime": ("provider", "opt_level", "device", "options"),
    "mnn": ("precision",),
}


class _Remote(Settings):
    host: str
    port: Annotated[int, Field(ge=1, le=65535)]
    key: str | None = None


def _command(given: Any) -> Any:
    return shlex.split(given) if isinstance(given, str) else given


class _Target(ToleranceSettings):
    engine: str | None = None
    required: bool = False
    jobs: PositiveInt | None = None
    target: Annotated[str | dict[str, Any], BeforeValidator(typed)] | None = None
    pipeline: str | None = None
    opt_level: Annotated[int, Field(ge=0, le=3)] | None = None
    build_only: bool = False
    cross_compiler: Annotated[tuple[str, ...], BeforeValidator(_command)] = ()
    rpc: _Remote | None = None
    device: Annotated[int, Field(ge=0)] = 0
    provider: str | None = None
    precision: Literal["high", "normal", "low"] | None = None
    options: Annotated[dict[str, Any], BeforeValidator(typed)] = {}


class _Suite(ToleranceSettings):
    targets: Annotated[dict[str, _Target], BeforeValidator(as_mapping)] = {}
    target: OneOrMore = []
    patterns: OneOrMore = Field([], alias="k")
    jobs: PositiveInt | None = None
    timeout: PositiveFloat | None = None
    repeat: PositiveInt | None = None
    reference: str | None = None
    pad_tensors: bool = False
    allow_code: bool = False
    json_file: Path | None = Field(None, alias="json")
    junit: Path | None = None
    html: Path | None = None
    markdown: Path | None = None
    history: Path | None = None
    suite_id: str | None = None
    suite_name: str | None = None
    known_failures: Path | None = None
    update_known_failures: bool = False
    min_cases: int = 0
    cache_dir: Path | None = None
    cache_size: PositiveFloat | None = None
    no_cache: bool = False
    shard: str | None = None
    scheduler: str | None = None
    explain: bool = False
    explain_budget: PositiveFloat | None = None
    verbose: bool = False

    @model_validator(mode="before")
    @classmethod
    def _dashes_as_in_flags(cls, given: Any) -> Any:
        return {key.replace("-", "_"): value for key, value in given.items()} if isinstance(given, dict) else given


def read_suite_file(path: Path) -> Options:
    """Raises BadInput."""
    document = read_yaml(path)
    suite = document.parse(_Suite)
    defined = {name: _target(document, name, given) for name, given in suite.targets.items()}
    options = Options(known_targets=BUILT_IN | defined, config=path, suite_tolerance=suite.rule("the suite file"))
    for name in suite.target:
        if name not in options.known_targets:
            raise document.fault(("target",), f"unknown target {name!r}; {suggestion(name, options.known_targets)}")
    named = [replace(options.known_targets[name], required=True) for name in dict.fromkeys(suite.target)]
    options.targets = named or list(defined.values())
    for key in suite.model_fields_set - {"targets", "target", "tolerance", "rtol", "atol"}:
        value = getattr(suite, key)
        setattr(options, key.removesuffix("_file"), value.expanduser() if isinstance(value, Path) else value)
    return options


def _target(document: Document, name: str, given: _Target) -> Target:
    location = ("targets", name)
    keys = given.model_fields_set - {"engine", "required", "jobs", "tolerance", "rtol", "atol"}
    base = BUILT_IN.get(name)
    implied = [engine for engine, own in _ENGINE_KEYS.items() if keys and keys <= set(own)]
    engine = given.engine or (base.engine if base else next(iter(implied), None))
    if engine is None:
        raise document.fault(
            location, f"target {name!r} is not built in, so it needs an `engine`; {suggestion(name, BUILT_IN)}"
        )
    if engine not in ENGINE_FORMATS and engine not in _installed_engines():
        raise document.fault((*location, "engine"), f"unknown engine {engine!r}; {suggestion(engine, ENGINE_FORMATS)}")
    allowed = _ENGINE_KEYS.get(engine, () if engine in ENGINE_FORMATS else ("options",))
    if stray := sorted(keys - set(allowed)):
        raise document.fault((*location, stray[0]), f"`{stray[0]}` is no setting of the engine {engine}")
    settings = {key: getattr(given, key) for key in keys}
    if given.rpc:
        settings["rpc"] = Remote(given.rpc.host, given.rpc.port, given.rpc.key)
    return replace(
        base if base and base.engine == engine else Target(name, engine),
        required=given.required,
        jobs=given.jobs,
        tolerance=given.rule(f"the target {name}"),
        **settings,
    )


def _installed_engines() -> set[str]:
    from importlib.metadata import entry_points

    return entry_points(group=ENGINE_ENTRY_POINTS).names
