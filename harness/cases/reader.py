"""One folder to one Case."""

from dataclasses import replace
from typing import TYPE_CHECKING

from harness.cases.case import Case, DataSet, Reference, Specs
from harness.cases.folder import Folder
from harness.cases.layouts import LAYOUTS, layout_of
from harness.errors import BadInput, listing
from harness.models import kernel
from harness.models.formats import KNOWN_FILES, format_of, is_weights, model_files
from harness.models.model import KernelInterface, ModelFiles

if TYPE_CHECKING:
    from harness.cases.config_yaml import ConfigYaml

_CONFIGS = ("config.yaml", "config.txt")
_MISNAMED_CONFIGS = ("config.yml", "config.yaml.txt", "config.txt.txt")


def looks_like_a_case(folder: Folder) -> bool:
    """Says whether a folder was meant to be a case, even one that is broken."""
    if layout_of(folder) or folder.models or _misnamed_configs(folder) or any(map(is_weights, folder.files)):
        return True
    return bool(folder.foreign_models and folder.tensor_files)


def _misnamed_configs(folder: Folder) -> list[str]:
    return [name for name in folder.files if name not in _CONFIGS and name.lower() in _MISNAMED_CONFIGS + _CONFIGS]


def read_case(case_id: str, folder: Folder, models_from: Case | None = None) -> Case:
    """Reads a folder. What is wrong with it becomes the case's problem.

    A preview of another case takes its models from that case, `models_from`, as their paths may be relative.
    """
    case = Case(case_id, folder.path)
    try:
        _read(case, folder, models_from if models_from and models_from.model else None)
    except (BadInput, OSError) as error:
        case.problem = case.shorten(str(error))
    case.warnings = [case.shorten(warning) for warning in case.warnings]
    return case


def _read(case: Case, folder: Folder, models_from: Case | None) -> None:
    config = None
    if len(folder.models) == 1 and (format := format_of(folder.models[0])):
        # Even a case with a broken config should be blocked on the default target for its format.
        case.model = ModelFiles(format, case.folder / folder.models[0])
    if misnamed := _misnamed_configs(folder):
        raise BadInput("would not be read; name it config.yaml or config.txt", case.folder / misnamed[0])
    if "config.yaml" in folder.files:
        # Importing pydantic would slow down every suite that has no YAML.
        from harness.cases.config_yaml import ConfigYaml

        config = ConfigYaml(case.folder / "config.yaml")
        case.reference = models_from.reference if models_from else config.reference()
    case.model = models_from.files if models_from else (config and config.model()) or _only_model(case, folder, config)
    if not (layout := layout_of(folder)):
        signs = [layout.sign for layout in reversed(LAYOUTS)]
        raise BadInput(f"a model, but no {', '.join(signs[:-1])} or {signs[-1]} to say how to test it")
    layout.read(case, folder)
    if config:
        config.apply(case)
        top, *others = case.data_sets
        if others and top.name is None and not _has_own_tensors(top, folder, beside_samples=bool(case.samples)):
            case.data_sets = others
    case.model = replace(case.model, control_flow=case.control_flow)
    if case.reference and case.reference.model and case.reference.model.format == kernel.FORMAT:
        other = replace(case.reference.model, kernel=_kernel_interface(case, config))
        case.reference = replace(case.reference, model=other)
    if case.model.format == kernel.FORMAT:
        case.model = replace(case.model, kernel=_kernel_interface(case, config))
        has_files = case.samples or any(_has_files(data_set, data_set.outputs) for data_set in case.data_sets)
        if not case.reference and not has_files:
            case.reference = Reference()


def _only_model(case: Case, folder: Folder, config: "ConfigYaml | None") -> ModelFiles:
    other = case.reference and case.reference.model and case.reference.model.path
    names = [name for name in folder.models if case.folder / name != other] or folder.models
    # A model.py beside another model is the script that exported it.
    names = [name for name in names if name != "model.py"] or names
    if not names and folder.foreign_models:
        raise BadInput(f"not a known kind of model; these are: {KNOWN_FILES}", case.folder / folder.foreign_models[0])
    if not names:
        raise BadInput(f"no model file; looked for {KNOWN_FILES}")
    if len(names) > 1:
        raise BadInput(f"several model files ({listing(names)}); name one with `model:` in config.yaml")
    weights = config and config.settings.weights
    return model_files(case.folder / names[0], case.folder / weights if weights else None)


def _has_own_tensors(top: DataSet, folder: Folder, beside_samples: bool) -> bool:
    """Says whether the top level has tensor files. Without any, it only holds the defaults of the data sets."""
    files = [name for name in folder.files if name.endswith((".txt", ".npy", ".pb")) and name != "config.txt"]
    if beside_samples:  # their labels are often kept in the folder
        tensor_files = folder.tensor_files
        files = [name for name in files if "label" not in name.lower() and name in tensor_files]
    return bool(files) or _has_files(top, top.inputs | top.outputs)


def _has_files(data_set: DataSet, specs: Specs) -> bool:
    return any((data_set.folder / file).is_file() for name, spec in specs.items() for file in spec.candidates(name))


def _kernel_interface(case: Case, config: "ConfigYaml | None") -> KernelInterface:
    first = case.data_sets[0]
    if not first.outputs:
        raise BadInput("a model.py case lists its inputs and outputs in its config, in the kernel's order")
    return KernelInterface(tuple(first.inputs), tuple(first.outputs), config.settings.attributes if config else {})
