import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
import tvm
from helpers.folders import (
    PRINTS_ON_TVM,
    cli,
    make_case,
    onnx_model,
    report_of,
    verdict,
    verdicts,
    write_files,
)

import harness
from harness.config.options import Options
from harness.config.overrides import override
from harness.engines.cache import Cache
from harness.engines.registry import BUILT_IN
from harness.engines.tvm import fingerprint
from harness.runner import run_suite
from harness.suite.execution import Executor

pytestmark = pytest.mark.new_workers

SCALE = "g (float[1] x) => (float[2000] y) { y = Mul (x, w) }"
CHAIN = "g (float[2] x) => (float[2] y) { a = Neg (x) b = Abs (a) y = Add (a, b) }"
SUM = "g (float[2,2] x, int64[1] axes) => (float[2] y) { y = ReduceSum <keepdims = 0> (x, axes) }"


def kept(cache, kind):
    return [entry.path for entry in Cache(cache).entries() if entry.path.name.startswith(kind)]


def weighted(folder, factor, **saving):
    weights = np.full(2000, factor, np.float32)
    make_case(folder, None, x="1", y=weights)
    (folder / "w.bin").unlink(missing_ok=True)
    onnx.save(onnx_model(SCALE, w=weights), folder / "model.onnx", **saving)


def build_suite(root, second):
    """The same folders twice, each changed in one part of the key."""
    make_case(
        root / "graph", "g (float[1] x) => (float[1] y) { y = %s (x) }" % ("Relu" if second else "Abs"), x="1", y="1"
    )
    weighted(root / "weights", 2 + second)
    weighted(root / "external_data", 4 + second, save_as_external_data=True, location="w.bin")
    make_case(
        root / "dims", config=f"inputs: {{x: {{dims: [{1 + second}]}}}}", x="1 " * (1 + second), y="-1 " * (1 + second)
    )
    make_case(root / "fixed_input", SUM, x="1 2 3 4", axes=str(int(second)), y="3 7" if second else "4 6")
    make_case(root / "exposed", CHAIN, f"outputs: [{'ab'[second]}]", x="1 2", a="-1 -2", b="1 2")
    make_case(root / "only_tensors", y="0 0 0 0" if second else "-1 2 -3 -4")


@pytest.fixture(scope="module")
def run_on_llvm():
    """Runs in one worker for all, which imports the compiler only once."""
    with Executor(Options(jobs=1)) as executor:

        def run(root, **options):
            return run_suite([root], override(Options(), ["llvm"], **options), executor=executor).results

        yield run


def test_every_change_to_the_model_misses_and_no_verdict_is_remembered(tmp_path, run_on_llvm):
    def run(runner=run_on_llvm):
        results = runner(tmp_path / "suite", cache_dir=tmp_path / "cache")
        return {result.case: (result.status, result.cache_hit) for result in results}

    def in_a_new_worker(root, **options):
        return verdicts(root, "llvm", **options).values()

    build_suite(tmp_path / "suite", False)
    assert set(run().values()) == {("passed", False)}
    assert set(run(in_a_new_worker).values()) == {("passed", True)}
    build_suite(tmp_path / "suite", True)
    changed = run()
    assert changed.pop("only_tensors") == ("failed", True)
    assert set(changed.values()) == {("passed", False)}


@pytest.mark.slow
def test_target_pipeline_and_opt_level_are_in_the_key(tmp_path):
    targets = """{llvm: , c: , a: {target: {kind: llvm, opt-level: 1}}, b: {pipeline: zero}, d: {opt_level: 0},
        same: {engine: tvm}}"""
    write_files(tmp_path, {"suite.yaml": f"targets: {targets}"})
    report = harness.run(make_case(tmp_path / "case"), config=tmp_path / "suite.yaml", cache_dir=tmp_path, jobs=1)
    assert report.ok
    assert [result.cache_hit for result in report.results] == [False] * 5 + [True]


def test_cpu_features_are_in_the_key(monkeypatch):
    before = fingerprint.examine(BUILT_IN["llvm"], tvm.target.Target("llvm"))
    monkeypatch.setattr(fingerprint, "cpu_features", lambda: "sse2")
    assert fingerprint.examine(BUILT_IN["llvm"], tvm.target.Target("llvm")).fingerprint != before.fingerprint


@pytest.fixture(scope="module")
def filled_cache(tmp_path_factory):
    """A cache with the model of `make_case`. A copy of it hits, so each test can spoil a copy of its own."""
    folder = tmp_path_factory.mktemp("filled")
    case = make_case(folder / "case")
    assert verdict(case, "llvm", cache_dir=folder / "cache").cache_hit is False
    shutil.copytree(folder / "cache", folder / "copy", symlinks=True)
    assert verdict(make_case(folder / "elsewhere"), "llvm", cache_dir=folder / "copy").cache_hit is True
    return folder / "cache"


@pytest.fixture
def warm(tmp_path, filled_cache):
    """Runs one case whose model is in a cache of its own."""
    shutil.copytree(filled_cache, tmp_path / "cache", symlinks=True)
    return partial(verdict, make_case(tmp_path / "case"), "llvm", cache_dir=tmp_path / "cache")


def checkout(package, folder, monkeypatch, file, addition):
    """A copy of the package, made of links but for one edited file, that workers import in its place."""
    source = Path(package.__file__).parent
    shutil.copytree(
        source, folder / source.name, copy_function=os.symlink, ignore=shutil.ignore_patterns("include", "src")
    )
    edited = folder / source.name / file
    edited.unlink()
    edited.write_bytes((source / file).read_bytes() + addition)
    monkeypatch.syspath_prepend(folder)


def test_an_edited_tvm_checkout_shows_its_regression(tmp_path, warm, monkeypatch):
    checkout(tvm, tmp_path / "checkout", monkeypatch, "relax/frontend/onnx/onnx_frontend.py", b"\nNeg = Abs\n")
    result = warm()
    assert (result.cache_hit, result.status, result.engine) == (False, "failed", f"tvm {tvm.__version__}")


@pytest.mark.slow
def test_a_rebuilt_tvm_library_misses(tmp_path, warm, monkeypatch):
    checkout(tvm, tmp_path / "checkout", monkeypatch, "lib/libtvm_runtime.so", b"rebuilt")
    (tmp_path / "checkout/tvm/libinfo.py").unlink()
    shutil.copy(tvm.libinfo.__file__, tmp_path / "checkout/tvm")
    assert warm().cache_hit is False


def test_our_own_lowering_code_is_in_the_key(tmp_path, warm, monkeypatch):
    checkout(harness, tmp_path / "checkout", monkeypatch, "models/graphs/specialise.py", b"\n# changed\n")
    monkeypatch.setattr("harness.workers.process._OUR_FOLDER", tmp_path / "checkout")
    assert warm().cache_hit is False


@pytest.mark.slow
@pytest.mark.parametrize("file", ["kernels.so", "program.vm", "model.json"])
def test_a_corrupt_entry_is_rebuilt(tmp_path, warm, file):
    (path,) = (tmp_path / "cache").rglob(file)
    path.write_bytes(path.read_bytes()[:20])
    assert [(result.status, result.cache_hit) for result in (warm(), warm())] == [("passed", False), ("passed", True)]


@pytest.mark.parametrize("compiler", ["/no/such/compiler", "false"])
def test_a_missing_or_failing_linker_costs_no_verdict(tmp_path, monkeypatch, compiler):
    monkeypatch.setenv("CXX", compiler)
    result = verdict(make_case(tmp_path / "case"), "llvm", cache_dir=tmp_path / "cache")
    assert result.status == "passed"
    assert "not cached" in result.warnings[0]
    assert kept(tmp_path / "cache", "model") == []


# A disk that has room when the harness looks, and fills up during a write. The limit is real, and only hidden.
FILLING_DISK = """import pathlib, resource, signal
resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
resource.getrlimit = lambda kind, real=resource.getrlimit: (-1, -1) if kind == resource.RLIMIT_FSIZE else real(kind)
signal.signal(signal.SIGXFSZ, lambda *_: pathlib.Path(__file__).with_name("a write was cut").touch())
"""


def test_a_write_that_is_cut_short_leaves_no_entry_and_costs_no_verdict(tmp_path, monkeypatch):
    """The importer transposes the weight, so its 360 kB go into the cache. The second case looks for them there."""
    weights = np.arange(90_000, dtype=np.float32).reshape(300, 300)
    model = onnx_model("g (float[1] x) => (float[300,300] y) { t = Transpose (w) y = Mul (x, t) }", w=weights)
    for name in ("first", "second"):
        make_case(tmp_path / "suite" / name, None, files={"model.onnx": model, "y.npy": 2 * weights.T}, x="2")
    monkeypatch.setenv("PYTHONPATH", str(write_files(tmp_path / "disk", {"sitecustomize.py": FILLING_DISK})))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    results = verdicts(tmp_path / "suite", "llvm", cache_dir=tmp_path / "cache").values()
    assert (tmp_path / "disk/a write was cut").exists()
    assert [(result.status, result.cache_hit) for result in results] == [("passed", False)] * 2
    assert len(kept(tmp_path / "cache", "program")) == 1
    assert kept(tmp_path / "cache", "weight") == []
    assert list((tmp_path / "cache").rglob("draft-*")) == []


@pytest.mark.slow
def test_concurrent_runs_share_one_cache(tmp_path):
    for n in range(4):
        make_case(
            tmp_path / f"suite/{n}", config=f"inputs: {{x: {{dims: [{n + 1}]}}}}", x="1 " * (n + 1), y="-1 " * (n + 1)
        )
    with ThreadPoolExecutor() as threads:
        runs = [threads.submit(harness.run, tmp_path / "suite", cache_dir=tmp_path / "cache", jobs=1) for _ in range(3)]
    assert all(run.result().ok for run in runs)
    assert len(kept(tmp_path / "cache", "model")) == 4


def test_data_sets_of_equal_dims_compile_once(tmp_path, run_on_llvm):
    make_case(
        tmp_path, PRINTS_ON_TVM, "data_sets: [more]", {"more/x.txt": "2 2", "more/y.txt": "1 1"}, x="1 -2", y="1 -1"
    )
    (result,) = run_on_llvm(tmp_path, no_cache=True, verbose=True)
    assert len(result.outputs) == 2
    assert result.log.count("a planted remark") == 1


@pytest.mark.slow
def test_the_cache_is_private(tmp_path, warm):
    store = tmp_path / "cache/compiled-models"
    assert stat.S_IMODE(store.stat().st_mode) == 0o700
    store.chmod(0o777)
    report = harness.run(tmp_path / "case", cache_dir=tmp_path / "cache")
    assert (report.ok, report.results[0].cache_hit) == (True, None)
    assert "others can write" in report.warnings[0]


def test_pruning_keeps_what_was_used_last_and_sweeps_up_after_a_killed_run(tmp_path):
    cache = Cache(tmp_path, limit_bytes=2500)
    assert cache.problem() is None
    with cache.draft() as abandoned, cache.draft() as in_progress:
        os.utime(abandoned, (0, 0))
        for age, key in enumerate("abc"):
            cache.put(key, {"program.vm": b"x" * 1000})
            os.utime(cache.find(key), (age, age))
        cache.find("a")
        cache.prune()
        assert sorted(entry.path.name for entry in cache.entries()) == ["a", "c"]
        assert not abandoned.exists()
        assert in_progress.exists()


@pytest.mark.parametrize("size", [0, 100, 1 << 16, 200_000])
def test_an_entry_of_any_size_is_checked_to_its_last_byte(tmp_path, size):
    cache = Cache(tmp_path)
    assert cache.problem() is None
    for damaged in (bytes(size + 1), bytes(max(size - 1, 0)) + b"x"):
        cache.put("key", {"data": bytes(size)})
        (cache.find("key") / "data").write_bytes(damaged)
        assert cache.find("key") is None


def test_clearing_touches_nothing_else(tmp_path, warm):
    write_files(tmp_path / "cache", {"notes.txt": "mine"})
    assert "1 compiled model," in cli("cache", "--cache-dir", tmp_path / "cache").stdout
    cli("cache", "clear", "--cache-dir", tmp_path / "cache")
    assert [path.name for path in (tmp_path / "cache").iterdir()] == ["notes.txt"]


def test_only_a_run_that_adds_to_the_cache_goes_through_it(tmp_path):
    cache, case = tmp_path / "cache", make_case(tmp_path / "case")
    assert Cache(cache).problem() is None
    abandoned = cache / "compiled-models/draft-of-a-killed-run"
    abandoned.mkdir()
    os.utime(abandoned, (0, 0))
    assert report_of(case, ["onnxruntime"], cache_dir=cache).ok
    assert abandoned.exists()
    write_files(case, {"x.txt": "1 -2 3 4" + " " * 100_000})  # large enough for its values to be cached
    assert report_of(case, ["onnxruntime"], cache_dir=cache).ok
    assert not abandoned.exists()
