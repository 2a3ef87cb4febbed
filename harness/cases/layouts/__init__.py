"""The table of layouts. The first that fits a folder reads it, and its `config.yaml` then adds to that."""

from harness.cases.folder import Folder, Layout
from harness.cases.layouts import mnn_converter, mnn_described, mnn_plain, named_files, onnx_zoo

LAYOUTS = [
    onnx_zoo.LAYOUT,
    mnn_described.LAYOUT,
    mnn_converter.LAYOUT,
    mnn_plain.LAYOUT,
    named_files.LAYOUT,
]


def layout_of(folder: Folder) -> Layout | None:
    return next((layout for layout in LAYOUTS if layout.fits(folder)), None)
