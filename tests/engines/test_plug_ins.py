"""An engine from another package gets all that ours get."""

import json
import subprocess
import sys
import zipfile

import pytest
from helpers.folders import cli, install_engine, make_case, report_of, write_files

pytestmark = pytest.mark.new_workers

# It knows only Neg. From its release 3 on, the last element has the wrong sign.
PLAIN = """
from harness.engines.protocol import Program

RELEASE = {release}

class Engine:
    version = f"plain {{RELEASE}}"

    def __init__(self, target):
        pass

    def prepare(self, model, inputs, outputs, context):
        def run(inputs):
            y = -inputs["x"]
            y[-1] *= 1 if RELEASE < 3 else -1
            return [y]

        return Program(run)
"""
# ONNX's evaluator behind an optimiser, whose pass Sloppy makes an Abs of each Relu.
DESCRIBED = '''
from dataclasses import dataclass, replace
from harness.engines.protocol import Program, graph_for
from harness.engines.targets import EngineKind, EngineSettings

@dataclass(frozen=True)
class Settings(EngineSettings):
    off: tuple[str, ...] = ()

    def without_passes(self, names):
        return replace(self, off=(*self.off, *names))

class Engine:
    def __init__(self, target):
        import onnx
        self.version, self.off = f"described {onnx.__version__}", target.settings.off

    def prepare(self, model, inputs, outputs, context):
        from onnx.reference import ReferenceEvaluator
        proto = graph_for(model, inputs, outputs).whole()
        for node in proto.graph.node:
            node.op_type = "Abs" if node.op_type == "Relu" and "Sloppy" not in self.off else node.op_type
        evaluator = ReferenceEvaluator(proto)
        passes = [name for name in ("Tidy", "Sloppy", "Neat") if name not in self.off]
        return Program(lambda inputs: evaluator.run(None, inputs)[: len(outputs)], passes=passes)

REPRODUCER = """
def run():
    return [np.abs(array) for array in inputs.values()]
"""
ENGINE = EngineKind("described", Engine, settings=Settings, package="onnx", module="onnx", reproducer=REPRODUCER)
'''
ENTRY = "[model_harness.engines]\n{} = {}:ENGINE"
RELU = "g (float[2] x) => (float[2] y) { a = Sin (x) b = Relu (a) y = Neg (b) }"


def install_description(folder, monkeypatch, name, code):
    install_engine(folder, monkeypatch, name, code)
    write_files(folder / f"{name}-1.dist-info", {"entry_points.txt": ENTRY.format(name, f"{name}_engine")})


@pytest.mark.slow
def test_it_is_a_target_and_a_reference_with_no_suite_file(tmp_path, monkeypatch):
    install_engine(tmp_path / "site", monkeypatch, "plain", PLAIN.format(release=1))
    install_description(tmp_path / "site", monkeypatch, "broken", "import no_such_package")
    install_description(tmp_path / "site", monkeypatch, "exiting", "raise SystemExit('no licence')")
    anonymous = "from harness.engines.targets import EngineKind\nENGINE = EngineKind('anonymous', lambda target: None)"
    install_description(tmp_path / "site", monkeypatch, "anonymous", anonymous)
    plain, broken, *others = report_of(
        make_case(tmp_path / "case"), ["plain", "broken", "exiting", "anonymous"]
    ).results
    assert [result.status for result in others] == ["blocked", "blocked"]
    assert (plain.status, plain.engine) == ("passed", "plain 1")
    assert broken.status == "blocked"
    assert "no_such_package" in broken.message
    assert report_of(make_case(tmp_path / "live", config="reference: {target: plain}", y=None), ["onnxruntime"]).ok


@pytest.mark.slow
def test_it_has_a_row_in_targets_and_a_crash_at_its_import_costs_no_other(tmp_path, monkeypatch):
    install_engine(tmp_path, monkeypatch, "plain", PLAIN.format(release=1))
    install_engine(tmp_path, monkeypatch, "crashing", "import os; os.abort()")
    rows = {line.split()[0]: line.split()[1:] for line in cli("targets").stdout.splitlines()}
    assert (rows["plain"], rows["crashing"][:2]) == (["yes", "plain", "1"], ["no", "crashed"])


@pytest.mark.slow
def test_its_releases_are_targets_and_can_be_bisected(tmp_path, monkeypatch):
    install_engine(tmp_path / "site", monkeypatch, "plain", PLAIN.format(release=1))
    (tmp_path / "wheels").mkdir()
    for release in range(1, 5):
        info = f"plain-{release}.dist-info"
        with zipfile.ZipFile(tmp_path / f"wheels/plain-{release}-py3-none-any.whl", "w") as wheel:
            wheel.writestr("plain_engine.py", PLAIN.format(release=release))
            metadata = f"Metadata-Version: 2.1\nName: plain\nVersion: {release}\nRequires-Dist: model-harness\n"
            wheel.writestr(f"{info}/METADATA", metadata)
            wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
            wheel.writestr(f"{info}/entry_points.txt", "[model_harness.engines]\nplain = plain_engine:Engine")
            wheel.writestr(f"{info}/RECORD", "")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "wheels"))
    case = make_case(tmp_path / "case")
    done = cli("bisect", case, "--target=plain", "--good=1", "--bad=4")
    assert done.stdout.startswith("last good: 2\nfirst bad: 3"), done.stderr


@pytest.mark.slow
def test_a_description_gives_the_pass_at_fault_a_reproducer_and_another_packages_releases(tmp_path, monkeypatch):
    install_description(tmp_path / "site", monkeypatch, "described", DESCRIBED)
    case = make_case(tmp_path / "case", RELU, x="-1 0", y="0 0")
    cli("explain", case, "--target=described", "--out", tmp_path / "out", "--json", tmp_path / "e.json")
    finding = json.loads((tmp_path / "e.json").read_text())
    assert (finding["culprit"]["op_type"], finding["passes"], finding["notes"]) == ("Relu", ["Sloppy"], [])
    assert "harness" not in (tmp_path / "out/reproduce.py").read_text()
    assert subprocess.run([sys.executable, tmp_path / "out/reproduce.py"], capture_output=True).returncode == 3
    # From here on it is in a package with no __init__.py.
    write_files(tmp_path / "site", {"loose/module.py": DESCRIBED})
    write_files(
        tmp_path / "site/described-1.dist-info", {"entry_points.txt": ENTRY.format("described", "loose.module")}
    )
    write_files(tmp_path, {"cured.yaml": finding["workaround"]})
    (result,) = report_of(case, ["described@1.19.0"], config=tmp_path / "cured.yaml").results
    assert (result.status, result.engine) == ("passed", "described 1.19.0")


@pytest.mark.slow
def test_without_a_template_the_report_does_not_say_that_the_engine_was_tried_alone(tmp_path, monkeypatch):
    install_engine(tmp_path / "site", monkeypatch, "plain", PLAIN.format(release=3))
    cli("explain", make_case(tmp_path / "case"), "--target=plain", "--out", tmp_path / "out")
    assert "the engine plain has no template" in (tmp_path / "out/bug_report.md").read_text()
    assert subprocess.run([sys.executable, tmp_path / "out/reproduce.py"], capture_output=True).returncode == 1


@pytest.mark.slow
def test_a_faulty_template_costs_no_finding(tmp_path, monkeypatch):
    install_description(tmp_path / "site", monkeypatch, "described", DESCRIBED.replace("def run():", "{% if %}"))
    done = cli(
        "explain",
        make_case(tmp_path / "case", RELU, x="-1 0", y="0 0"),
        "--target=described",
        "--out",
        tmp_path / "out",
    )
    assert done.returncode == 0
    assert "the template of the engine described is faulty" in done.stdout
