"""One test over all engines, and what their caller does for an engine that takes no care."""

import numpy as np
import onnx
import pytest
from helpers.contract import ROWS, check_contract
from helpers.folders import NEG, cli, install_engine, make_case, onnx_model, report_of, write_files

from harness.engines.registry import ENGINES

CARELESS = """
import os, weakref
import numpy as np
from harness.engines.protocol import Program

class Engine:
    version = "careless 1"

    def __init__(self, target):
        self.fails_at = target.options.get("fails_at")

    def prepare(self, model, inputs, outputs, context):
        self.may_fail("import")
        inputs["x"][...] = 0
        buffer = np.empty_like(inputs["x"])

        def run(inputs):
            self.may_fail("run")
            assert inputs["x"].all()
            np.negative(inputs["x"], out=buffer)
            inputs["x"][...] = 0
            return [buffer.data] * (len(outputs) + (self.fails_at == "count"))

        if self.fails_at in ("freeing", "both"):
            weakref.finalize(run, os.abort)
        return lambda: (self.may_fail("compile"), Program(run))[1]

    def may_fail(self, stage):
        if stage == self.fails_at or (stage, self.fails_at) == ("run", "both"):
            raise RuntimeError("planted")
"""
STREAM = "g (float[1] x, float[1] s) => (float[1] y, float[1] n) { y = Neg (x) n = Neg (x) }"


def test_every_engine_has_a_row():
    assert set(ROWS) == {kind.name for kind in ENGINES}


@pytest.mark.slow
@pytest.mark.parametrize("engine", sorted(set(ROWS) - {"torch"}))  # torch's turn is in tests/more
def test_the_contract(engine, tmp_path):
    check_contract(engine, tmp_path)


@pytest.mark.slow
def test_an_engine_may_overwrite_its_inputs_and_reuse_its_buffers(tmp_path, monkeypatch):
    install_engine(tmp_path / "site", monkeypatch, "careless", CARELESS)
    case = make_case(tmp_path / "case", STREAM, "outputs: [y]\nstream: {steps: 3, state: {n: s}}", x="1 2 3", y="7 7 7")
    assert cli("record", case, "--reference=careless").returncode == 0
    np.testing.assert_array_equal(np.loadtxt(case / "y.txt"), [-1, -2, -3])
    assert report_of(case, ["careless"], repeat=2, benchmark=True).ok


@pytest.mark.slow
def test_the_caller_enters_each_stage_in_a_worker_and_in_a_host(tmp_path, monkeypatch):
    install_engine(tmp_path / "site", monkeypatch, "careless", CARELESS)
    lines = [
        f"  {stage}{number}: {{engine: careless, options: {{fails_at: {stage}}}{more}}}"
        for number, more in enumerate(["", ", env: {HOSTED: yes}"])
        for stage in ("import", "compile", "run", "count", "freeing")
    ]
    write_files(tmp_path, {"suite.yaml": "\n".join(["targets:", *lines])})
    results = report_of(make_case(tmp_path / "case"), config=tmp_path / "suite.yaml").results
    assert [result.stage for result in results] == ["import", "compile", "run", "run", "compare"] * 2
    assert results[3].message == "the engine gave 2 outputs where 1 were asked for"
    assert {results[4].message, results[9].message} == {"crashed with SIGABRT (Aborted) at compare"}


@pytest.mark.slow
@pytest.mark.parametrize("more", ["", ", env: {HOSTED: yes}"])
def test_a_known_crash_as_a_program_is_freed_excuses_no_error_before_it(tmp_path, monkeypatch, more):
    install_engine(
        tmp_path / "site",
        monkeypatch,
        "careless",
        CARELESS.replace("weakref.finalize(run, os.abort)", "context.at_end(os.abort)"),
    )
    lines = [f"  {name}: {{engine: careless, options: {{fails_at: {name}}}{more}}}" for name in ("freeing", "both")]
    known = "{freeing: {case: {stage: compare, kind: crash}}, both: {case: {stage: run, kind: crash}}}"
    write_files(tmp_path, {"suite.yaml": "\n".join(["targets:", *lines]), "known.yaml": known})
    case = make_case(
        tmp_path / "case", NEG, "data_sets: [a]", {"a/x.txt": "1 1 1 1", "a/y.txt": "-1 -1 -1 -1"}, x=None, y=None
    )
    freeing, both = report_of(case, config=tmp_path / "suite.yaml", known_failures=tmp_path / "known.yaml").results
    assert (freeing.status, both.status) == ("xfailed", "failed")
    assert "before that: RuntimeError: planted" in both.message


COUNTING = """
import weakref
from harness.engines.protocol import Program

alive = weakref.WeakSet()

class Engine:
    version = "counting 1"

    def __init__(self, target):
        pass

    def prepare(self, model, inputs, outputs, context):
        context.warn(f"{len(alive)} alive")
        alive.add(run := lambda inputs: [-inputs["x"]])
        return Program(run)
"""


def test_the_programs_of_a_large_model_are_not_kept_side_by_side(tmp_path, monkeypatch):
    install_engine(tmp_path / "site", monkeypatch, "counting", COUNTING)
    weights = onnx.TensorProto(name="w", data_type=onnx.TensorProto.UINT8, dims=[300 << 20])
    weights.data_location = onnx.TensorProto.EXTERNAL
    weights.external_data.add(key="location", value="w.bin")
    files = {f"{n}/{name}.txt": f"{value} " * n for n in (1, 2, 3) for name, value in (("x", 1), ("y", -1))}
    model = onnx_model(NEG.replace("[4]", "[N]"))
    make_case(tmp_path / "models/small", None, "data_sets: ['1', '2', '3']", files | {"m.onnx": model})
    model.graph.initializer.append(weights)
    large = make_case(tmp_path / "models/large", None, "data_sets: ['1', '2', '3']", files | {"m.onnx": model})
    with (large / "w.bin").open("wb") as sparse:
        sparse.truncate(300 << 20)
    results = report_of(tmp_path / "models", ["counting"]).results
    assert [result.warnings for result in results] == [["0 alive"], ["0 alive", "1 alive", "2 alive"]]
