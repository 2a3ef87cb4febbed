"""Our own layout: a `config.yaml`, and files that are called after their tensors."""

from harness.cases.case import Case, DataSet
from harness.cases.folder import Folder, Layout


def _read(case: Case, folder: Folder) -> None:
    case.data_sets = [DataSet(folder.path)]


LAYOUT = Layout("config.yaml", _read)
