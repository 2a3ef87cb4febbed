"""What a target asks for is really used, or the result says that it was not."""

import resource

import pytest
from helpers.folders import NEG, counts, make_case, report_of, run_script, verdicts, write_files
from helpers.indexes import make_index, without_settings

from harness.engines.onnxruntime import OnnxRuntimeSettings
from harness.engines.onnxruntime.checks import placement_notes
from harness.errors import Unsupported

SUITE = """targets:
  idle_provider: {provider: AzureExecutionProvider}
  idle_option: {engine: onnxruntime, options: {arena: 1}}
  idle_device: {engine: onnxruntime, device: 1}
  misspelt_entry: {session: {session.disable_prepackin: 1}}
  misspelt_optimizer: {disabled_optimizers: [ConstantFoldin]}
  no_prefix: {session: {disable_prepacking: 1}}
  attribute: {session: {session.intra_op_num_threads: 4}}
  of_a_run: {session: {memory.enable_memory_arena_shrinkage: "cpu:0"}}
  of_another_provider: {session: {ep.cuda.fpa_intb_gemm: 1}}
  class_name: {disabled_optimizers: [PadFusion]}
  not_optional: {disabled_optimizers: [MemcpyTransformer]}
  not_at_that_level: {opt_level: 1, disabled_optimizers: [GeluFusionL2]}
  in_an_entry: {session: {optimization.disable_specified_optimizers: "ConstantFolding,GeluFusionL2"}}
  no_switch: {session: {session.set_denormal_as_zero: 1.0}}
  no_optimizer: {opt_level: 0, session: {optimization.enable_gelu_approximation: 1}}
  sound: {session: {session.disable_prepacking: true}, disabled_optimizers: [GeluFusionL2, Pad_Fusion]}
  no_cpu: {session: {session.disable_cpu_ep_fallback: 1}}
"""


@pytest.mark.slow
def test_onnxruntime_settings(tmp_path):
    write_files(tmp_path, {"suite.yaml": SUITE})
    results = {r.target: r for r in report_of(make_case(tmp_path / "case"), config=tmp_path / "suite.yaml").results}
    assert {name: result.status for name, result in results.items()} == {
        "idle_provider": "skipped",
        **dict.fromkeys(["idle_option", "idle_device", "misspelt_entry", "misspelt_optimizer"], "blocked"),
        **dict.fromkeys(["no_prefix", "attribute", "of_a_run", "of_another_provider"], "blocked"),
        **dict.fromkeys(["no_switch", "no_optimizer"], "blocked"),
        **dict.fromkeys(["class_name", "not_optional", "not_at_that_level", "in_an_entry"], "blocked"),
        "sound": "passed",
        "no_cpu": "failed",
    }
    assert "took none of the model's 1 nodes" in results["idle_provider"].message
    assert "arena" in results["idle_option"].message
    assert results["no_prefix"].message.endswith("did you mean session.disable_prepacking?")
    assert results["class_name"].message.endswith("did you mean 'Pad_Fusion'?")


@pytest.mark.slow
def test_tvm_settings_that_do_nothing_block_their_target_on_a_warm_cache_too(tmp_path):
    suite = """targets:
      misspelt: {pipeline: zero, disabled_passes: [FuzeOps]}
      not_in_the_pipeline: {disabled_passes: [FuseOps]}
      idle_level: {target: c, opt_level: 3}
      idle_device: {engine: tvm, device: 1}
      sound: {pipeline: zero, disabled_passes: [FuseOps, tirx.UnrollLoop]}
    """
    config = write_files(tmp_path, {"suite.yaml": suite}) / "suite.yaml"
    for _ in ("cold", "warm"):
        results = report_of(make_case(tmp_path / "case"), config=config).results
        assert [result.status for result in results] == ["blocked"] * 4 + ["passed"]
    assert results[0].message.endswith("did you mean 'FuseOps'?")


def test_both_ways_to_turn_an_optimizer_off_hold_together(tmp_path):
    """DivMulFusion makes x / y of (1 / y) * x, which does not overflow."""
    graph = "g (float[1] x, float[1] d) => (float[1] y) <float one = {1}> { r = Div (one, d) y = Mul (r, x) }"
    make_case(tmp_path / "case", graph, x="1e-39", d="1e-39", y="1")
    entry = "session: {optimization.disable_specified_optimizers: DivMulFusion}"
    write_files(
        tmp_path, {"s.yaml": f"targets: {{onnxruntime: , off: {{{entry}, disabled_optimizers: ConstantFolding}}}}"}
    )
    assert [r.status for r in report_of(tmp_path / "case", config=tmp_path / "s.yaml").results] == ["passed", "failed"]


def test_a_cuda_provider_asks_for_the_gpu_package(tmp_path, monkeypatch):
    without_settings(tmp_path, monkeypatch)
    monkeypatch.setenv("UV_DEFAULT_INDEX", make_index(tmp_path / "index"))
    write_files(tmp_path, {"s.yaml": "targets: {gpu: {provider: CUDAExecutionProvider, version: 1.20.0}}"})
    (result,) = report_of(make_case(tmp_path / "case"), config=tmp_path / "s.yaml").results
    assert result.status == "blocked"
    assert "onnxruntime-gpu" in result.message


def test_a_provider_that_takes_part_of_a_model_says_how_much():
    """No provider of the CPU build takes only a part."""
    log = [
        " Node(s) placed on [Cuda]. Number of nodes: 3",
        " Node(s) placed on [CPUExecutionProvider]. Number of nodes: 2",
    ]
    assert placement_notes(log, OnnxRuntimeSettings("Cuda")) == ["Cuda took 3 of 5 nodes; the others ran on the CPU"]
    with pytest.raises(Unsupported, match="3 of 5"):
        placement_notes(log, OnnxRuntimeSettings("Cuda", cpu_fallback=False))


@pytest.mark.slow
def test_tvm_without_specialising_and_with_an_opt_level(tmp_path):
    graph = "g (float[N] x, int64[1] times) => (float[M] y) { y = Tile (x, times) }"
    make_case(tmp_path / "suite/tile", graph, x="1 2", times="2", y="1 2 1 2")
    files = {"long/x.txt": "1 2 3", "long/y.txt": "-1 -2 -3", "x.txt": "1", "y.txt": "-1"}
    make_case(tmp_path / "suite/open", NEG.replace("[4]", "[N]"), "data_sets: [long]", files)
    write_files(tmp_path, {"s.yaml": "targets: {plain: {specialise: false}, slow: {engine: tvm, opt_level: 0}}"})
    plain, slow = (verdicts(tmp_path / "suite", name, config=tmp_path / "s.yaml") for name in ("plain", "slow"))
    assert [result.status for result in (plain["open"], *slow.values())] == ["passed"] * 3
    assert ["was fixed" in "".join(results["tile"].notes) for results in (plain, slow)] == [False, True]
    assert "opt_level only sets LLVM's level" in slow["open"].warnings[0]


KERNEL = "import helper\nfrom tvm import te\ndef build(x): return te.compute(x.shape, lambda i: x[i] * helper.FACTOR)"
BAD_CUDA = """from tvm import te, tirx
def build(x): return te.compute(x.shape, lambda i: tirx.call_pure_extern("float32", "no_such_function", x[i]))"""
INTERFACE = "inputs: {x: {dims: [2]}}\noutputs: [y]\n"


@pytest.mark.slow
def test_each_kernel_gets_its_own_helper_and_can_be_a_reference(tmp_path):
    for name, factor in (("a", 2), ("b", 3), ("c", 2)):
        make_case(
            tmp_path / name, None, INTERFACE, {"model.py": KERNEL, "helper.py": f"FACTOR = {factor}."}, x="1 2", y="2 4"
        )
    config = INTERFACE.replace("[2]", "[4]") + "reference: {model: model.py}"
    make_case(tmp_path / "d", config=config, files={"model.py": "def reference(x): return -x"}, y=None)
    results = verdicts(tmp_path, "llvm", allow_code=True)
    assert [result.status for result in results.values()] == ["passed", "failed", "passed", "passed"]
    assert not list(tmp_path.rglob("__pycache__"))


@pytest.mark.slow
def test_a_cuda_build_compiles_the_device_code(tmp_path):
    make_case(tmp_path / "case", None, INTERFACE, {"model.py": BAD_CUDA}, x="1 2", y="2 4")
    write_files(tmp_path, {"s.yaml": "targets: {gpu: {target: {kind: cuda, arch: sm_90}, build_only: true}}"})
    (result,) = report_of(tmp_path / "case", config=tmp_path / "s.yaml", allow_code=True).results
    assert (result.status, result.stage) == ("failed", "compile")
    assert "no_such_function" in result.message


@pytest.mark.slow
def test_a_limit_on_file_size_costs_the_cache_and_no_verdict(tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    done = run_script(make_case(tmp_path / "case"), "--cache-dir", tmp_path / "cache", preexec_fn=limit)
    assert counts(done.stdout)["passed"] == 1
    assert "ulimit -f" in done.stdout
