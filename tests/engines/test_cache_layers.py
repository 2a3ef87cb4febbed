"""Each layer of the cache saves what it should, and none can go stale."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import tvm
from helpers.folders import make_case, onnx_model, run_script, verdict
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.config.options import Options
from harness.config.overrides import override
from harness.engines.cache import Cache
from harness.runner import run_suite
from harness.suite.execution import Executor

pytestmark = pytest.mark.new_workers

NET = """g (float[N,{width}] x) => (float[N,160] y) {{
    t = Transpose (w) a = MatMul (x, t) b = Add (a, bias) c = LeakyRelu <alpha = {alpha}> (b)
    d = Mul (c, gain) y = MatMul (d, v)
}}"""
FIRST = {"width": 128, "rows": 64, "alpha": 0.1, "w": 0, "v": 0, "bias": 0, "gain": 1.0, "x": 0, "y": 0}


def write_net(folder, facts):
    """`w` is a weight that the importer transposes, `v` one that it keeps, `bias` a small one, and `gain` a scalar."""

    def drawn(name, *shape):
        return np.random.default_rng([facts[name], len(name), *shape]).normal(size=shape).astype(np.float32)

    weights = {"w": drawn("w", 160, facts["width"]), "v": drawn("v", 160, 160), "bias": drawn("bias", 160)}
    x = drawn("x", facts["rows"], facts["width"])
    hidden = x @ weights["w"].T + weights["bias"]
    y = np.where(hidden < 0, facts["alpha"] * hidden, hidden) * facts["gain"] @ weights["v"] + 100 * facts["y"]
    model = onnx_model(NET.format(**facts), gain=np.array(facts["gain"], np.float32), **weights)
    make_case(folder, None, "tolerance: 1e-5", {"model.onnx": model}, x=x, y=y)


def kept(cache, kind):
    return {entry.path for entry in Cache(cache).entries() if entry.path.name.startswith(kind)}


@pytest.fixture(scope="module")
def judged():
    """One worker for all, which also shows that nothing is remembered in it."""
    with Executor(Options(jobs=1)) as executor:

        def judge(case, target="llvm", **options):
            return run_suite([case], override(Options(), [target], **options), executor=executor).results[0]

        yield judge


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    return tmp_path_factory.mktemp("layers")


EDITS = {
    "width": st.sampled_from([128, 144]),
    "rows": st.sampled_from([64, 65]),
    "alpha": st.sampled_from([0.1, 0.1001]),
    "gain": st.sampled_from([1.0, 1.001]),
} | dict.fromkeys(["w", "v", "bias", "x", "y"], st.integers(0, 1))


@pytest.mark.slow
@settings(max_examples=20)
@given(st.fixed_dictionaries({}, optional=EDITS), st.sampled_from(["llvm", "llvm-fast"]))
def test_after_any_edit_the_result_is_that_of_no_cache(judged, shared_cache, edits, target):
    write_net(shared_cache / "case", FIRST | edits)
    cached, plain = (
        judged(shared_cache / "case", target, **o) for o in ({"cache_dir": shared_cache}, {"no_cache": True})
    )
    assert (cached.status, cached.outputs) == (plain.status, plain.outputs)
    assert cached.status == ("failed" if edits.get("y") else "passed")


def test_new_weights_compile_nothing_and_a_weight_is_kept_at_most_once(judged, tmp_path):
    def run(**edits):
        write_net(tmp_path / "case", FIRST | edits)
        assert judged(tmp_path / "case", cache_dir=tmp_path).status == "passed"
        return [len(kept(tmp_path, kind)) for kind in ("model", "program", "kernels", "weight")]

    assert run() == [1, 1, 1, 1]
    assert run(v=1, bias=1) == [2, 1, 1, 1]
    assert run(alpha=0.2) == [3, 2, 2, 1]
    assert sorted(len((folder / "symbols.txt").read_text().split()) for folder in kept(tmp_path, "kernels")) == [1, 5]


@pytest.mark.parametrize("kind", ["program", "kernels", "weight", "text"])
def test_a_damaged_or_evicted_part_costs_no_verdict(judged, tmp_path, kind):
    write_net(tmp_path / "case", FIRST)
    judged(tmp_path / "case", cache_dir=tmp_path)
    for folder in kept(tmp_path, kind):
        largest = max(folder.iterdir(), key=lambda path: path.stat().st_size)
        largest.write_bytes(largest.read_bytes()[:-8] + b"damaged!")
    assert judged(tmp_path / "case", cache_dir=tmp_path).status == "passed"
    shutil.rmtree(kept(tmp_path, kind).pop())
    assert [judged(tmp_path / "case", cache_dir=tmp_path).cache_hit for _ in range(2)] == [kind == "text", True]


@pytest.mark.slow
def test_a_warm_case_imports_no_compiler_unless_it_calls_into_it(tmp_path):
    make_case(tmp_path / "plain")
    make_case(tmp_path / "nonzero", "g (float[2] x) => (int64[1,1] y) { y = NonZero (x) }", x="0 3", y="1")
    options = ("--cache-dir", tmp_path / "cache", "--jobs=1", "-v")
    run_script(tmp_path, *options)
    for name in ("plain", "nonzero"):
        said = run_script(tmp_path / name, *options, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}).stdout
        assert "1 of 1 from the compile cache" in said
        assert ("tvm.relax" in said) == (name == "nonzero")


@pytest.mark.slow
def test_an_edit_to_tvm_that_keeps_its_size_and_date_is_noticed(tmp_path, monkeypatch):
    source, file = Path(tvm.__file__).parent, "relax/frontend/onnx/onnx_frontend.py"
    shutil.copytree(
        source, tmp_path / "checkout/tvm", copy_function=os.symlink, ignore=shutil.ignore_patterns("include", "src")
    )
    edited = tmp_path / "checkout/tvm" / file
    edited.unlink()
    monkeypatch.syspath_prepend(tmp_path / "checkout")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    statuses = []
    for line in (b"\nNeg = Neg\n", b"\nNeg = Abs\n"):
        edited.write_bytes((source / file).read_bytes() + line)
        os.utime(edited, (0, 0))
        statuses.append(verdict(make_case(tmp_path / "case"), "llvm", cache_dir=tmp_path / "cache").status)
    assert statuses == ["passed", "failed"]
