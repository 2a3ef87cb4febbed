"""What a new case is to be made from."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.cases.case import Case, Stream
from harness.engines.targets import Target
from harness.models.model import ModelFiles


@dataclass
class InputRecipe:
    """What was asked of one input. Whatever is left open is chosen."""

    dims: tuple[int, ...] | None = None
    dtype: str | None = None
    file: Path | None = None
    values: Any = None
    range: tuple[float, float] | None = None


@dataclass
class Recipe:
    """A model, the reference that gives its expected tensors, and the wishes for the case."""

    model: ModelFiles
    reference: Target
    folder: Path  # where the case will stand once it is whole
    inputs: dict[str, InputRecipe] = field(default_factory=dict)
    extra_outputs: list[str] = field(default_factory=list)
    stream: Stream | None = None
    tolerance: float | None = None
    cosine: float | None = None
    must_be_able_to_fail: bool = False  # for `add`; a sweep takes its operator as it is
    seed: int = 0
    link: bool = False
    npy: bool = False
    decode: int | None = None  # steps
    against: tuple[ModelFiles, Target] | None = None  # a model to compare with, and where it runs
    joins: Case | None = None  # the case of which this is a further data set


@dataclass
class Drafted:
    """What a worker says of a case that it was asked to write."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    error: str | None = None
    wrong_call: bool = False
    settings: dict[str, Any] = field(default_factory=dict)  # of a data set, for its case's config
