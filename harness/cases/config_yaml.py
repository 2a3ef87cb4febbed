"""`config.yaml`, which adds to and overrides any other layout in its folder."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from harness.cases.case import (
    Case,
    DataSet,
    Origin,
    Reference,
    Samples,
    Specs,
    Stream,
    TargetSettings,
    TensorSpec,
    checked_share,
    merged,
)
from harness.cases.layouts import mnn_described
from harness.comparison.schema import CriteriaSettings, KnownFailureSettings
from harness.models.formats import model_files
from harness.models.model import ModelFiles
from harness.support import limits
from harness.support.documents import Location, OneOrMore, Settings, read_yaml
from harness.support.files import empty_file_fault
from harness.support.settings import as_mapping, typed
from harness.tensors.dims import parse_dims

DimsSetting = Annotated[tuple[int, ...], BeforeValidator(parse_dims)]
_StepDimsSetting = Annotated[tuple[DimsSetting, ...], Field(min_length=1)]
Text = Annotated[str, Field(min_length=1, pattern=r"^[^\x00]*$")]


def _distinct(keys: list[str]) -> list[str]:
    if len(set(keys)) < len(keys):
        raise ValueError("a key is given twice")
    return keys


class _InputKeys(Settings):
    """An entry of `inputs`."""

    dims: DimsSetting | None = None
    step_dims: _StepDimsSetting | None = None
    file: Text | None = None
    dtype: str | None = None


class _OutputKeys(CriteriaSettings):
    """An entry of `outputs`."""

    dims: DimsSetting | None = None
    step_dims: _StepDimsSetting | None = None
    file: Text | None = None
    mask: Text | None = None
    keys: Annotated[list[str], Field(min_length=1), AfterValidator(_distinct)] | None = None

    @property
    def dims_key(self) -> Literal["dims", "step_dims"] | None:
        return "step_dims" if self.step_dims else None if self.dims is None else "dims"


class _TensorsKeys(Settings):
    """The tensors of the top level, or of one data set."""

    inputs: Annotated[dict[Text, _InputKeys], BeforeValidator(as_mapping)] = {}
    outputs: Annotated[dict[Text, _OutputKeys], BeforeValidator(as_mapping)] = {}


class _TargetKeys(CriteriaSettings):
    """An entry of `targets`."""

    skip: Text | None = None
    known_failure: KnownFailureSettings | None = None


class _StreamKeys(Settings):
    """The key `stream`."""

    steps: Annotated[int, Field(ge=1, le=limits.STREAM_STEPS)]
    state: dict[str, str] = {}


class _ReferenceKeys(Settings):
    """The key `reference`."""

    model: Text | None = None
    weights: Text | None = None
    target: Text | None = None


class _ConfigKeys(_TensorsKeys, CriteriaSettings):
    """The whole file, with MNN's flat keys at the end."""

    model: Text | None = None
    weights: Text | None = None
    signature: Text | None = None
    mask: Text | None = None
    targets: dict[str, _TargetKeys] = {}
    data_sets: Annotated[dict[Text, _TensorsKeys], BeforeValidator(as_mapping)] = {}
    samples: Text | None = None
    share: float | None = None
    relative_accuracy: float | None = None
    class_output: OneOrMore = []
    repeat: Annotated[int, Field(ge=1)] = 1
    stream: _StreamKeys | None = None
    reference: _ReferenceKeys | None = None
    attributes: Annotated[dict[str, Any], BeforeValidator(typed)] = {}
    input_size: str | None = None
    input_names: Any = None
    input_dims: Any = None
    output_size: str | None = None
    output_names: Any = None
    data_type: str | None = None
    control_flow: str | None = None


class ConfigYaml:
    """A parsed `config.yaml`. `apply` lays it over what the layout has read."""

    def __init__(self, path: Path) -> None:
        self._folder = path.parent
        self._document = read_yaml(path)
        if self._document.data is None:
            raise empty_file_fault(path, "write `{}` in it")
        self.settings = self._document.parse(_ConfigKeys)

    def model(self) -> ModelFiles | None:
        """Returns the model that the file names, if any."""
        return self._model_at(self.settings.model, self.settings.weights)

    def reference(self) -> Reference | None:
        """Returns the live reference that the file asks for, if any."""
        given = self.settings.reference
        return Reference(self._model_at(given.model, given.weights), given.target) if given else None

    def apply(self, case: Case) -> None:
        """Lays the file's settings over what the layout has read."""
        settings = self.settings
        if settings.signature:
            if not case.files.format.has_signatures:
                raise self._origin("signature").fault(f"{case.files.format} models have no signatures")
            case.model = replace(case.files, signature=settings.signature)
        case.mask, case.repeat = settings.mask, settings.repeat
        if own := settings.criteria("config.yaml"):
            tolerance = own.tolerance or (case.criteria.tolerance if case.criteria else None)
            case.criteria = replace(own.with_rules_of(case.criteria), tolerance=tolerance)
        for name, given in settings.targets.items():
            known = given.known_failure.known_failure() if given.known_failure else None
            skip = None if (given.skip or "").lower() in ("false", "no", "off") else given.skip
            case.targets[name] = TargetSettings(given.criteria(f"config.yaml, for {name}"), skip, known)
        if settings.stream:
            case.stream = Stream(settings.stream.steps, settings.stream.state, self._origin("stream"))
            if len(set(case.stream.state.values())) < len(case.stream.state):
                raise case.stream.origin.fault("two outputs feed the same input")

        flat = DataSet(case.folder)
        mnn_described.apply_mnn_keys(case, flat, self._mnn_entries())
        inputs, outputs = self._specs(settings, ())
        for data_set in case.data_sets:
            data_set.inputs = merged(merged(data_set.inputs, flat.inputs), inputs)
            data_set.outputs = merged(merged(data_set.outputs, flat.outputs), outputs)
        for name, tensors in settings.data_sets.items():
            self._add_data_set(case, name, tensors)
        if settings.samples:
            self._add_samples(case, settings.samples)
        elif stray := [key for key in ("share", "relative_accuracy", "class_output") if (key,) in self._document.lines]:
            raise self._origin(stray[0]).fault(f"{stray[0]} is for a case with `samples`")

    def _add_samples(self, case: Case, name: str) -> None:
        settings, origin = self.settings, self._origin("samples")
        place = Path(name.replace("\\", "/"))
        if ".." in place.parts or place.is_absolute() or not place.parts:
            raise origin.fault(f"{name} is not inside the case folder; to share samples, put a symbolic link there")
        path = self._folder / place
        if not (path.is_dir() or (path.suffix == ".npz" and path.exists())):
            raise origin.fault(f"{name} is no folder and no .npz file; `add --samples` takes other forms")
        if any(data_set.name == str(place) for data_set in case.data_sets):
            raise origin.fault(f"{name} is the name of a data set too")
        for key in ("share", "relative_accuracy"):
            try:
                if (bound := getattr(settings, key)) is not None:
                    checked_share(key, bound)
            except ValueError as error:
                raise self._origin(key).fault(str(error)) from None
        # Each sample has its own arrays, with their own dims.
        first = case.data_sets[0]
        inputs = {key: replace(spec, file=None, fill=None, inherits_dims=True) for key, spec in first.inputs.items()}
        outputs = {
            key: replace(spec, file=None, dims=None, step_dims=None, dims_location=None)
            for key, spec in first.outputs.items()
        }
        samples = Samples(path, settings.share, settings.relative_accuracy, tuple(settings.class_output))
        folder = path if path.is_dir() else self._folder
        case.data_sets.append(DataSet(folder, str(place), inputs, outputs, clamp=first.clamp, samples=samples))

    def _add_data_set(self, case: Case, name: str, tensors: _TensorsKeys) -> None:
        location = ("data_sets", name)
        folder = self._folder / name
        if ".." in Path(name).parts or Path(name).is_absolute() or folder == self._folder or not folder.is_dir():
            raise self._document.fault(location, f"data set {name!r} needs a subfolder of that name")
        data_set = next((existing for existing in case.data_sets if existing.name == name), None)
        if data_set is None:
            first = case.data_sets[0]
            # Other input dims give other output dims.
            outputs = {output: replace(spec, dims=None, step_dims=None) for output, spec in first.outputs.items()}
            inherited = {key: replace(spec, inherits_dims=True) for key, spec in first.inputs.items()}
            data_set = DataSet(folder, name, inherited, outputs, first.match_files, clamp=first.clamp)
            case.data_sets.append(data_set)
        inputs, outputs = self._specs(tensors, location)
        data_set.inputs, data_set.outputs = merged(data_set.inputs, inputs), merged(data_set.outputs, outputs)

    def _specs(self, tensors: _TensorsKeys, location: Location) -> tuple[Specs, Specs]:
        if not tensors.outputs and (*location, "outputs") in self._document.lines:
            raise self._document.fault((*location, "outputs"), "outputs is empty; leave the key out to check them all")
        for section in ("inputs", "outputs"):
            for name, given in getattr(tensors, section).items():
                steps = self.settings.stream.steps if self.settings.stream else 0
                if given.step_dims and (given.dims is not None or len(given.step_dims) > steps):
                    raise self._origin(*location, section, name).fault(
                        "step_dims is for a stream, in place of dims, with at most one entry a step"
                    )
        inputs = {
            name: TensorSpec(
                self._origin(*location, "inputs", name), given.dims, given.dtype, given.file, step_dims=given.step_dims
            )
            for name, given in tensors.inputs.items()
        }
        outputs = {
            name: TensorSpec(
                self._origin(*location, "outputs", name),
                dims=given.dims,
                file=given.file,
                step_dims=given.step_dims,
                dims_location=given.dims_key and (*location, "outputs", name, given.dims_key),
                mask=given.mask,
                keys=tuple(given.keys) if given.keys else None,
                keys_location=(*location, "outputs", name, "keys") if given.keys else None,
                criteria=given.criteria("config.yaml, for this output"),
            )
            for name, given in tensors.outputs.items()
        }
        return inputs, outputs

    def _mnn_entries(self) -> mnn_described.ConfigValues:
        """Returns MNN's flat keys, spelled as config.txt would spell them."""
        entries = {}
        for key in mnn_described.KEYS:
            value = getattr(self.settings, key)
            if isinstance(value, list):
                if key == "input_dims" and self._is_one_input() and all(str(dim).isdigit() for dim in value):
                    value = [value]
                value = ",".join(map(_as_in_config_txt, value))
            if (key,) in self._document.lines:
                entries[key] = mnn_described.ConfigValue(str(value or ""), self._origin(key))
        return entries

    def _is_one_input(self) -> bool:
        names = self.settings.input_names
        return len(names) == 1 if isinstance(names, list) else "," not in str(names)

    def _origin(self, *location: str | int) -> Origin:
        lines = self._document.lines
        return Origin(self._document.path, lines.get(location) or lines.get(location[:-1]))

    def _model_at(self, model: str | None, weights: str | None) -> ModelFiles | None:
        return model_files(self._folder / model, self._folder / weights if weights else None) if model else None


def _as_in_config_txt(item: object) -> str:
    """Spells a name, or the dims of one input."""
    return ("x".join(map(str, item)) or "scalar") if isinstance(item, list) else str(item or "")
