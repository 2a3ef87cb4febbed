import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from helpers.folders import RESOURCES, cli, report_of, write_files

from harness.models.formats import model_files, open_model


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
    assert result.status == "blocked", result.message
    assert "takes indices from 0 to 3" in result.message, result.message


def saved(path, forward, *examples, dynamic_shapes=None):
    """Exports a function of a module that has two buffers, a parameter and a constant."""
    module = type("Module", (torch.nn.Module,), {"forward": forward})()
    module.register_buffer("cache", torch.arange(4.0))
    module.register_buffer("other", torch.ones(4), persistent=False)
    module.weight, module.constant = torch.nn.Parameter(torch.ones(4), requires_grad=False), torch.ones(2, 2)
    path.parent.mkdir(exist_ok=True)
    with torch.enable_grad():
        torch.export.save(torch.export.export(module, examples, dynamic_shapes=dynamic_shapes), path)
    return path


def without_grad(self, x):
    with torch.no_grad():
        return self.cache[:2].add_(1).sum() * x


def with_autocast(self, x):
    with torch.autocast("cpu"):
        return self.cache[:2].add_(1).sum() * x


def in_a_branch(self, x):
    with torch.no_grad():
        return torch.cond(x.sum() > 0, lambda c: c[:2].add_(1).sum(), lambda c: c.sum(), (self.cache,)) * x


WRITES = {
    "a view of a view": lambda m, x: m.cache.view(2, 2).t()[0].add_(x.sum()),
    "a piece": lambda m, x: m.weight.chunk(2)[1].mul_(3),
    "a constant": lambda m, x: m.constant[0].add_(1) * 2,
    "an undeclared view": lambda m, x: torch.nn.functional.dropout(m.cache, training=False).add_(1),
    "out": lambda m, x: torch.add(m.other, x[0], out=m.other),
    "foreach": lambda m, x: torch._foreach_add_([m.cache, m.other[:2]], 1) and m.cache + m.other,
    "dims": lambda m, x: m.cache.unsqueeze_(0) * 2,
    "batch norm": lambda m, x: torch.nn.functional.batch_norm(x, m.cache, m.other, training=True) + m.cache,
    "instance norm": lambda m, x: torch.nn.functional.instance_norm(x.t()[None], m.cache, m.other).sum() + m.cache,
    "no_grad": without_grad,
    "autocast": with_autocast,
    "cond": in_a_branch,
}


@pytest.mark.parametrize("forward", WRITES.values(), ids=WRITES)
def test_a_run_leaves_the_weights_as_it_found_them(tmp_path, forward):
    x = torch.arange(8.0).reshape(2, 4)
    model = open_model(model_files(saved(tmp_path / "m.pt2", forward, x)))
    run = model.runner(list(model.signature.outputs))
    with torch.no_grad():
        expected = torch.export.load(tmp_path / "m.pt2").module()(x)
        torch.testing.assert_close([run(x), run(x)], [[expected]] * 2)


def test_only_a_weight_that_is_written_is_copied(tmp_path, monkeypatch):
    def forward(self, x):
        with torch.no_grad():
            normal = torch.nn.functional.batch_norm(x, self.other, self.other)
            return (normal * self.weight).relu_() + self.constant[0].add_(1).sum()

    model = open_model(model_files(saved(tmp_path / "m.pt2", forward, x := torch.ones(2, 4))))
    copied, clone = [], torch.UntypedStorage.clone
    monkeypatch.setattr(torch.UntypedStorage, "clone", lambda storage: copied.append(storage) or clone(storage))
    model.runner(list(model.signature.outputs))(x)
    assert len(copied) == 1


def test_a_buffer_starts_anew_in_each_data_set_of_a_resized_model(tmp_path):
    def forward(self, x):
        self.cache[:2] += x.sum(0)
        return self.cache * 1

    saved(tmp_path / "m.pt2", forward, torch.ones(2, 2), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    files = {"a/x.txt": "1 " * 6, "a/mul.txt": "3 4 2 3", "b/x.txt": "2 " * 6, "b/mul.txt": "6 7 2 3"}
    write_files(tmp_path, files | {"config.yaml": "data_sets: {a: {}, b: {}}"})
    results = report_of(tmp_path, ["torch", "llvm"], allow_code=True).results
    assert [(result.status, result.message) for result in results] == [("passed", "")] * 2


DYNAMIC = torch.export.Dim.DYNAMIC


def head(self, x, n, scale, flag, nothing):
    torch._check(n >= 2)
    torch._check(n <= 5)
    return torch.tanh(x[:n]) * n * scale if n != 3 else x, n + 1, n / 2, x.sum().item(), n, 7, None


def with_numbers(path):
    return saved(path, head, torch.ones(6), 4, 0.5, True, None, dynamic_shapes=(None, DYNAMIC, None, None, None))


def number_case(folder, *numbers):
    """Has a data set for each value of n."""
    with_numbers(folder / "m.pt2")
    x = np.arange(6, dtype=np.float32)
    for n in numbers:
        tensors = {"x": x, "n": str(n), "mul_1": np.tanh(x[:n]) * n / 2, "add": str(n + 1), "truediv": str(n / 2)}
        write_files(folder / f"n{n}", {f"{name}.txt": value for name, value in (tensors | {"item": "15"}).items()})
    return write_files(folder, {"config.yaml": json.dumps({"data_sets": {f"n{n}": {} for n in numbers}})})


def test_plain_numbers_are_scalars_that_are_checked_against_the_export_at_each_run(tmp_path):
    for name, numbers in {"sound": (2, 5), "high": (2, 6), "low": (-1,), "branch": (4, 3), "wrong": (2,)}.items():
        number_case(tmp_path / name, *numbers)
    write_files(tmp_path, {"wrong/n2/add.txt": "4"})
    results = {result.case: result for result in report_of(tmp_path, ["torch"], allow_code=True).results}
    assert (results["sound"].status, results["wrong"].status) == ("passed", "failed"), results["sound"].message
    for case, cause in {
        "high": "'n' is 6, but the export takes no more than 5",
        "low": "-1",
        "branch": "n != 3",
    }.items():
        assert results[case].status == "blocked", results[case].message
        assert cause in results[case].message, results[case].message


def test_add_gives_a_number_and_the_dims_that_it_must_fit_their_example_values(tmp_path):
    path = saved(
        tmp_path / "m.pt2",
        lambda m, x, n: x + torch.arange(n),
        torch.ones(6),
        6,
        dynamic_shapes=({0: DYNAMIC}, DYNAMIC),
    )
    done = cli("add", path, tmp_path / "case", "--allow-code", "--target=torch")
    assert (done.returncode, (tmp_path / "case/n.txt").read_text().strip()) == (0, "6"), done.stdout + done.stderr
    assert "the export needs 3" in cli("add", path, tmp_path / "other", "--allow-code", "--dims=x=3").stderr


def test_tvm_gets_a_number_as_a_constant_and_compiles_anew_for_each_value(tmp_path):
    (result,) = report_of(number_case(tmp_path, 2, 5), ["llvm"], allow_code=True).results
    assert result.status == "passed", result.message
    assert "input n was fixed" in " ".join(result.notes)


def test_explain_cuts_a_program_that_takes_and_gives_numbers(tmp_path):
    number_case(tmp_path / "case", 4)
    suite = f"targets: {{mine: {{engine: tvm, env: {{PYTHONPATH: {tmp_path}/planted}}}}}}"
    for fault in ("tvm.relax.op.sinh", "None"):
        planted = f"import tvm.relax; tvm.relax.op.tanh = {fault}"
        write_files(tmp_path, {"planted/sitecustomize.py": planted, "s.yaml": suite})
        options = [f"--config={tmp_path}/s.yaml", f"--json={tmp_path}/f.json", f"--out={tmp_path}/{fault}"]
        done = cli("explain", tmp_path / "case", "--allow-code", "--no-cache", *options)
        culprit = json.loads((tmp_path / "f.json").read_text())["culprit"]
        assert (culprit or {}).get("op_type") == "aten.tanh.default", done.stdout + done.stderr


class Pooling(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.avg_pool2d(x, 2, 2, divisor_override=3)  # which the exporter drops


@pytest.mark.parametrize("has_names", [True, False])
def test_explain_names_the_first_layer_in_which_an_export_differs(tmp_path, has_names):
    def block():
        return torch.nn.Sequential(torch.nn.Conv2d(3, 3, 1), torch.nn.BatchNorm2d(3), torch.nn.Tanh(), Pooling())

    torch.manual_seed(0)
    net, x = torch.nn.Sequential(block(), block()), torch.randn(2, 3, 8, 8)
    net(x * 3 + 1)  # so that the BatchNorm, which the exporter folds into its Conv, does something
    torch.export.save(torch.export.export(net.eval(), (x,)), tmp_path / "net.pt2")
    torch.onnx.export(net, (x,), tmp_path / "net.onnx", dynamo=False, input_names=["x"], output_names=["y"])
    model = onnx.load(tmp_path / "net.onnx")
    for node in [] if has_names else model.graph.node:
        node.name = ""
    onnx.save(model, tmp_path / "net.onnx")
    common = ["--allow-code", "--target=onnxruntime"]
    assert "from net.pt2 on torch" in cli("add", "net.onnx", "case", "--against=net.pt2", *common, cwd=tmp_path).stdout
    cli("explain", "case", "--json=f.json", *common, cwd=tmp_path)
    finding = json.loads((tmp_path / "f.json").read_text())
    assert (finding["culprit"]["op_type"], finding["culprit"]["layer"]) == ("AveragePool", "0.3")
    assert [node["op_type"] for node in finding["difference"]["other_nodes"]] == ["aten.avg_pool2d.default"]
