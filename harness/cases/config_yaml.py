"""`config.yaml`, which adds to and overrides any other layout in its folder."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from harness import limits
from harness.cases import config_txt
from harness.cases.case import (
    Case,
    DataSet,
    KnownFailure,
    Origin,
    Reference,
    Specs,
    Stream,
    TargetSettings,
    TensorSpec,
    merged,
)
from harness.cases.dims import format_dims, parse_dims
from harness.documents import Location, Settings, ToleranceSettings, as_mapping, read_yaml, typed
from harness.formats import ModelFiles, model_files
from harness.results import Stage

Dims = Annotated[tuple[int, ...], BeforeValidator(parse_dims)]
Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]


class _Input(Settings):
    dims: Dims | None = None
    file: Text | None = None
    dtype: str | None = None


class _Output(ToleranceSettings):
    dims: Dims | None = None
    file: Text | None = None


class _Tensors(Settings):
    inputs: Annotated[dict[Text, _Input], BeforeValidator(as_mapping)] = {}
    outputs: Annotated[dict[Text, _Output], BeforeValidator(as_mapping)] = {}


class KnownFailureSettings(Settings):
    stage: Stage
    reason: str = ""


class _Target(ToleranceSettings):
    skip: Text | None = None
    known_failure: KnownFailureSettings | None = None


class _Stream(Settings):
    steps: Annotated[int, Field(ge=1, le=limits.STREAM_STEPS)]
    state: dict[str, str] = {}


class _Reference(Settings):
    model: Text | None = None
    weights: Text | None = None
    target: Text | None = None


class _Config(_Tensors, ToleranceSettings):
    model: Text | None = None
    weights: Text | None = None
    targets: dict[str, _Target] = {}
    data_sets: Annotated[dict[Text, _Tensors], BeforeValidator(as_mapping)] = {}
    stream: _Stream | None = None
    reference: _Reference | None = None
    attributes: Annotated[dict[str, Any], BeforeValidator(typed)] = {}
    input_size: str | None = None
    input_names: Any = None
    input_dims: Any = None
    output_size: str | None = None
    output_names: Any = None
    data_type: str | None = None
    control_flow: str | None = None


class ConfigYaml:
    def __init__(self, path: Path) -> None:
        self._folder = path.parent
        self._document = read_yaml(path)
        self.settings = self._document.parse(_Config)

    def model(self) -> ModelFiles | None:
        return self._model_at(self.settings.model, self.settings.weights)

    def reference(self) -> Reference | None:
        given = self.settings.reference
        return Reference(self._model_at(given.model, given.weights), given.target) if given else None

    def apply(self, case: Case) -> None:
        settings = self.settings
        case.tolerance = settings.rule("config.yaml") or case.tolerance
        for name, given in settings.targets.items():
            known = KnownFailure(given.known_failure.stage, given.known_failure.reason) if given.known_failure else None
            skip = None if (given.skip or "").lower() in ("false", "no", "off") else given.skip
            case.targets[name] = TargetSettings(given.rule(f"config.yaml, for {name}"), skip, known)
        if settings.stream:
            case.stream = Stream(settings.stream.steps, settings.stream.state, self._origin("stream"))
            if len(set(case.stream.state.values())) < len(case.stream.state):
                raise case.stream.origin.fault("two outputs feed the same input")

        flat = DataSet(case.folder)
        config_txt.apply_mnn_keys(case, flat, self._mnn_entries())
        inputs, outputs = self._specs(settings, ())
        for data_set in case.data_sets:
            data_set.inputs = merged(merged(data_set.inputs, flat.inputs), inputs)
            data_set.outputs = merged(merged(data_set.outputs, flat.outputs), outputs)
        for name, tensors in settings.data_sets.items():
            self._add_data_set(case, name, tensors)

    def _add_data_set(self, case: Case, name: str, tensors: _Tensors) -> None:
        location = ("data_sets", name)
        folder = self._folder / name
        if ".." in Path(name).parts or Path(name).is_absolute() or folder == self._folder or not folder.is_dir():
            raise self._document.fault(location, f"data set {name!r} needs a subfolder of that name")
        data_set = next((existing for existing in case.data_sets if existing.name == name), None)
        if data_set is None:
            first = case.data_sets[0]
            # Other input dims give other output dims.
            outputs = {output: replace(spec, dims=None) for output, spec in first.outputs.items()}
            data_set = DataSet(folder, name, first.layout, first.inputs, outputs)
            case.data_sets.append(data_set)
        inputs, outputs = self._specs(tensors, location)
        data_set.inputs, data_set.outputs = merged(data_set.inputs, inputs), merged(data_set.outputs, outputs)

    def _specs(self, tensors: _Tensors, location: Location) -> tuple[Specs, Specs]:
        if not tensors.outputs and (*location, "outputs") in self._document.lines:
            raise self._document.fault((*location, "outputs"), "outputs is empty; leave the key out to check them all")
        inputs = {
            name: TensorSpec(self._origin(*location, "inputs", name), given.dims, given.dtype, given.file)
            for name, given in tensors.inputs.items()
        }
        outputs = {
            name: TensorSpec(
                self._origin(*location, "outputs", name),
                dims=given.dims,
                file=given.file,
                tolerance=given.rule("config.yaml, for this output"),
            )
            for name, given in tensors.outputs.items()
        }
        return inputs, outputs

    def _mnn_entries(self) -> config_txt.Entries:
        """MNN's flat keys, spelled as config.txt would spell them."""
        entries = {}
        for key in config_txt.KEYS:
            value = getattr(self.settings, key)
            if isinstance(value, list):
                if key == "input_dims" and self._is_one_input() and all(str(dim).isdigit() for dim in value):
                    value = [value]
                value = ",".join(format_dims(item) if isinstance(item, list) else str(item or "") for item in value)
            if (key,) in self._document.lines:
                entries[key] = config_txt.Entry(str(value or ""), self._origin(key))
        return entries

    def _is_one_input(self) -> bool:
        names = self.settings.input_names
        return len(names) == 1 if isinstance(names, list) else "," not in str(names)

    def _origin(self, *location: str | int) -> Origin:
        lines = self._document.lines
        return Origin(self._document.path, lines.get(location) or lines.get(location[:-1]))

    def _model_at(self, model: str | None, weights: str | None) -> ModelFiles | None:
        return model_files(self._folder / model, self._folder / weights if weights else None) if model else None
