"""`cache clear` beside a run that uses a release."""

import shutil
import subprocess
import sys

import pytest
from helpers.folders import PROJECT, cli
from helpers.indexes import make_index, release, without_settings

from harness.engines.builds.environments import clear_environments, environments_in, interpreter_for
from harness.engines.builds.installer import Installer

USER = """import sys
from helpers.indexes import release
from harness.engines.builds.environments import interpreter_for
print(interpreter_for(release(sys.argv[1])), flush=True)
sys.stdin.read()"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    without_settings(tmp_path, monkeypatch)
    monkeypatch.setenv("UV_DEFAULT_INDEX", make_index(tmp_path / "index", ["1.20.0", "1.21.0"]))
    monkeypatch.setenv("PYTHONPATH", f"{PROJECT}:{PROJECT}/tests")
    return tmp_path / "cache"


def user_of(version):
    process = subprocess.Popen([sys.executable, "-c", USER, version], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdout.readline()
    return process


@pytest.mark.slow
def test_clear_leaves_an_environment_until_its_last_user_has_ended(cache):
    user_of("1.21.0").communicate()
    with user_of("1.20.0") as maker, user_of("1.20.0") as other:
        used, idle = environments_in(cache)
        maker.communicate()
        heading, removed, left = cli("cache", "clear").stdout.splitlines()
        assert heading.endswith("; 1 environment")
        assert idle in removed
        assert f"left {used}" in left
        assert list(environments_in(cache)) == [used]
        other.kill()
    assert (clear_environments(cache), list((cache / "environments").iterdir())) == ([], [])


def test_clear_leaves_an_environment_that_is_being_made(cache, monkeypatch):
    install, left = Installer.pip, []

    def clear_and_install(*arguments):
        left.extend(clear_environments(cache))
        install(*arguments)

    monkeypatch.setattr(Installer, "pip", clear_and_install)
    python = interpreter_for(release())
    assert left == clear_environments(cache) == [python.parents[1].name]
    assert python.exists()


@pytest.mark.slow
def test_an_environment_that_was_damaged_or_deleted_is_made_and_held_again(cache):
    python = interpreter_for(release())
    for damage in (python.unlink, lambda: shutil.rmtree(cache)):
        damage()
        assert (interpreter_for(release()), len(clear_environments(cache))) == (python, 1)
        assert python.exists()
