"""One folder to one Case."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from harness.cases.case import Case, DataSet, Layout, Reference, Specs
from harness.cases.config_txt import apply_config_txt
from harness.cases.onnx_layout import DATA_SET_PREFIX, apply_onnx_layout
from harness.errors import BadInput, listing
from harness.formats import KNOWN_FILES, Format, KernelInterface, ModelFiles, format_of, is_weights, model_files

if TYPE_CHECKING:
    from harness.cases.config_yaml import ConfigYaml

_LAYOUT_FILES = ("config.yaml", "config.txt", "input.json", "input_0.txt")
_MISNAMED_CONFIGS = ("config.yml", "config.yaml.txt", "config.txt.txt")


@dataclass(frozen=True)
class Listing:
    """A folder's entries, without the hidden ones."""

    folder: Path
    files: Collection[str]
    subfolders: Collection[str]

    @property
    def models(self) -> list[str]:
        return [name for name in self.files if format_of(name)]

    @property
    def onnx_data_sets(self) -> list[str]:
        return [name for name in self.subfolders if name.startswith(DATA_SET_PREFIX)]

    @property
    def misnamed_configs(self) -> list[str]:
        return [n for n in self.files if n not in _LAYOUT_FILES and n.lower() in _MISNAMED_CONFIGS + _LAYOUT_FILES[:2]]

    @property
    def has_layout(self) -> bool:
        return any(name in self.files for name in _LAYOUT_FILES) or bool(self.onnx_data_sets)

    @property
    def looks_like_a_case(self) -> bool:
        return self.has_layout or bool(self.models or self.misnamed_configs) or any(map(is_weights, self.files))


def read_case(case_id: str, entries: Listing) -> Case:
    """Never raises: what is wrong with the folder becomes the case's problem."""
    case = Case(case_id, entries.folder)
    try:
        _read(case, entries)
    except (BadInput, OSError) as error:
        case.problem = case.shorten(str(error))
    case.warnings = [case.shorten(warning) for warning in case.warnings]
    return case


def _read(case: Case, entries: Listing) -> None:
    config = None
    if len(entries.models) == 1:
        # Even a case with a broken config should be blocked on the default target for its format.
        case.model = ModelFiles(format_of(entries.models[0]) or Format.ONNX, case.folder / entries.models[0])
    if entries.misnamed_configs:
        raise BadInput(
            "would not be read; name it config.yaml or config.txt", case.folder / entries.misnamed_configs[0]
        )
    if "config.yaml" in entries.files:
        # Importing pydantic would slow down every suite that has no YAML.
        from harness.cases.config_yaml import ConfigYaml

        config = ConfigYaml(case.folder / "config.yaml")
        case.reference = config.reference()
    case.model = (config and config.model()) or _only_model(case, entries, config)
    if not entries.has_layout:
        raise BadInput(f"a model, but no {', '.join(_LAYOUT_FILES)} or {DATA_SET_PREFIX}0 to say how to test it")
    _apply_layout(case, entries)
    if config:
        config.apply(case)
        _settle_data_sets(case, entries)
    if case.model.format is Format.MNN:
        case.model = replace(case.model, control_flow=case.control_flow)
    if case.model.format is Format.KERNEL:
        case.model = replace(case.model, kernel=_kernel_interface(case, config))
        if not case.reference and not any(_has_files(data_set, data_set.outputs) for data_set in case.data_sets):
            case.reference = Reference()


def _only_model(case: Case, entries: Listing, config: "ConfigYaml | None") -> ModelFiles:
    other = case.reference and case.reference.model and case.reference.model.path
    names = [name for name in entries.models if case.folder / name != other]
    # A model.py beside another model is the script that exported it.
    names = [name for name in names if name != "model.py"] or names
    if not names:
        raise BadInput(f"no model file; looked for {KNOWN_FILES}")
    if len(names) > 1:
        raise BadInput(f"several model files ({listing(names)}); name one with `model:` in config.yaml")
    weights = config and config.settings.weights
    return model_files(case.folder / names[0], case.folder / weights if weights else None)


def _apply_layout(case: Case, entries: Listing) -> None:
    if entries.onnx_data_sets:
        apply_onnx_layout(case, entries.files, entries.onnx_data_sets)
    elif "config.txt" in entries.files:
        apply_config_txt(case, case.folder / "config.txt")
    elif "input.json" in entries.files:
        from harness.cases.input_json import apply_input_json

        apply_input_json(case, case.folder / "input.json")
    else:
        case.data_sets = [DataSet(case.folder, layout=Layout.PLAIN if "input_0.txt" in entries.files else Layout.NAMED)]


def _settle_data_sets(case: Case, entries: Listing) -> None:
    for data_set in case.data_sets:
        claimed = {spec.file or f"{name}.txt" for name, spec in data_set.inputs.items()}
        if data_set.layout is Layout.PLAIN and "input_0.txt" in claimed:
            data_set.layout = Layout.NAMED
    top, *others = case.data_sets
    if others and top.name is None and not _has_own_tensors(top, entries):
        case.data_sets = others


def _has_own_tensors(top: DataSet, entries: Listing) -> bool:
    """Without any, the top level only holds the defaults of the data sets."""
    any_file = any(name.endswith((".txt", ".npy", ".pb")) and name != "config.txt" for name in entries.files)
    return any_file or _has_files(top, top.inputs | top.outputs)


def _has_files(data_set: DataSet, specs: Specs) -> bool:
    return any((data_set.folder / file).is_file() for name, spec in specs.items() for file in spec.candidates(name))


def _kernel_interface(case: Case, config: "ConfigYaml | None") -> KernelInterface:
    first = case.data_sets[0]
    if not first.outputs:
        raise BadInput("a model.py case lists its inputs and outputs in its config, in the kernel's order")
    return KernelInterface(tuple(first.inputs), tuple(first.outputs), config.settings.attributes if config else {})
