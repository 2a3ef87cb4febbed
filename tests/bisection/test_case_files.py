"""A case that would change with the commits is refused."""

import numpy as np
import onnx
import pytest
from helpers.folders import make_case, write_files

from harness.bisection.commits import check_case_is_unchanged
from harness.cases.case import Case, Reference
from harness.errors import UsageError
from harness.models.formats import model_files


def is_refused(case, repo, name):
    try:
        check_case_is_unchanged(case, repo, {repo / name})
    except UsageError:
        return True
    return False


@pytest.mark.parametrize(
    ("name", "expected"),
    [("sub/case/x.txt", True), ("sub/case/new/y.txt", True), ("sub", True), ("sub/case2/x.txt", False)],
)
def test_its_folder(tmp_path, name, expected):
    make_case(tmp_path / "sub/case")
    assert is_refused(Case("case", tmp_path / "sub/case"), tmp_path, name) == expected


def test_links_and_what_they_lead_to(tmp_path):
    write_files(tmp_path, {"case/config.yaml": "", "repo/v1/x.txt": "", "repo/v1/other": "", "repo/set/y.txt": ""})
    links = {"repo/latest": "v1", "case/x.txt": "../repo/latest/x.txt", "case/set": "../repo/set", "case/loop": "loop"}
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    names = ["latest", "v1/x.txt", "set/new.txt", "v1/other"]
    refused = [name for name in names if is_refused(Case("case", tmp_path / "case"), tmp_path / "repo", name)]
    assert refused == names[:3]


def test_models_elsewhere_with_their_weights(tmp_path):
    repo = write_files(tmp_path / "repo", {"net.prototxt": "", "net.caffemodel": ""})
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]> g () => (float[2] y) { y = Relu(w) }')
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(2, "float32"), "w"))
    onnx.save(model, repo / "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    reference = Reference(model_files(repo / "net.prototxt"))
    case = Case("case", tmp_path / "case", model_files(repo / "m.onnx"), reference=reference)
    names = ["m.onnx", "m.data", "net.prototxt", "net.caffemodel", "engine"]
    assert [name for name in names if is_refused(case, repo, name)] == names[:4]


def test_a_repository_inside_the_case_folder_is_no_part_of_the_case(tmp_path):
    write_files(tmp_path, {"repo/engine": ""})
    assert not is_refused(Case("case", tmp_path), tmp_path / "repo", "engine")
