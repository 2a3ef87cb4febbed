"""Published releases, from the package index."""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from helpers.explaining import explain, operators_of, recorded
from helpers.folders import NEG, RESOURCES, cli, make_case, onnx_model, onnx_text, report_of, snapshot, write_files

QUANTIZED, GATHER = (
    Path(__file__).parent / "upgrades" / name for name in ("float_weights_between_qdq", "negative_indices")
)


def test_every_supported_release_runs_the_examples():
    targets = ["llvm@0.25.0.post1", "llvm-fast@0.25.0.post1", "llvm@0.26.0", "llvm-fast@0.26.0", "onnxruntime@1.18.1"]
    report = report_of(
        [RESOURCES / name for name in ("models/cnn", "models/attention", "features", "formats")],
        targets,
        allow_code=True,
    )
    assert [(r.case, r.target, r.message) for r in report.results if r.status not in ("passed", "skipped")] == []
    assert [report.versions[target] for target in targets] == [target.partition("@")[2] for target in targets]
    assert report.warnings == []


def test_an_old_release_compiles_a_new_case_after_a_start_without_the_compiler(tmp_path):
    for name in ("cnn", "attention"):
        assert report_of(RESOURCES / "models" / name, ["llvm@0.25.0.post1"], cache_dir=tmp_path).ok


def test_an_upgrade_against_its_baseline_and_as_a_reference():
    report = report_of(QUANTIZED, ["onnxruntime@1.21.0"], baseline="onnxruntime@1.20.1")
    assert [change.kind for change in report.changes.items] == ["broken"]
    assert report_of(GATHER, ["llvm"], baseline="llvm@0.26.0").changes.items[0].kind == "fixed"
    assert report_of(GATHER, ["llvm"], reference="onnxruntime@1.20.1").ok


def test_bisect_names_the_release(tmp_path):
    def answer(case, target, good, bad):
        done = cli("bisect", case, "--target", target, "--good", good, "--bad", bad, "--json", tmp_path / "b.json")
        found = json.loads((tmp_path / "b.json").read_text())
        assert done.stdout.strip().endswith(f"--target {target}@{found['first_bad']}")
        return found["last_good"], found["first_bad"]

    assert answer(QUANTIZED, "onnxruntime", "1.20.0", "1.21.1") == ("1.20.1", "1.21.0")
    assert answer(GATHER, "llvm", "0.27.0", "0.25.0.post1") == ("0.27.0", "0.26.0")


def test_a_release_that_does_not_exist_blocks_in_the_installers_words(tmp_path):
    (result,) = report_of(make_case(tmp_path), ["onnxruntime@1.20.99"]).results
    assert result.status == "blocked"
    assert "onnxruntime==1.20.99" in result.message


def test_two_runs_make_one_environment_which_cache_lists_and_clears(tmp_path):
    case, cache = make_case(tmp_path / "case"), tmp_path / "cache"
    with ThreadPoolExecutor() as threads:
        runs = threads.map(lambda _: cli("run", case, "--target=onnxruntime@1.20.1", "--cache-dir", cache), range(2))
        assert [run.returncode for run in runs] == [0, 0]
    assert "1 environment\n  onnxruntime-1.20.1-" in cli("cache", "--cache-dir", cache).stdout
    cli("cache", "clear", "--cache-dir", cache)
    assert list((cache / "environments").iterdir()) == []


def test_an_environment_of_the_users_own_is_never_changed(tmp_path):
    uv = [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, tmp_path / "own"], check=True)
    subprocess.run(
        [*uv, "pip", "install", "-p", tmp_path / "own", "onnxruntime==1.18.1", "numpy<2", "onnx==1.16.2", "protobuf<5"],
        check=True,
    )
    before = snapshot(tmp_path / "own")
    report = report_of(RESOURCES / "formats", [f"onnxruntime@{tmp_path}/own", "llvm"], allow_code=True)
    assert report.ok is True
    assert "numpy 1." in report.results[0].build
    assert snapshot(tmp_path / "own") == before


def test_an_old_onnxruntime_takes_bfloat16_and_refuses_a_later_ir_version_itself(tmp_path):
    graph = "g (bfloat16[2] x) => (float[2] y, bfloat16[2] z) { y = Cast <to = 1> (x) z = Cast <to = 16> (y) }"
    make_case(tmp_path / "bfloat16", graph, x="1 2", y="1 2", z="1 2")
    make_case(tmp_path / "later", files={"model.onnxtxt": onnx_text(NEG).replace("ir_version: 8", "ir_version: 11")})
    results = report_of(tmp_path, ["onnxruntime@1.18.1", "onnxruntime@1.19.2", "onnxruntime@1.20.1"]).results
    assert [result.status for result in results] == ["passed"] * 3 + ["failed"] * 3
    done = cli("explain", tmp_path / "later", "--target=onnxruntime@1.19.2")
    assert "no culprit: onnxruntime@1.19.2 fails so on any model" in done.stdout


def test_fuzz_finds_the_wrong_pad_fusion_of_an_old_release(tmp_path):
    options = "--target=onnxruntime@1.20.1", "--operators=Pad,AveragePool", "--cases=2000", "--json=f.json"
    assert cli("fuzz", "found", *options, cwd=tmp_path).returncode == 1
    findings = json.loads((tmp_path / "f.json").read_text())["findings"]
    assert (["Pad", "AveragePool"], ["Pad_Fusion"]) in [(each["operators"], each["passes"]) for each in findings]


def test_the_leak_of_strings_in_an_old_release(tmp_path):
    words = "".join(f"sentence {number}, with several more words in it\n" for number in range(20))
    make_case(tmp_path, "g (string[20] x) => (string[20] y) { y = Identity (x) }", x=words, y=words)
    report = report_of(tmp_path, ["onnxruntime@1.20.1"], baseline="onnxruntime@1.21.0", benchmark=True)
    memory = report.results[0].memory
    assert (1000 < memory.growth < 4000, memory.baseline_growth) == (True, 0)
    assert "leaks" in [change.kind for change in report.changes.items]


def test_a_release_that_gets_its_weights_inside_the_model_is_not_charged_for_them_twice(tmp_path):
    model = onnx_model("g (float[1,5000] x) => (float[1,2000] y) { y = MatMul (x, w) }", w=np.ones((5000, 2000), "f4"))
    make_case(tmp_path, None, files={"model.onnx": model}, x="1 " * 5000, y="5000 " * 2000)
    (result,) = report_of(tmp_path, ["onnxruntime@1.21.0"], benchmark=True).results
    assert 70e6 < result.memory.peak < 100e6  # read from a file, it takes 82 MB: the weights, and a packed copy


def test_a_wrong_fusion_inside_a_loop_has_its_pass_and_a_workaround_for_the_whole_case(tmp_path):
    graph = """g (float[1,1,4,4] x) => (float[1,1,4,4] y) <int64 n = {2}, bool go = {1}> { y = Loop (n, go, x) <
        body = b (int64 i, bool c, float[1,1,4,4] s) => (bool d, float[1,1,4,4] r) {
            d = Identity (c) pads = Constant <value = int64[8] {0, 0, 1, 1, 0, 0, 1, 1}> () k = Exp (s)
            p = Pad (k, pads) q = AveragePool <kernel_shape = [3, 3]> (p) r = Tanh (q) }> }"""
    recorded(tmp_path, graph, x="1 " * 16)
    finding = explain(tmp_path, "--target=onnxruntime@1.20.1")
    assert (operators_of(finding), finding["passes"]) == (["Pad", "AveragePool"], ["Pad_Fusion"])
    assert finding["inside"] == ["the body of Loop node 'y', in iteration 0"]
    assert report_of(tmp_path / "case", config=write_files(tmp_path, {"w.yaml": finding["workaround"]}) / "w.yaml").ok
