"""Suite files: targets, and a default for any option of a run."""

import os
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, PositiveInt, model_validator

from harness.comparison.schema import ToleranceSettings
from harness.config.options import RERUN_OPTIONS, SETTABLE, Options
from harness.engines.builds.build import Build, python_path
from harness.engines.plug_ins import plug_ins
from harness.engines.registry import BUILT_IN, ENGINES, engine_named, installed_target
from harness.engines.targets import EngineKind, Target
from harness.errors import UsageError, listing, suggestion
from harness.support.documents import Document, OneOrMore, given_values, read_yaml, schema_of
from harness.support.files import empty_file_fault
from harness.support.settings import as_mapping


class _AnyTarget(ToleranceSettings):
    """The keys that a target of any engine has."""

    engine: str | None = None
    required: bool = False
    jobs: PositiveInt | None = None
    version: str | None = None
    python: Path | None = None
    packages: OneOrMore = []
    env: dict[str, str] = {}

    def build(self, base: Build | None) -> Build | None:
        """Returns the build that these keys describe, on top of `base`. Raises ValueError."""
        build = base or Build()
        if self.packages:
            from packaging.requirements import Requirement

            build = replace(build, packages=tuple(str(Requirement(each)) for each in self.packages))
        variables = tuple((name, os.path.expandvars(value)) for name, value in self.env.items())
        python = python_path(self.python) if self.python else build.python
        build = replace(build, version=self.version or build.version, python=python, env=variables)
        if build.packages and not build.version:
            raise ValueError("`packages` needs a `version`, as an environment of your own is never changed")
        return None if build == Build() else build


class _Suite(ToleranceSettings):
    """The keys beside the options. Here the tolerance is for cases that set none, and overrides nothing."""

    targets: Annotated[dict[str, dict[str, Any] | None], BeforeValidator(as_mapping)] = {}
    target: OneOrMore = []

    @model_validator(mode="before")
    @classmethod
    def _dashes_as_in_flags(cls, given: Any) -> Any:
        return {key.replace("-", "_"): value for key, value in given.items()} if isinstance(given, dict) else given


def read_suite_file(path: Path) -> Options:
    """Reads a suite file into options. Raises BadInput."""
    document = read_yaml(path)
    if document.data is None:
        raise empty_file_fault(path, "write `{}` in it, or leave --config out")
    declared = [each for name, each in SETTABLE.items() if name not in (*_Suite.model_fields, *RERUN_OPTIONS)]
    suite = document.parse(schema_of(declared, _Suite))
    assert isinstance(suite, _Suite)
    given: dict[str, Any] = {
        key: value.expanduser() if isinstance(value, Path) else value for key, value in given_values(suite).items()
    }
    options = Options(config=path, suite_tolerance=suite.given_tolerance("the suite file"), **given)
    defined = [_target(document, name, keys or {}, options.warnings) for name, keys in suite.targets.items()]
    options.known_targets |= {target.name: target for target in defined}
    try:
        named = [replace(options.target_named(name), required=True) for name in dict.fromkeys(suite.target)]
    except UsageError as error:
        raise document.fault(("target",), str(error)) from None
    options.targets = named or defined
    return options


def _target(document: Document, name: str, keys: dict[str, Any], warnings: list[str]) -> Target:
    location = ("targets", name)
    built_in_name, _, spelled = name.partition("@")
    kind = _engine_of(document, name, keys, warnings)
    for key in keys:
        if key not in _keys_of(kind) and (owners := [other.name for other in ENGINES if key in _keys_of(other)]):
            cause = f"`{key}` is no setting of the engine {kind.name}; it belongs to {' and '.join(owners)}"
            raise document.fault((*location, key), cause)
    given = document.parse_part(schema_of(fields(kind.settings), _AnyTarget), keys, location)
    assert isinstance(given, _AnyTarget)
    like = installed_target(built_in_name)
    settings = replace(like.settings if like and like.kind == kind else kind.settings(), **given_values(given))
    target = Target(name, kind, settings, given.required, given.given_tolerance(f"the target {name}"), given.jobs)
    try:
        is_spelled = like and spelled and not (given.version or given.python or given.env.get("PYTHONPATH"))
        build = given.build(Build().at(spelled) if is_spelled else None)
        return replace(target, base_name=built_in_name if like and spelled else None).on(build) if build else target
    except ValueError as error:
        raise document.fault(location, f"target {name}: {' '.join(str(error).split())}") from None


def _engine_of(document: Document, name: str, keys: dict[str, Any], warnings: list[str]) -> EngineKind:
    """Picks the engine that is named, else the installed target's of this name, else the first with these keys."""
    location = ("targets", name)
    if engine := keys.get("engine"):
        if not (kind := engine_named(str(engine))):
            hint = suggestion(str(engine), [*(known.name for known in ENGINES), *plug_ins()])
            raise document.fault((*location, "engine"), f"unknown engine {engine!r}; {hint}")
        return kind
    like = installed_target(name.partition("@")[0])
    # `openvino: {provider: OpenVINOExecutionProvider}` is named after onnxruntime's provider, and not after the engine.
    if like and not (like.kind.must_be_named and "provider" in keys.keys() - _keys_of(like.kind)):
        return like.kind
    inferred = [kind for kind in ENGINES if not kind.must_be_named]
    telling = {key for key in keys if any(key in _keys_of(kind) for kind in inferred)}
    fitting = [kind for kind in inferred if telling and telling <= _keys_of(kind)]
    if not fitting:
        cause = f"target {name!r} is not built in, so it needs an `engine`; {suggestion(name, BUILT_IN)}"
        raise document.fault(location, cause)
    if len({kind.settings for kind in fitting}) > 1:
        others = listing(kind.name for kind in fitting[1:])
        choice = f"target {name!r} runs on {fitting[0].name}; its settings also fit {others}, so give it an `engine`"
        warnings.append(str(document.fault(location, choice)))
    return fitting[0]


def _keys_of(kind: EngineKind) -> set[str]:
    return {each.name for each in fields(kind.settings)}
