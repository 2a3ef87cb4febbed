"""The lowest versions that setup.cfg allows."""

import subprocess
import sys

from helpers.folders import PROJECT, RESOURCES, counts
from ruamel.yaml import YAML


def test_the_examples_pass_on_them(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH")
    python, uv = tmp_path / "venv/bin/python", [sys.executable, "-m", "uv", "--quiet"]
    subprocess.run([*uv, "venv", "--python", sys.executable, tmp_path / "venv"], check=True)
    subprocess.run(
        [*uv, "pip", "install", "--python", python, "--resolution", "lowest-direct", "-e", PROJECT], check=True
    )
    options = ["--target=llvm", "--target=onnxruntime", "--known-failures=k.yaml", "--update-known-failures"]
    options += ["--history=h.db", "--html=r.html", "--allow-code"]
    done = subprocess.run(
        [python, PROJECT / "run_tests.py", RESOURCES, *options], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout
    known = YAML(typ="safe").load(tmp_path / "k.yaml")
    # Before 0.27, TVM's frontend folds a comparison of constants to integers, which Where refuses.
    assert {target: list(cases) for target, cases in known.items()} == {"llvm": ["models/decoder"]}
    assert "Where requires" in known["llvm"]["models/decoder"]["error"]
    assert counts(done.stdout)["passed"] > 20
