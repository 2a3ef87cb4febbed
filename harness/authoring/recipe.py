"""What a case is made from: a model, the reference that gives its expected tensors, and the user's settings."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.cases.case import Case, Stream
from harness.config.options import Options
from harness.engines.targets import Target
from harness.errors import UsageError
from harness.models.model import ModelFiles


@dataclass
class InputRecipe:
    """What was asked of one input. Whatever is left open is chosen."""

    dims: tuple[int, ...] | None = None
    dtype: str | None = None
    file: Path | None = None
    values: Any = None
    range: tuple[float, float] | None = None


@dataclass(frozen=True)
class SamplesRecipe:
    """What was asked of a case's samples."""

    path: Path
    labels: Path | None = None
    share: float | None = None
    relative_accuracy: float | None = None


@dataclass
class Recipe:
    """All that was asked of a new case, or of a further data set."""

    model: ModelFiles
    reference: Target
    folder: Path  # where the case will stand once it is whole
    inputs: dict[str, InputRecipe] = field(default_factory=dict)
    extra_outputs: list[str] = field(default_factory=list)
    stream: Stream | None = None
    tolerance: float | None = None
    cosine: float | None = None
    top_k: int | None = None
    must_be_able_to_fail: bool = False  # for `add`; a sweep takes its operator as it is
    seed: int = 0
    link: bool = False
    npy: bool = False
    decode: int | None = None  # steps
    against: tuple[ModelFiles, Target] | None = None  # a model to compare with, and where it runs
    parent: Case | None = None  # the case of which this is a further data set
    samples: SamplesRecipe | None = None

    @property
    def has_bounds(self) -> bool:
        return self.tolerance is not None or bool(self.cosine or self.top_k)

    @property
    def inputs_from_files(self) -> list[str]:
        return [name for name, wanted in self.inputs.items() if wanted.file]


def reference_for(model: ModelFiles, options: Options) -> Target:
    """Returns the target that gives a model its expected tensors. Raises UsageError if it may not run the model."""
    reference = options.target_named(options.reference or model.format.reference)
    if not options.reference:
        reference = reference.as_written()
    if reference.settings.only_compiles or not reference.takes(model.format):
        raise UsageError(f"the reference, {reference.name}, does not run {model.format} models")
    if model.format.is_code and not options.allow_code:
        raise UsageError(f"{model.path.name} is code; pass --allow-code to run it")
    return reference.as_reference()


def refuse_a_distrusted_engine(case: Case, reference: Target, is_listed_failure: bool = False) -> None:
    """Raises UsageError if the case skips the reference, or is known to fail on it."""
    remedy = "so nothing is recorded from it; name another engine with --reference"
    settings = case.settings_for(reference.name, reference.base_name)
    if settings.skip:
        raise UsageError(f"the case skips {reference.name} ({settings.skip}), {remedy}")
    if settings.known_failure or is_listed_failure:
        raise UsageError(f"the case is known to fail on {reference.name}, {remedy}")
