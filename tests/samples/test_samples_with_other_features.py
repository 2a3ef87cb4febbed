"""Samples beside known failures, baselines, the history, time limits, timing, `explain` and the reports."""

import json
import shutil

import numpy as np
import pytest
from helpers.folders import RESOURCES, install_engine, onnx_text, report_of, run_script, verdict, write_files
from helpers.in_process import cli
from helpers.samples import ECHO, classified, sample_case, stacked
from planted_faults import engine_faults
from planted_faults.cells import EXPECTED, GRAPH, Cell, X, write_suite

from harness.reports import console, html, json_report, junit, markdown

EXAMPLE = RESOURCES / "features/samples"
COUNTING = """import os, time
from harness.engines.protocol import Program

class Engine:
    version = "counting 1"

    def __init__(self, target):
        pass

    def prepare(self, model, inputs, outputs, context):
        with open(os.environ["COMPILED"], "a") as log:
            print(inputs["x"].shape, file=log)

        def run(inputs):
            time.sleep(float(inputs["x"].flat[0]))
            return [inputs["x"]]

        return Program(run)
"""


def planted(folder, new={}, older={}, beside="baseline", count=12, **config):  # noqa: B006
    """A suite whose target has the `new` faults in these samples. Its baseline has only the `older` ones."""
    write_suite(folder, [Cell("sound", "tolerance", beside)])
    shutil.rmtree(folder / "models")
    samples = {}
    for number in range(count):
        plant = engine_faults.FAULTS.index(new.get(number)), engine_faults.OLDER_FAULTS.index(older.get(number))
        inputs = {"x": X, "mask": np.array([[1, 1, 0]]), "plant": np.array(plant), "count": np.float32([0])}
        samples[f"s{number}"] = inputs | EXPECTED
    sample_case(folder / "models/case", samples, GRAPH, outputs=list(EXPECTED), tolerance=1e-4, **config)
    return folder


def run_planted(folder, **options):
    return report_of(folder / "models", config=folder / "suite.yaml", **options)


@pytest.mark.parametrize("rules", [{"top_k": 1, "share": 0.95}, {"relative_accuracy": 0.99}], ids=str)
def test_a_known_failure_excuses_only_its_own_samples(tmp_path, rules):
    def status(changed, **options):
        case = sample_case(tmp_path / "case", classified(40, changed), stack=True, **rules)
        return verdict(case, known_failures=tmp_path / "known.yaml", **options)

    assert status([3, 5, 7, 9], update_known_failures=True).status == "xfailed"
    assert "samples: ['3', '5', '7', '9']" in (tmp_path / "known.yaml").read_text()
    assert status([3, 5, 7]).status == "xfailed"
    moved = status([3, 5, 7, 21])
    assert moved.status == "failed"
    assert "y fails in other samples too: 21" in moved.message
    assert status([]).status == "xpassed"


@pytest.mark.parametrize("fatal", [engine_faults.an_exception, engine_faults.a_crash], ids=lambda fault: fault.__name__)
def test_the_samples_after_a_known_error_still_run(tmp_path, fatal):
    known = {2: fatal, 6: fatal}
    (recorded,) = run_planted(planted(tmp_path, known, beside="known_failure"), update_known_failures=True).results
    assert (recorded.status, recorded.samples.passed) == ("xfailed", 10)
    for new in (engine_faults.one_element, fatal):
        shutil.rmtree(tmp_path / "build")
        (result,) = run_planted(planted(tmp_path, known | {11: new}, beside="known_failure")).results
        assert result.status == "failed"


@pytest.mark.slow
def test_nothing_excuses_a_case_that_crashes_too_often_to_be_finished(tmp_path):
    crashes = dict.fromkeys(range(12), engine_faults.a_crash)
    (result,) = run_planted(planted(tmp_path, crashes, beside="known_failure"), update_known_failures=True).results
    assert result.status == "failed"
    assert "the later samples did not run" in result.message


@pytest.mark.slow
def test_a_missing_operator_is_one_known_failure_for_all_samples(tmp_path):
    samples = {f"s{n}": {"x": np.eye(2, dtype=np.float32), "y": np.float32(1)} for n in range(200)}
    case = sample_case(tmp_path / "case", samples, "g (float[2,2] x) => (float y) { y = Det (x) }")
    result = verdict(case, "llvm", known_failures=tmp_path / "known.yaml", update_known_failures=True)
    assert (result.status, len(result.failures)) == ("xfailed", 1)
    assert "samples" not in (tmp_path / "known.yaml").read_text()


@pytest.mark.parametrize(
    ("share", "older", "status", "kind"),
    [(1, [], "failed", "broken"), (1, [1, 2], "failed", "broken"), (0.5, [1], "passed", "error grew")],
)
def test_a_baseline_names_the_samples_that_the_target_broke(tmp_path, share, older, status, kind):
    new, older = (
        dict.fromkeys([4, 10], engine_faults.one_element),
        dict.fromkeys(older, engine_faults.in_another_element),
    )
    report = run_planted(planted(tmp_path, new, older, share=share))
    (result,), (change,) = report.results, report.changes.items
    assert (result.status, result.samples.broken_names) == (status, ["s4", "s10"])
    assert change.kind in (kind, "fails differently")
    assert "s4, s10" in change.detail


def test_a_loss_of_accuracy_that_the_baseline_shares_is_excused(tmp_path):
    case = sample_case(tmp_path, classified(20, changed=[1, 2]), stack=True, relative_accuracy=0.99)
    assert verdict(case, baseline="onnx-reference").status == "xfailed"


def test_the_history_follows_the_figure(tmp_path):
    for changed in ([1], [1, 2, 3]):
        case = sample_case(tmp_path / "case", classified(100, changed), stack=True, top_k=1, share=0.95)
        report = report_of(case, ["onnxruntime"], history=tmp_path / "history.db")
    assert [change.detail for change in report.changes.items] == ["share 99% -> share 97%, with a tolerance of 0.95"]
    assert report.results[0].trend.figures == ["share 99%", "share 97%"]


@pytest.fixture
def counting_engine(tmp_path, monkeypatch):
    """It logs each shape that it compiles, and takes as many seconds as its first input value says."""
    install_engine(tmp_path / "engine", monkeypatch, "counting", COUNTING)
    monkeypatch.setenv("COMPILED", str(tmp_path / "compiled.txt"))
    return tmp_path / "compiled.txt"


def sleeping(seconds, rows=lambda number: 1):
    arrays = [np.full((rows(number), 4), each, np.float32) for number, each in enumerate(seconds)]
    return {f"s{number}": {"x": array, "y": array} for number, array in enumerate(arrays)}


def test_each_shape_is_compiled_once(tmp_path, counting_engine):
    case = sample_case(tmp_path / "case", sleeping([0] * 60, rows=lambda number: 1 + number % 20))
    assert verdict(case, "counting").status == "passed"
    assert len(counting_engine.read_text().splitlines()) == 20


@pytest.mark.slow
def test_the_time_limit_is_for_each_sample_and_progress_is_shown(tmp_path, counting_engine):
    done = run_script(sample_case(tmp_path / "many", sleeping([0.2] * 30)), "--target=counting", "--timeout=3")
    assert done.returncode == 0, done.stdout
    assert " of 30 samples" in done.stderr
    result = verdict(sample_case(tmp_path / "hangs", sleeping([0, 0, 1000, 0]), share=0.5), "counting", timeout=3)
    assert (result.status, result.message) == ("failed", "sample s2: timed out after 3 s at run")


def test_every_report_has_the_figures_and_none_grows_with_the_count(tmp_path):
    texts = {}
    for count in (200, 2000):
        samples = classified(count, changed=range(0, count, 10), mislabelled=range(1, count, 10))
        case = sample_case(tmp_path / f"{count}/case", samples, stack=True, top_k=1, share=0.98, relative_accuracy=0.99)
        report = report_of(case, ["onnxruntime"])
        texts[count] = [each.render(report) for each in (console, markdown, html, junit, json_report)]
    for text in texts[200][:-1]:
        # The Wilson interval of 180 in 200.
        assert "180, or 90.0% (95% confidence interval: 85.1% to 93.4%); needs 98%" in text
        assert "80.0%, against 90.0% for the expected y" in text
        assert "20: 0 (0 -" in text
    assert json.loads(texts[200][-1])["results"][0]["samples"]["passed"] == 180
    assert all(len(large) < 1.1 * len(small) for small, large in zip(*texts.values(), strict=True))
    path = write_files(tmp_path, {"report.json": texts[2000][-1]}) / "report.json"
    assert json_report.read_report(path).results[0].samples == report.results[0].samples


@pytest.mark.parametrize(("count", "is_too_few"), [(46, True), (400, False)])
def test_it_says_when_the_samples_are_too_few(tmp_path, count, is_too_few):
    report = report_of(sample_case(tmp_path, classified(count), stack=True, top_k=1, share=0.98), ["onnxruntime"])
    assert report.ok
    assert ("too few samples" in console.render(report)) == is_too_few


def test_the_original_is_timed_too():
    report = report_of(EXAMPLE, ["onnxruntime"], benchmark=True)
    original = report.results[0].original
    assert (original.model, original.target) == ("float.onnxtxt", "onnxruntime")
    assert original.latency.baseline_median > 0
    for text in (console.render(report), markdown.render(report)):
        assert all(word in text for word in ("original", "this model", "size", "latency", "top-1 accuracy"))


@pytest.mark.slow
@pytest.mark.parametrize("rules", ["top_k: 1\nshare: 0.98", "relative_accuracy: 0.99"])
def test_explain_names_the_layer_that_loses_most_in_the_worst_sample(tmp_path, rules):
    case = shutil.copytree(EXAMPLE, tmp_path / "case")
    model = (case / "int8.onnxtxt").read_text().replace("scale = {0.0", "scale = {0.00")
    config = f"model: int8.onnxtxt\nreference: {{model: against/float.onnxtxt}}\nsamples: samples.npz\n{rules}"
    write_files(case, {"int8.onnxtxt": model, "config.yaml": config})
    cli("explain", case, "--target=onnxruntime", "--json", tmp_path / "finding.json")
    finding = json.loads((tmp_path / "finding.json").read_text())
    assert (finding["kind"], finding["worst_layers"][0]["tensor"]) == ("models differ", "product")
    assert finding["sample"] == verdict(case).samples.worst[0]


@pytest.mark.slow
def test_explain_blames_the_engine_in_a_sample_that_it_gets_wrong(tmp_path):
    graph = "g (float[2] x) => (float[2] y) { a = Softsign (x)  y = Neg (a) }"
    samples = {f"s{n}": {"x": np.float32([1, -3]) * (1 if n == 4 else 1e-5)} for n in range(6)}
    files = {"other.onnxtxt": onnx_text(graph)}
    case = sample_case(
        tmp_path / "case", samples, graph, files=files, model="model.onnxtxt", reference={"model": "other.onnxtxt"}
    )
    cli("explain", case, "--json", tmp_path / "finding.json", "--out", tmp_path / "repro")
    finding = json.loads((tmp_path / "finding.json").read_text())
    assert (finding["sample"], finding["culprit"]["op_type"]) == ("s4", "Softsign")
    assert verdict(tmp_path / "repro", "llvm").status == "failed"


def test_a_compile_error_that_one_samples_values_cause_excuses_no_other(tmp_path, monkeypatch):
    code = COUNTING.replace("        with open(", '        assert inputs["x"].flat[0] < 1\n        with open(')
    install_engine(tmp_path / "engine", monkeypatch, "choosy", code)
    monkeypatch.setenv("COMPILED", str(tmp_path / "compiled.txt"))
    samples = sleeping([1, 0, 0])
    samples["s2"]["y"] = samples["s0"]["y"]
    case = sample_case(tmp_path / "case", samples, targets={"choosy": {"known_failure": {"stage": "import"}}})
    result = verdict(case, "choosy")
    assert (result.status, result.samples.passed, result.samples.not_run) == ("failed", 1, 1)


def test_a_baseline_is_compared_label_by_label(tmp_path, monkeypatch):
    """Each engine gets other rows of the one batch wrong."""
    for name, row in (("older", 0), ("newer", 1)):
        code = COUNTING.replace('return [inputs["x"]]', f'inputs["x"][{row}] *= -1; return [inputs["x"]]')
        install_engine(tmp_path / name, monkeypatch, name, code.replace("time.sleep", "str"))
    monkeypatch.setenv("COMPILED", str(tmp_path / "compiled.txt"))
    batch = {name: rows.squeeze() for name, rows in stacked(classified(8)).items()}
    result = verdict(sample_case(tmp_path / "case", {"a": batch}, relative_accuracy=0.99), "newer", baseline="older")
    assert (result.status, result.samples.broken_names) == ("failed", ["a"])
    assert "other samples too: a[1]" in result.message


def test_the_share_still_holds_beside_a_data_set_that_the_baseline_gets_wrong_too(tmp_path):
    case = (
        planted(tmp_path, {4: engine_faults.one_element}, {0: engine_faults.in_another_element}, share=0.5)
        / "models/case"
    )
    with np.load(case / "val/s0.npz") as sample:
        write_files(case, {f"{name}.npy": array for name, array in sample.items()})
    (result,) = run_planted(tmp_path).results
    assert (result.status, result.samples.broken_names) == ("xfailed", ["s4"])


def test_the_share_still_holds_beside_a_failure_that_the_baseline_shares(tmp_path):
    case = planted(tmp_path, {4: engine_faults.one_element}, share=0.5) / "models/case"
    with np.load(case / "val/s1.npz") as sample:
        write_files(case, {"val/s1.npz": dict(sample) | {"z": EXPECTED["z"] * np.float32([1, 1, 1, np.nan])}})
    (result,) = run_planted(tmp_path).results
    assert (result.status, result.samples.broken_names) == ("xfailed", ["s4"])


def test_an_excused_error_does_not_hide_labels_that_prove_nothing(tmp_path, counting_engine):
    samples = {name: sample | {"x": sample["x"] / 1e9, "true_label": 0} for name, sample in classified(8).items()}
    samples["s2"]["x"] = -samples["s2"]["x"]  # a time that cannot be slept
    case = sample_case(tmp_path / "case", samples, relative_accuracy=0.99)
    result = verdict(case, "counting", known_failures=tmp_path / "known.yaml", update_known_failures=True)
    assert (result.status, result.samples.not_run) == ("failed", 1)
    assert "no better than chance" in result.message


def test_a_known_failure_of_samples_excuses_no_data_set(tmp_path):
    known = {"onnxruntime": {"known_failure": {"stage": "compare", "samples": ["s3"]}}}
    case = sample_case(tmp_path, classified(4, changed=[3]), targets=known)
    assert verdict(case).status == "xfailed"
    assert verdict(write_files(case, {"x.txt": "1 2 3 4", "y.txt": "4 3 2 1"})).status == "failed"


@pytest.mark.slow
def test_explain_passes_over_a_sample_that_is_wrong_on_every_engine(tmp_path):
    graph, x = "g (float[2] x) => (float[2] y) { y = Softsign (x) }", np.float32([1, -3])
    samples = {f"s{n}": {"x": x, "y": x / (1 + abs(x)) * (1 if n else -0.01)} for n in range(4)}
    cli("explain", sample_case(tmp_path / "case", samples, graph, share=0.7), "--json", tmp_path / "finding.json")
    finding = json.loads((tmp_path / "finding.json").read_text())
    assert (finding["sample"], finding["culprit"]["op_type"]) == ("s1", "Softsign")


FAULTY = """import os
from harness.engines.protocol import Program
from harness.errors import Failed
from harness.results import Failure, FailureKind

class Engine:
    version = "faulty 1"

    def __init__(self, target):
        pass

    def prepare(self, model, inputs, outputs, context):
        rows, runs = len(inputs["x"]), []
        {compiling}

        def run(inputs):
            x = inputs["x"]
            runs.append(x)
            {running}
            return [x]

        return Program(run)
"""
LACKS_IT = "raise Failed(Failure(FailureKind.UNSUPPORTED, 'no', operators=('Identity',)))"


@pytest.fixture
def faulty(tmp_path, monkeypatch):
    """Installs an engine that gives its input back, with one more line of code when it compiles or when it runs."""

    def install(name, compiling="", running=""):
        install_engine(tmp_path / name, monkeypatch, name, FAULTY.format(compiling=compiling, running=running))

    return install


@pytest.mark.parametrize(
    ("before", "now"),
    [
        ({"compiling": f"if rows == 1: {LACKS_IT}"}, {"compiling": LACKS_IT}),
        pytest.param(
            {"running": "if x.flat[0] < 2: os.abort()"},
            {"running": "if x.flat[0] < 2: os.abort()", "compiling": "if rows == 20: os.abort()"},
            marks=pytest.mark.slow,
        ),
    ],
    ids=["a missing operator", "a crash"],
)
def test_samples_that_no_longer_compile_are_not_excused(tmp_path, faulty, before, now):
    faulty("before", **before)
    faulty("now", **now)
    case = sample_case(tmp_path / "case", sleeping([0, 1, 2, 3], rows=lambda number: 20 if number else 1))
    assert verdict(case, "now", baseline="before").status == "failed"


def test_the_classes_of_a_run_count_though_its_repeat_raises_an_error(tmp_path, faulty):
    faulty("before", running="assert len(runs) < 2")
    faulty("now", running="assert len(runs) < 2; x = -x")
    case = sample_case(tmp_path / "case", classified(8), relative_accuracy=0.99)
    result = verdict(case, "now", baseline="before", repeat=2)
    assert (result.status, result.failures[-1].kind) == ("failed", "lost accuracy")


def test_a_compile_error_at_a_later_step_hides_no_other_sample(tmp_path, faulty):
    faulty("choosy", compiling=f"if rows == 2: {LACKS_IT}")
    steps = np.ones(12, np.float32)
    known = {"choosy": {"known_failure": {"stage": "import"}}}
    dims = {"step_dims": ["1x4", "2x4"]}
    config = {"stream": {"steps": 2}, "inputs": {"x": dims}, "targets": known}
    samples = {"a": {"x": steps, "y": steps}, "b": {"x": steps, "y": -steps}}
    result = verdict(sample_case(tmp_path / "case", samples, **config), "choosy")
    assert (result.status, result.failures[-1].sample) == ("failed", "b")


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["os.abort()", "x = -x", "assert len(runs) < 3"])
def test_an_original_that_fails_on_the_target_costs_only_its_table(tmp_path, faulty, fault):
    faulty("picky", running=f"if model.files.path.stem == 'other': {fault}")
    files = {"other.onnxtxt": onnx_text(ECHO)}
    case = sample_case(
        tmp_path / "case", classified(2), files=files, model="model.onnxtxt", reference={"model": "other.onnxtxt"}
    )
    result = verdict(case, "picky", benchmark=True)
    assert (result.status, result.original, result.latency.median > 0) == ("passed", None, True)
    assert "the original, other.onnxtxt on picky, was not timed" in result.warnings[-1]


@pytest.mark.slow
def test_a_target_that_only_compiles_has_known_failures_too(tmp_path):
    samples = {name: {"x": np.eye(2, dtype=np.float32), "y": np.float32(1)} for name in "ab"}
    case = sample_case(tmp_path / "case", samples, "g (float[2,2] x) => (float y) { y = Det (x) }")
    suite = write_files(tmp_path, {"suite.yaml": "targets: {arm: {target: llvm, build_only: true}}"}) / "suite.yaml"
    options = {"config": suite, "known_failures": tmp_path / "known.yaml"}
    assert verdict(case, "arm", update_known_failures=True, **options).status == "xfailed"
    assert verdict(EXAMPLE, "arm", **options).built_only
