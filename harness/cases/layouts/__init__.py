"""The table of layouts. The first that fits a folder reads it, and its `config.yaml` then adds to that."""

from harness.cases.case import Case, DataSet
from harness.cases.folder import Folder, Layout
from harness.cases.layouts import mnn_converter, mnn_described, mnn_plain, onnx_zoo


def _read_own_layout(case: Case, folder: Folder) -> None:
    """Reads our own layout: a `config.yaml`, and files that are called after their tensors."""
    case.data_sets = [DataSet(folder.path)]


LAYOUTS = [
    onnx_zoo.LAYOUT,
    mnn_described.LAYOUT,
    mnn_converter.LAYOUT,
    mnn_plain.LAYOUT,
    Layout("config.yaml", _read_own_layout),
]


def layout_of(folder: Folder) -> Layout | None:
    """Returns the first layout that fits the folder."""
    return next((layout for layout in LAYOUTS if layout.fits(folder)), None)
