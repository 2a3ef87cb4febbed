import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers.folders import RESOURCES, cli, report_of, write_files


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.body = torch.nn.Sequential(
            torch.nn.Linear(4, 6), torch.nn.Tanh(), torch.nn.LayerNorm(6), torch.nn.ReLU(True)
        )

    def forward(self, features, *, gain):
        hidden = self.body(features).reshape(features.shape[0], 2, 3)
        return hidden * gain, hidden.sum(-1)


@pytest.fixture
def model(tmp_path):
    torch.manual_seed(0)
    shapes = {"features": {0: torch.export.Dim("batch", max=8)}, "gain": None}
    net = Net().eval()
    torch.export.save(
        torch.export.export(net, (torch.ones(2, 4),), {"gain": torch.ones(3)}, dynamic_shapes=shapes),
        tmp_path / "m.pt2",
    )
    return net, tmp_path / "m.pt2"


def test_add_resizes_within_the_bounds_and_records_what_torch_gives(tmp_path, model):
    net, path = model
    assert "--allow-code" in cli("add", path, tmp_path / "case").stderr
    done = cli(
        "add",
        path,
        tmp_path / "case",
        "--allow-code",
        "--npy",
        "--dims=features=5x4",
        "--output=linear",
        "--target=llvm",
        "--target=torch",
    )
    assert done.returncode == 0, done.stdout + done.stderr
    features, gain, product = (
        torch.from_numpy(np.load(tmp_path / f"case/{name}.npy")) for name in ("features", "gain", "mul")
    )
    torch.testing.assert_close(product, net(features, gain=gain)[0])
    assert [result.status for result in report_of(tmp_path / "case").results] == ["blocked"]
    for dims, cause in (("features=9x4", "to 8"), ("gain=4", "only a dynamic dim")):
        assert cause in cli("add", path, tmp_path / "other", "--allow-code", f"--dims={dims}").stderr


def test_explain_names_the_operator_and_its_module(tmp_path, model):
    cli("add", model[1], tmp_path / "case", "--allow-code", "--target=torch")
    suite = f"targets: {{mine: {{engine: tvm, env: {{PYTHONPATH: {tmp_path}/planted}}}}}}"
    write_files(
        tmp_path,
        {"planted/sitecustomize.py": "import tvm.relax; tvm.relax.op.tanh = tvm.relax.op.sinh", "s.yaml": suite},
    )
    cli("explain", "case", "--allow-code", "--config=s.yaml", "--json=f.json", "--out=out", cwd=tmp_path)
    finding = json.loads((tmp_path / "f.json").read_text())
    assert (finding["culprit"]["op_type"], finding["culprit"]["layer"]) == ("aten.tanh.default", "body.1")
    assert (finding["reproducer"], finding["notes"]) == ("out", [])


def test_the_example(tmp_path):
    subprocess.run([sys.executable, RESOURCES / "formats/pytorch/export.py", tmp_path / "mlp.pt2"], check=True)
    assert cli("add", "mlp.pt2", "models/mlp", "--allow-code", "--dims", "input=5x4", cwd=tmp_path).returncode == 0


def test_an_index_past_an_embedding_blocks_and_float16_inside_widens_the_tolerance(tmp_path):
    class Lookup(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Embedding(4, 3)

        def forward(self, ids):
            return (self.table(ids.view(-1)).half() * 3).float()

    torch.export.save(torch.export.export(Lookup(), (torch.zeros(1, 2, dtype=torch.int64),)), tmp_path / "m.pt2")
    assert cli("add", tmp_path / "m.pt2", tmp_path / "case", "--allow-code", "--target=torch").returncode == 0
    assert "tolerance: 0.005" in (tmp_path / "case/config.yaml").read_text()
    (result,) = report_of(write_files(tmp_path / "case", {"ids.txt": "0 4"}), ["torch"], allow_code=True).results
    assert (result.status, "takes indices from 0 to 3" in result.message) == ("blocked", True), result.message
