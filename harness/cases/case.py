"""What a case folder says, whatever its layout."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

from harness.comparison.symptoms import KnownFailure
from harness.comparison.tolerance import Criteria, Tolerance
from harness.errors import BadInput
from harness.models.model import ModelFiles
from harness.tensors.dims import StepDims
from harness.tensors.signature import Signature, Tensors

DEFAULT_TOLERANCE = Tolerance(0.05, source="the layout")
TRUE_LABEL = "true_label"  # the array of a sample that holds its right class


@dataclass(frozen=True)
class Origin:
    """Where a setting was made, for messages."""

    file: Path | None = None
    line: int | None = None

    def fault(self, cause: str) -> BadInput:
        """Makes the error for a setting that was made here."""
        return BadInput(cause, self.file, self.line)


@dataclass(frozen=True)
class TensorSpec:
    """What a config says of one tensor. None is what it leaves open."""

    origin: Origin = Origin()
    dims: tuple[int, ...] | None = None
    dtype: str | None = None
    file: str | None = None  # from the data set's folder
    fallback_file: str | None = None  # where no file has the tensor's name
    default_file: str | None = None  # where its layout would put it, if there is no file yet
    step_dims: tuple[tuple[int, ...], ...] | None = None  # in a stream; the last hold for the steps that follow
    dims_location: tuple[str | int, ...] | None = None  # the key path of an output's dims in config.yaml
    keys: tuple[str, ...] | None = None  # of the columns of an expected table, for an output of a ZipMap
    keys_location: tuple[str | int, ...] | None = None  # their key path in config.yaml
    inherits_dims: bool | None = None  # from the top level, so a file that records other dims wins
    mask: str | None = None  # an input; where it is 0, this output is not compared
    fill: float | None = None
    open_dims: tuple[int | str, ...] | None = None  # with unknowns, to be inferred from the count of values
    npz_index: int | None = None  # its position among the inputs, or the outputs, of an .npz file
    criteria: Criteria | None = None

    def candidates(self, name: str) -> list[str]:
        """Lists the files that may hold the tensor. A config written on Windows has backslashes."""
        files = [self.file] if self.file else [f"{name.lstrip('/')}{suffix}" for suffix in (".txt", ".npy", ".pb")]
        return [file.replace("\\", "/") for file in files]

    def overridden_by(self, other: "TensorSpec") -> "TensorSpec":
        """Returns these settings with those that `other` gives laid over them."""
        given = {f.name: getattr(other, f.name) for f in fields(other) if getattr(other, f.name) is not None}
        if other.dims is not None or other.step_dims:
            given |= {"dims": other.dims, "step_dims": other.step_dims, "inherits_dims": other.inherits_dims}
        if other.criteria:
            given["criteria"] = other.criteria.with_rules_of(self.criteria)
        return replace(self, **given)

    @property
    def all_dims(self) -> StepDims:
        """Its `step_dims` or its `dims`. Empty if it has neither."""
        return list(self.step_dims or ([] if self.dims is None else [self.dims]))

    def dims_at(self, step: int) -> tuple[int, ...] | None:
        """Returns the tensor's dims at one step of a stream."""
        return self.step_dims[min(step, len(self.step_dims) - 1)] if self.step_dims else self.dims


Specs = dict[str, TensorSpec]


def merged(base: Specs, overrides: Specs) -> Specs:
    """Lays the settings of each tensor in `overrides` over those in `base`."""
    return base | {name: base.get(name, spec).overridden_by(spec) for name, spec in overrides.items()}


@dataclass(frozen=True)
class Samples:
    """Where a case's samples are, and the rules over all of them."""

    path: Path
    share: float | None = None
    relative_accuracy: float | None = None
    class_outputs: tuple[str, ...] = ()  # those that `true_label` is for, if the config names them


@dataclass(frozen=True)
class StoredSample:
    """One sample's arrays, as its file has them."""

    name: str
    path: Path
    arrays: Tensors


def checked_share(key: str, bound: float) -> float:
    """Returns the bound of `share` or `relative_accuracy`. Raises ValueError."""
    if bound <= 0:
        raise ValueError(f"{key} must be above 0; {bound:g} would check nothing")
    if not bound <= 1:
        raise ValueError(f"{key} is at most 1, as in 0.98 for 98%, and not {bound:g}")
    return bound


@dataclass
class DataSet:
    """One set of inputs and expected outputs. A case with only its own files has one, without a name.

    A case's last data set may stand for all its `samples`. A worker makes a copy of that for each `sample`.
    """

    folder: Path
    name: str | None = None
    inputs: Specs = field(default_factory=dict)
    outputs: Specs = field(default_factory=dict)  # none listed: all of the model's
    # For a layout whose files are not called after their tensors: gives this data set with each tensor's `file`.
    match_files: Callable[["Case", "DataSet", Signature], "DataSet"] | None = None
    notes: list[str] = field(default_factory=list)
    clamp: tuple[float, float] | None = None  # the range that float outputs are cut to before they are compared
    samples: Samples | None = None
    sample: StoredSample | None = None

    def of_sample(self, sample: StoredSample) -> "DataSet":
        """Returns the data set of one of its samples."""
        return replace(self, samples=None, sample=sample)


@dataclass(frozen=True)
class TargetSettings:
    """What a case says of one target."""

    criteria: Criteria | None = None
    skip: str | None = None
    known_failure: KnownFailure | None = None


@dataclass(frozen=True)
class Stream:
    """A model that runs step after step, with outputs fed back as inputs."""

    steps: int
    state: dict[str, str]  # output: the input that it feeds at the next step
    origin: Origin = Origin()


@dataclass(frozen=True)
class Reference:
    """Where expected tensors come from when they are computed at each run."""

    model: ModelFiles | None = None
    target: str | None = None


@dataclass
class Case:
    """A folder with a model and its data sets. Nothing but its configs has been read."""

    id: str
    folder: Path
    model: ModelFiles | None = None
    data_sets: list[DataSet] = field(default_factory=list)
    criteria: Criteria | None = None
    mask: str | None = None  # the default, for outputs whose first axes are the mask's
    layout_tolerance: Tolerance = DEFAULT_TOLERANCE
    targets: dict[str, TargetSettings] = field(default_factory=dict)
    stream: Stream | None = None
    reference: Reference | None = None
    control_flow: bool = False
    repeat: int = 1  # the fewest runs of the compiled model
    configs: list[Path] = field(default_factory=list)  # those that its layout has read
    warnings: list[str] = field(default_factory=list)
    problem: str | None = None  # why the case is blocked on every target

    @property
    def files(self) -> ModelFiles:
        assert self.model, "only a blocked case has no model"
        return self.model

    @property
    def samples(self) -> Samples | None:
        return self.data_sets[-1].samples if self.data_sets else None

    @property
    def data_set_of_samples(self) -> DataSet:
        """The data set that stands for all the samples. It comes after the others."""
        assert self.samples
        return self.data_sets[-1]

    @property
    def has_one_model(self) -> bool:
        """Whether a live reference, if there is one, runs the case's own model."""
        other = self.reference and self.reference.model
        return not (other and self.model) or other.is_same_model(self.model)

    def settings_for(self, target: str, base: str | None = None) -> TargetSettings:
        """Returns what the case says of a target. Another build of `base` inherits all but its known failure."""
        inherited = replace(self.targets[base], known_failure=None) if base in self.targets else TargetSettings()
        return self.targets.get(target, inherited)

    def shorten(self, message: str) -> str:
        """Makes the paths in a message relative to the case's folder, so that they read the same everywhere."""
        return message.replace(f"{self.folder}/", "").replace(f"{self.folder}: ", "")
