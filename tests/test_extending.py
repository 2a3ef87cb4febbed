"""Each addition that docs/architecture.md shows is one new file and one line in a table, and works."""

import gzip
import json
import re
import shutil

from helpers.folders import NEG, PROJECT, cli, onnx_model, write_files

EXAMPLE = re.compile(r"Add `(.+?)` to .*? in `harness/(\S+)`.*?```python\n# harness/(\S+)\n(.*?)```", re.DOTALL)
ANCHORS = {"config/options.py": "    # Written last"}


def test_the_five_additions(tmp_path):
    package = shutil.copytree(PROJECT / "harness", tmp_path / "harness", ignore=shutil.ignore_patterns("__pycache__"))
    examples = EXAMPLE.findall((PROJECT / "docs/architecture.md").read_text())
    assert len(examples) == 5
    for line, table, file, code in examples:
        write_files(package, {file: code})
        folder, _, module = file.removesuffix(".py").rpartition("/")
        head, first_import, rest = (package / table).read_text().partition("from harness")
        rest = f"from harness.{folder.replace('/', '.')} import {module}\n{first_import}{rest}"
        if table in ANCHORS:
            rest = rest.replace(ANCHORS[table], f"    {line}\n{ANCHORS[table]}")
        else:
            rest = re.sub(r"(?m)^[A-Z]+(: .*)? = \[", rf"\g<0>{line}, ", rest, count=1)
        (package / table).write_text(head + rest)

    files = {"m.onnxz": gzip.compress(onnx_model(NEG).SerializeToString())}
    files |= {"config.yaml": "mean_error: 0.5", "golden/x.txt": "1 2 3 4"}
    for case, expected in {"right": "-1 -2 -3 -5", "wrong": "-1 -2 -3 -8", "nan": "-1 -2 -3 nan", "none": None}.items():
        write_files(tmp_path / "cases" / case, files | {"golden/y.txt": expected})
    targets = ["--target=evaluator", "--target=onnxruntime"]
    done = cli("run", "cases", *targets, "--csv=r.csv", "--json=r.json", "--jobs=1", cwd=tmp_path)
    assert done.returncode == 1, done.stdout + done.stderr
    statuses = {"nan": "failed", "none": "blocked", "right": "passed", "wrong": "failed"}
    rows = [f"{case},{target},{status}" for case, status in statuses.items() for target in ("evaluator", "onnxruntime")]
    assert (tmp_path / "r.csv").read_text().splitlines()[1:] == rows, done.stdout

    results = {result["case"]: result for result in json.loads((tmp_path / "r.json").read_text())["results"]}
    (output,) = results["right"]["outputs"]
    assert output["data_set"] == "golden"
    assert output["figures"] == [{"rule": "mean_error", "bound": 0.5, "value": 0.25, "error": 0.25, "mismatch": None}]
    assert "mean error 1 over 0.5" in results["wrong"]["message"]
    assert [failure["kind"] for failure in results["nan"]["failures"]] == ["not finite"]
    assert "golden/y.txt" in results["none"]["message"]
