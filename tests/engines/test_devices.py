import contextlib
import select
import shutil
import socket
import threading

import pytest
import yaml
from helpers.folders import (
    PROJECT,
    RESOURCES,
    UNKNOWN_TO_TVM,
    crashing_case,
    make_case,
    report_of,
    verdicts,
    write_files,
)
from helpers.samples import classified, sample_case
from helpers.servers import free_port, listens, serving, wait_until
from tvm import cuda, rpc

import harness
from harness.config.options import Options
from harness.config.overrides import suite_options
from harness.config.suite_file import read_suite_file
from harness.runner import run_suite
from harness.suite.execution import Executor

pytestmark = pytest.mark.new_workers

HOST = "127.0.0.1"


@contextlib.contextmanager
def tvm_server(module, *arguments):
    port = free_port()
    with serving(f"tvm.exec.{module}", "--host", HOST, "--port", port, "--port-end", port + 1, *arguments):
        wait_until(lambda: listens(port))
        yield port


@pytest.fixture(scope="module")
def server():
    with tvm_server("rpc_server") as port:
        yield port


def suite_file(tmp_path, port, key=None, **settings):
    address = {"host": HOST, "port": port} | ({"key": key} if key else {})
    write_files(tmp_path, {"suite.yaml": yaml.dump({"targets": {"board": {"rpc": address, **settings}}})})
    return tmp_path / "suite.yaml"


@pytest.mark.slow
def test_the_examples_pass_on_a_device(tmp_path, server):
    report = harness.run(RESOURCES, config=suite_file(tmp_path, server, cross_compiler="gcc"))
    assert [(r.case, r.message, r.warnings) for r in report.results if r.status != "passed" or r.warnings] == []


@pytest.mark.slow
def test_samples_may_take_longer_than_one_session(tmp_path, server):
    case, config = sample_case(tmp_path / "case", classified(2)), suite_file(tmp_path, server)
    assert harness.run(case, config=config).ok  # which fills the cache, so that a short time limit will do
    case, repeat = sample_case(tmp_path / "many", classified(400), stack=True), 10
    while (result := harness.run(case, config=config, timeout=3, repeat=repeat).results[0]).total_seconds < 4:
        assert result.status == "passed", result.message
        repeat *= 3
    assert result.status == "passed", result.message


@pytest.mark.slow
def test_one_worker_outlasts_tvms_limit_of_sessions(tmp_path, server):
    for number in range(40):
        make_case(tmp_path / f"suite/{number}")
    assert harness.run(tmp_path / "suite", config=suite_file(tmp_path, server), jobs=1).summary["passed"] == 40


@pytest.mark.slow
def test_a_crash_on_the_device_fails_one_case_and_a_wrong_number_is_not_retried(tmp_path, server):
    crashing_case(tmp_path / "suite/crash")
    make_case(tmp_path / "suite/shape", "g (float[2] x) => (int64[1] y) { y = Shape (x) }", x="1 2", y="2")
    make_case(tmp_path / "suite/wrong", y="0 0 0 0")
    results = verdicts(tmp_path / "suite", "board", config=suite_file(tmp_path, server))
    assert [(r.status, r.stage, len(r.warnings)) for r in results.values()] == [
        ("failed", "run", 0),
        ("passed", None, 0),
        ("failed", "compare", 0),
    ]
    assert "crashed on it" in results["crash"].message


@contextlib.contextmanager
def dropping_once(port):
    """A relay that cuts the first session once the model is uploaded."""
    listener, dropped = socket.create_server((HOST, 0)), []

    def relay():
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as near, socket.create_connection((HOST, port)) as far:
                    sent = 0
                    while data := (source := select.select([near, far], [], [])[0][0]).recv(1 << 16):
                        sent += len(data)
                        if sent > 2000 and source is far and not dropped:
                            dropped.append(True)
                            break
                        (far if source is near else near).sendall(data)

    threading.Thread(target=relay, daemon=True).start()
    with listener:
        yield listener.getsockname()[1]


def test_a_device_that_is_lost_once_fails_the_case(tmp_path, server):
    with dropping_once(server) as port:
        (result,) = harness.run(make_case(tmp_path / "case"), config=suite_file(tmp_path, port)).results
    assert (result.status, result.failures[0].kind) == ("failed", "crash")
    assert "lost the device" in result.message


@pytest.mark.slow
def test_a_device_through_a_tracker(tmp_path):
    for name in "ab":
        make_case(tmp_path / "suite" / name)
    with tvm_server("rpc_tracker") as port, tvm_server("rpc_server", "--tracker", f"{HOST}:{port}", "--key", "pi"):
        wait_until(lambda: rpc.connect_tracker(HOST, port).summary()["server_info"])
        assert harness.run(tmp_path / "suite", config=suite_file(tmp_path, port, "pi", jobs=2)).summary["passed"] == 2
        absent = harness.run(tmp_path / "suite/a", config=suite_file(tmp_path, port, "other")).results[0]
    assert absent.status == "skipped"
    assert absent.message.endswith("it has: pi")


@pytest.mark.slow
def test_a_server_with_a_key_and_one_behind_a_proxy(tmp_path):
    def result(port, key):
        return harness.run(tmp_path / "case", config=suite_file(tmp_path, port, key)).results[0]

    make_case(tmp_path / "case")
    with tvm_server("rpc_server", "--key", "pi") as port:
        assert result(port, "pi").status == "passed"
        refused = result(port, None)
    assert refused.status == "blocked"
    assert "`key`" in refused.message
    with tvm_server("rpc_proxy") as port:
        code = f"from tvm.rpc import server; server._connect_proxy_loop(('{HOST}', {port}), 'pi', None)"
        (tmp_path / "behind.py").write_text(code)
        with serving("behind", PYTHONPATH=str(tmp_path)):
            assert result(port, "pi").status == "passed"


def test_an_unreachable_device(tmp_path):
    case = make_case(tmp_path / "case")
    with Executor(Options(jobs=1)) as executor:  # one worker for both
        for required, status in ((False, "skipped"), (True, "blocked")):
            options = suite_options(suite_file(tmp_path, free_port(), required=required))
            (result,) = run_suite([case], options, executor=executor).results
            assert result.status == status
            assert "no TVM RPC server answers" in result.message


@pytest.mark.slow
def test_build_only_targets_never_pass(tmp_path):
    shutil.copytree(RESOURCES / "models/cnn", tmp_path / "cnn")
    report = report_of(tmp_path, config=PROJECT / "configs/build_only.yaml")
    assert [(r.status, r.message) for r in report.results] == [("skipped", "built, not run")] * 2
    assert report.ok
    report = report_of(
        make_case(tmp_path / "det", UNKNOWN_TO_TVM, x="1 2 3 4", y="-2"), config=PROJECT / "configs/build_only.yaml"
    )
    assert [result.status for result in report.results] == ["failed"] * 2


def test_cuda_runs_or_says_why_not(tmp_path):
    (result,) = harness.run(make_case(tmp_path), ["cuda"]).results
    assert (result.status, "no cuda device" in result.message) == (
        ("passed", False) if cuda().exist else ("blocked", True)
    )


SHIPPED = {
    "build_only": {"targets": ["aarch64", "sm_90"]},
    "cluster": {"targets": ["llvm-fast", "cuda"], "scheduler": "tcp://scheduler.example:8786"},
    "devices": {"targets": ["board", "farm"]},
    "mnn": {"targets": [], "suite_id": "PYMNN_MODEL"},
    "nightly": {"targets": ["llvm", "llvm-fast", "onnxruntime", "mnn", "cuda"], "timeout": 900},
}


@pytest.mark.parametrize("path", sorted((PROJECT / "configs").glob("*.yaml")), ids=lambda path: path.name)
def test_the_shipped_suite_files_say_what_they_mean(path):
    options = read_suite_file(path)
    options.check()
    found = vars(options) | {"targets": [target.name for target in options.targets]}
    assert {key: found[key] for key in SHIPPED[path.stem]} == SHIPPED[path.stem]
    assert options.warnings == []
