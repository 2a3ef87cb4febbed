"""TVM's package and each of its libraries are those of the build that was named."""

import os
import shutil
from pathlib import Path

import pytest
import tvm
from helpers.folders import make_case, report_of, verdict, write_files

pytestmark = [pytest.mark.slow, pytest.mark.new_workers]
WHEEL = Path(tvm.__file__).parent


def linked(folder, paths):
    folder.mkdir(parents=True)
    for path in paths:
        (folder / path.name).symlink_to(path)
    return folder


@pytest.fixture
def checkout(tmp_path):
    """A checkout with no libraries of its own, beside a sound build, a broken one and one that stopped half-way."""
    linked(
        tmp_path / "src/tvm/python/tvm", (path for path in WHEEL.iterdir() if path.name not in ("lib", "__pycache__"))
    )
    libraries = list((WHEEL / "lib").iterdir())
    linked(tmp_path / "sound", libraries)
    write_files(tmp_path / "broken", {path.name: "not a library" for path in libraries})
    write_files(linked(tmp_path / "unlinked", [WHEEL / "lib/libtvm_runtime.so"]), {"libtvm_compiler.so": "cut short"})
    (tmp_path / "half").mkdir()
    shutil.copy(WHEEL / "lib/libtvm_runtime.so", tmp_path / "half")
    write_files(tmp_path, {"src/tvm/version.py": "", "src/tvm/tests/conftest.py": "", "helpers/helper.py": ""})
    (tmp_path / "empty").mkdir()
    write_files(tmp_path / "build", {"libother.so": "", "lib/libtvm_runtime.so": "another build"})
    return tmp_path


def test_a_target_whose_paths_lead_to_another_build_is_blocked(checkout):
    package = f"PYTHONPATH: {checkout}/src/tvm/python"
    causes = {
        f"{package}, TVM_LIBRARY_PATH: {checkout}/sound": "",
        f"{package}, LD_LIBRARY_PATH: {checkout}/sound": "",
        f"PYTHONPATH: {checkout}/helpers": "",
        f"{package}, LD_LIBRARY_PATH: '{checkout}/empty:{checkout}/sound'": "",
        f"TVM_LIBRARY_PATH: {checkout}/half": "libtvm_compiler.so, which is not in",
        f"TVM_LIBRARY_PATH: {checkout}/empty": "which is not in",
        f"TVM_LIBRARY_PATH: {checkout}/unlinked": "libtvm_compiler.so could not be loaded",
        f"{package}, LD_LIBRARY_PATH: '{checkout}/half:{checkout}/sound'": "libtvm_compiler.so, which is not in",
        f"LD_LIBRARY_PATH: {checkout}/half": "on its LD_LIBRARY_PATH",
        f"LD_LIBRARY_PATH: {checkout}/hafl": "which does not exist",
        f"LD_LIBRARY_PATH: {checkout}/empty": "holds no library",
        f"LD_LIBRARY_PATH: {checkout}/build": "below a folder on its LD_LIBRARY_PATH",
        f"PYTHONPATH: {checkout}/src": "has another in",
        f"PYTHONPATH: {checkout}/src/tvm": "name the folder that holds that",
        f"PYTHONPATH: {checkout}/src/tvm/tests": "name the folder that holds that",
        f"PYTHONPATH: {checkout}/src/tvm/python/tvm": "name the folder that holds that",
        f"PYTHONPATH: {checkout}/empty": "holds nothing to import",
    }
    lines = [f"  t{number}: {{engine: tvm, env: {{{env}}}}}" for number, env in enumerate(causes)]
    write_files(checkout, {"suite.yaml": "\n".join(["targets:", *lines])})
    results = report_of(make_case(checkout / "case"), config=checkout / "suite.yaml").results
    for cause, result in zip(causes.values(), results, strict=True):
        assert result.status == ("blocked" if cause else "passed"), result.message
        assert cause in result.message, result.message


def test_a_wrong_path_is_no_better_for_being_the_shells_too(checkout, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(checkout / "src/tvm"))
    write_files(checkout, {"suite.yaml": "targets: {mine: {engine: tvm, env: {PYTHONPATH: $PYTHONPATH}}}"})
    assert verdict(make_case(checkout / "case"), "mine", config=checkout / "suite.yaml").status == "blocked"


def test_a_switch_of_libraries_is_seen_on_a_warm_cache(checkout, monkeypatch):
    monkeypatch.syspath_prepend(checkout / "src/tvm/python")
    case, current = make_case(checkout / "case"), checkout / "current"

    def status(variable, folder):
        with monkeypatch.context() as patch:
            patch.setenv(variable, str(checkout / folder), prepend=os.pathsep if variable == "PATH" else None)
            result = verdict(case, "llvm", cache_dir=checkout / "cache")
        return result.status, result.cache_hit

    assert [status("LD_LIBRARY_PATH", "sound") for _ in range(2)] == [("passed", False), ("passed", True)]
    for variable in ("LD_LIBRARY_PATH", "PATH", "TVM_LIBRARY_PATH"):
        assert status(variable, "broken") == ("blocked", None)
    current.symlink_to("sound")
    assert status("LD_LIBRARY_PATH", "current") == ("passed", True)
    current.unlink()
    current.symlink_to("broken")
    assert status("LD_LIBRARY_PATH", "current") == ("blocked", None)
