"""How often a comparison of a build with itself reports a leak or more memory, and what a real leak measures."""

import json
import shutil
from pathlib import Path

import onnx

from benchmarks import slow_operators
from benchmarks.measure import Bench, show, timed

REAL_MODELS, ROUNDS = ("resnet50", "minilm", "squeezenet", "shufflenet"), 5
SMALL_CASES = 160  # of the node tests; each engine passes at least half
ENGINES = slow_operators.ENGINES | {"openvino": {"engine": "openvino"}}
_TAKES_STRINGS = """<ir_version: 8, opset_import: ["": 17]>
g (string[N] x) => (string[N] y) { y = StringNormalizer <case_change_action = "LOWER", locale = "C"> (x) }"""


def main(bench: Bench) -> None:
    """Prints the false alarms of each engine, and the leak of onnxruntime 1.20.1 beside the release that mended it."""
    small, nets = bench.new_folder(), bench.suite("nets")
    cases = sorted(bench.suite("ops").iterdir())
    for case in cases[:: len(cases) // SMALL_CASES][:SMALL_CASES]:
        shutil.copytree(case, small / case.name)
    rows = []
    for target in ENGINES:
        suite = bench.new_folder() / "suite.yaml"
        builds = {name: ENGINES[target] | {"env": {"NAME": name}} for name in ("one", "other")}
        suite.write_text(json.dumps({"targets": builds, "target": "one", "baseline": "other"}))
        runs = [(small, []), *[(nets, [f"-k={name}" for name in REAL_MODELS])] * ROUNDS]
        reports = [bench.run(root, "--config", suite, "--benchmark", *only, green=False).report for root, only in runs]
        figures = [result["memory"] for report in reports for result in report["results"] if result["memory"]]
        kinds = [change["kind"] for report in reports for change in report["changes"]["items"]]
        apart = max(abs(each["peak"] - each["baseline_peak"]) for each in figures)
        growing = sum(bool(each["growth"]) for each in figures)
        rows.append(
            [target, len(figures), kinds.count("leaks"), kinds.count("more memory"), growing, f"{apart / 1e6:.1f} MB"]
        )
    show(["against itself", "comparisons", "leaks", "more memory", "any growth", "peaks differ by up to"], rows)

    releases = [f"--target=onnxruntime@{release}" for release in ("1.20.1", "1.21.0")]
    results = bench.run(_case_of_strings(bench.new_folder()), *releases, "--benchmark").report["results"]
    show(["20 strings a run", "growth"], [[each["target"], f"{each['memory']['growth']} B"] for each in results])


def _case_of_strings(folder: Path) -> Path:
    onnx.save(onnx.parser.parse_model(_TAKES_STRINGS), folder / "m.onnx")
    (folder / "x.txt").write_text(
        "".join(f"Sentence {number}, with several more words in it\n" for number in range(20))
    )
    options = ["--dims=x=20", f"--input=x={folder / 'x.txt'}", "--target=onnxruntime"]
    timed("-m", "harness", "add", folder / "m.onnx", folder / "case", *options)
    return folder / "case"
