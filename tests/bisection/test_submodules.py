"""Submodules follow each commit, and are put back."""

import pytest
from helpers.folders import write_files
from helpers.repositories import commit, files_in, git, pin, state

from harness.bisection.checkout import MissingCommit
from harness.bisection.git import BUILD_COMMAND_ACTION
from harness.bisection.repository import Repository
from harness.errors import UsageError

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_waiting")]


@pytest.fixture
def repo(tmp_path):
    """Its submodule `ffi` goes from 0 to 1 in the last commit. The one before that adds it."""
    commit(tmp_path / "ffi", {"value": "0", "gone": "0"})
    commit(tmp_path / "ffi", {"value": "1", "gone": None})
    commit(repo := tmp_path / "repo")
    git(repo, "submodule", "add", "../ffi")
    pin(repo, "ffi", "trunk~")
    pin(repo, "ffi", "trunk")
    return repo


def tour(repo, *names, build=lambda: None):
    """Gives the files called `value` at each of these commits, and checks that all is as before afterwards."""
    before, commits, seen = state(repo), [git(repo, "rev-parse", name) for name in names], []
    try:
        with Repository(repo, print) as repository:
            repository.plan(commits)
            for each in commits:
                repository.check_out(each)
                build()
                repository.accept_edits()
                seen.append({name[:-6]: text for name, text in files_in(repo).items() if name.endswith("value")})
    finally:
        assert state(repo) == before
    return seen


@pytest.mark.parametrize(
    "setting", ["submodule.recurse true", "submodule.ffi.update none", "submodule.ffi.update merge"]
)
def test_it_follows_and_returns_to_its_branch_with_its_untracked_files(repo, setting):
    git(repo, "config", *setting.split())
    git(repo / "ffi", "switch", "-c", "mine")
    commit(repo / "ffi", {"value": "mine"})
    write_files(repo, {"ffi/notes": "mine"})
    assert tour(repo, "@~", "@~2", "@") == [{"ffi": "0"}, {}, {"ffi": "1"}]


def test_a_nested_one(repo, tmp_path):
    git(repo / "ffi", "submodule", "add", tmp_path / "ffi", "inner")
    for revision in ("trunk~", "trunk"):
        pin(repo, "ffi", pin(repo / "ffi", "inner", revision))
    expected = [{"ffi": "1", "ffi/inner": "0"}, {"ffi": "1"}, {}, {"ffi": "1", "ffi/inner": "1"}]
    assert tour(repo, "@~", "@~2", "@~4", "@") == expected
    git(repo, "mv", "ffi", "moved")
    commit(repo)
    assert tour(repo, "@~2", "@~5") == [expected[0], {}]


@pytest.mark.parametrize(("command", "last"), [("mv ffi moved", {"moved": "1"}), ("rm ffi", {})])
def test_one_that_was_moved_or_removed(repo, command, last):
    git(repo, *command.split())
    commit(repo)
    assert tour(repo, "@~2", "@", "@~") == [{"ffi": "0"}, last, {"ffi": "1"}]


def test_what_a_build_makes_in_a_removed_one_goes_with_it(repo):
    git(repo, "rm", "ffi")
    commit(repo)
    assert tour(repo, "@~", build=lambda: write_files(repo, {"ffi/lib/value": "so"})) == [{"ffi": "1", "ffi/lib": "so"}]


def test_one_whose_folder_outlived_its_removal(repo):
    git(repo, "rm", "--cached", "ffi")
    commit(repo)
    assert tour(repo, "@~2", "@") == [{"ffi": "0"}, {}]


def test_one_that_took_the_place_of_files(repo):
    git(repo, "rm", "ffi")
    commit(repo, {"ffi/value": "copied"})
    assert tour(repo, "@~2", "@") == [{"ffi": "0"}, {"ffi": "copied"}]
    git(repo, "revert", "--no-edit", "@")
    git(repo, "submodule", "update", "--init")
    assert tour(repo, "@~", "@~3", "@~") == [{"ffi": "copied"}, {"ffi": "0"}, {"ffi": "copied"}]


def test_a_file_never_takes_the_place_of_one(repo):
    git(repo, "rm", "ffi")
    commit(repo, {"ffi": "a file"})
    git(repo, "revert", "--no-edit", "@")
    git(repo, "submodule", "update", "--init")
    with pytest.raises(UsageError, match=r"overwrite ffi/\.git"):
        tour(repo, "@~")


def test_one_that_is_not_initialised_is_left_so(repo):
    git(repo, "submodule", "deinit", "ffi")
    assert tour(repo, "@~", "@~2") == [{}, {}]


def test_one_that_the_build_initialises_ends_at_the_recorded_commit(repo, tmp_path):
    git(tmp_path, "clone", "repo", "clone")
    with Repository(clone := tmp_path / "clone", print) as repository:
        repository.check_out(git(repo, "rev-parse", "@~"))
        git(clone, "submodule", "update", "--init")
    assert (files_in(clone), git(clone, "status", "--short")) == (files_in(repo), "")


@pytest.mark.parametrize(("name", "words"), [("gone", "overwrite gone"), ("value", "not committed, in value")])
def test_its_files_are_safe_whatever_git_is_set_to_ignore(repo, name, words):
    for setting in ("submodule.ffi.ignore all", "diff.ignoreSubmodules all", "status.showUntrackedFiles no"):
        git(repo, "config", *setting.split())
    write_files(repo / "ffi", {name: "mine"})
    with pytest.raises(UsageError, match=words):
        tour(repo, "@~")


def test_a_builds_edit_in_it_is_undone(repo):
    assert tour(repo, "@~", "@", build=lambda: write_files(repo, {"ffi/value": "built"})) == [{"ffi": "built"}] * 2


def test_a_missing_commit_is_fetched_also_from_another_url(repo, tmp_path, monkeypatch):
    def record(revision):
        git(repo, "update-index", "--cacheinfo", f"160000,{revision},ffi")
        return commit(repo, {".gitmodules": '[submodule "ffi"]\npath = ffi\nurl = ../fork'})

    later, forked = record(commit(tmp_path / "ffi", {"value": "2"})), record(commit(tmp_path / "fork", {"value": "3"}))
    git(repo, "reset", "--hard", "@~2")
    assert tour(repo, later) == [{"ffi": "2"}]
    with pytest.raises(MissingCommit):  # git allows no local path in .gitmodules
        tour(repo, forked)
    monkeypatch.setenv("GIT_ALLOW_PROTOCOL", "file")
    assert tour(repo, forked) == [{"ffi": "3"}]


def test_a_patched_one_is_carried_if_no_commit_moves_it(repo, capsys):
    commit(repo, {"engine": "1"})
    write_files(repo, {"ffi/value": "patched"})
    assert tour(repo, "@~", "@") == [{"ffi": "patched"}] * 2
    assert "your edits to value in" in capsys.readouterr().out
    tour(repo, "@~", build=lambda: write_files(repo, {"ffi/value": "built"}))


def test_its_modes_come_back(repo):
    (repo / "ffi/value").chmod(0o600)
    tour(repo, "@~", "@~2")


def test_its_head_may_move_only_with_a_patch_that_records_it(repo, monkeypatch):
    monkeypatch.setenv("GIT_REFLOG_ACTION", BUILD_COMMAND_ACTION)
    with Repository(repo, print) as repository:
        repository.plan([old := git(repo, "rev-parse", "@~")])
        repository.check_out(old)
        git(repo / "ffi", "switch", "trunk")
        with pytest.raises(UsageError, match=r"HEAD of .*ffi moved"):
            repository.check_heads(allow_patches=True)
        pin(repo, "ffi", "trunk")
        git(repo, "commit", "--amend", "-m", "a patch")
        repository.check_heads(allow_patches=True)


def test_a_removed_one_that_the_build_initialises_does_not_stay_behind(repo, tmp_path):
    git(repo, "rm", "ffi")
    commit(repo)
    git(tmp_path, "clone", "repo", "clone")
    clone = tmp_path / "clone"
    for names in (["@~2", "@", "@~"], ["@~", "@"]):
        with Repository(clone, print) as repository:
            for each in git(clone, "rev-parse", *names).split():
                repository.check_out(each)
                git(clone, "submodule", "update", "--init")
        assert not (clone / "ffi").exists()


def test_after_a_kill_it_stays_with_a_parent_that_the_user_has_given_a_new_home(repo):
    with Repository(repo, print) as repository:
        repository._restore = lambda: None
        repository.plan([old := git(repo, "rev-parse", "@~")])
        repository.check_out(old)
    git(repo, "switch", "-c", "fix")
    with Repository(repo, print):
        assert (git(repo, "status", "--porcelain"), files_in(repo)["ffi/value"]) == ("", "0")
