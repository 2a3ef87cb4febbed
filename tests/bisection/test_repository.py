"""The user's files, while a repository moves from commit to commit."""

import contextlib
import os
import subprocess
import sys

import pytest
from helpers.folders import write_files
from helpers.repositories import commit, files_in, git, state

from harness.bisection.git import BUILD_COMMAND_ACTION, Git
from harness.bisection.repository import Repository
from harness.errors import HarnessError, UsageError

pytestmark = pytest.mark.usefixtures("no_waiting")
ODD = ":(x) *é\n-.txt"
OLD = {"engine": "0", "same": "0", "gone": "0", "folder/gone": "0", ODD: "0"}


@pytest.fixture
def repo(tmp_path):
    git(tmp_path, "tag", "old", commit(tmp_path, OLD))
    commit(tmp_path, {"engine": "1", "gone": None, "folder": None, ODD: None})
    return tmp_path


def visit(repo, then=lambda repository: None):
    """Goes to the old commit and back. Gives the files there, and what was said."""
    said = []
    with Repository(repo, said.append) as repository:
        repository.plan([old := repository.git.resolve("old")])
        repository.check_out(old)
        files = files_in(repository.git.folder)
        then(repository)
    return files, "\n".join(said)


def saved(repo):
    return sorted(files_in(repo / ".git/model-harness-saved").values())


@pytest.mark.parametrize("ignored", ["", "*"], ids=["untracked", "ignored"])
@pytest.mark.parametrize("name", ["gone", "gone/inner", "folder", ODD])
def test_a_file_in_the_way_is_named_before_anything_moves(repo, name, ignored):
    write_files(repo, {name: "mine", ".git/info/exclude": ignored})
    before = state(repo), git(repo, "reflog")
    with pytest.raises(UsageError) as raised:
        visit(repo)
    assert f"overwrite {name} (" in str(raised.value)
    assert (state(repo), git(repo, "reflog")) == before


def test_a_link_in_place_of_a_folder_is_in_the_way(repo):
    (repo / "folder").symlink_to(".")
    with pytest.raises(UsageError, match=r"overwrite folder \(untracked or ignored\) in"):
        visit(repo)


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
@pytest.mark.slow
def test_a_hidden_edit_is_kept_or_named_and_flags_are_restored(repo, flag):
    git(repo, "update-index", flag, "engine", "same")
    before = state(write_files(repo, {"same": "mine", "folder/mine": "mine"}))
    files, said = visit(repo)
    assert files == OLD | {"same": "mine", "folder/mine": "mine"}
    assert "edits to same" in said
    assert state(repo) == before
    write_files(repo, {"engine": "mine"})
    with pytest.raises(UsageError, match=r"overwrite engine \(edited"):
        visit(repo)


@pytest.mark.parametrize(
    ("commands", "words"),
    [
        (["rm --cached same"], "not committed, in same"),
        (["bisect start"], "middle of a bisection"),
        (["switch -c side old", "commit --allow-empty -m x", "switch -", "merge -s ours --no-commit side"], "a merge"),
        (["-c sequence.editor=sed@-i@s/pick/edit/ rebase -i old"], "a rebase"),
        (["switch --orphan new"], "no commit checked out"),
    ],
)
def test_unfinished_work_is_refused(repo, commands, words):
    for command in commands:
        git(repo, *(word.replace("@", " ") for word in command.split()))
    with pytest.raises(UsageError, match=words):
        visit(repo)


@pytest.mark.parametrize(
    "command", ["switch --detach", "tag trunk old", "switch -c old", "sparse-checkout set --no-cone /engine"]
)
@pytest.mark.slow
def test_it_is_put_back(repo, command):
    git(repo, *command.split())
    before = state(repo), git(repo, "branch")
    assert (visit(repo)[0]["engine"], (state(repo), git(repo, "branch"))) == ("0", before)


@pytest.mark.slow
def test_a_subfolder_of_a_linked_worktree_under_the_variables_and_hooks_of_the_main_one(repo, monkeypatch):
    git(repo, "worktree", "add", "linked")
    write_files(repo, {"linked/mine/file": "", ".git/hooks/post-checkout": "#!/bin/sh\nexit 1"})
    (repo / ".git/hooks/post-checkout").chmod(0o755)
    before = state(repo)
    with monkeypatch.context() as patch:
        patch.setenv("GIT_DIR", str(repo / ".git"))
        patch.setenv("GIT_INDEX_FILE", str(repo / ".git/index"))
        files, _ = visit(repo / "linked/mine")
    assert (files, state(repo)) == (OLD | {"mine/file": ""}, before)


@pytest.mark.slow
def test_what_changes_during_a_build_is_undone_and_saved(repo):
    commit(repo, {"generated": "1", "hidden": "1"})
    git(repo, "update-index", "--skip-worktree", "same")
    before = state(repo)

    def build(repository):
        write_files(repo, {"engine": "a", "same": "b", "generated": "c", "hidden/inner": "d", "added": "e", ODD: "f"})
        git(repo, "add", "engine", "added")
        (repo / "gone").unlink()
        repository.accept_edits()
        repository.check_out(repository.git.resolve("old"))
        assert files_in(repo) == OLD | {"generated": "c", "hidden/inner": "d"}

    assert "model-harness-saved" in visit(repo, build)[1]
    assert (state(repo), saved(repo)) == (before, [*"abcdef"])


@pytest.mark.slow
def test_an_edit_after_the_build_stops_it_and_stays_in_place_where_it_can(repo):
    def edit(repository):
        write_files(repo, {"engine": "built"})
        repository.accept_edits()
        (repo / "engine").unlink()
        write_files(repo, {"engine": "mine", "same": "also mine"})
        repository.check_out(repository.git.resolve("old"))

    with pytest.raises(UsageError, match="stopped, since engine, same in"):
        visit(repo, edit)
    assert (files_in(repo), saved(repo)) == ({"engine": "1", "same": "also mine"}, ["mine"])
    assert git(repo, "branch", "--show-current") == "trunk"


@pytest.mark.slow
def test_a_commit_made_meanwhile_is_named(repo):
    made = []
    _, said = visit(repo, lambda _: made.append(commit(repo, {"same": "mine"})))
    assert made[0] in said


@pytest.mark.slow
def test_a_commit_whose_files_look_edited_at_once(tmp_path):
    commit(tmp_path, {"script": b"a\r\n"})
    git(tmp_path, "tag", "old", commit(tmp_path, {".gitattributes": "script text"}))
    commit(tmp_path, {"script": "b\n"})
    before = state(tmp_path)
    visit(tmp_path, lambda repository: repository.check_out(repository.git.resolve("old")))
    assert state(tmp_path) == before


@pytest.mark.slow
def test_a_failure_to_go_back_hides_no_error_and_the_next_bisection_goes_back(repo):
    before, said = state(repo), []
    with pytest.raises(ZeroDivisionError), Repository(repo, said.append) as repository:
        repository.check_out(repository.git.resolve("old"))
        (repo / ".git/index.lock").touch()
        raise ZeroDivisionError
    assert "could not be put back" in said[-1] and said[-1].endswith(f"git -C {repo} switch trunk")
    with pytest.raises(UsageError, match=r"index\.lock; to go back"):
        visit(repo)
    (repo / ".git/index.lock").unlink()
    assert "an earlier bisection found" in visit(repo)[1]
    assert state(repo) == before


@pytest.mark.slow
def test_a_branch_that_the_user_has_chosen_since_is_the_new_home(repo):
    with pytest.raises(HarnessError, match="could not be put back"):
        visit(repo, lambda _: (repo / ".git/index.lock").touch())
    (repo / ".git/index.lock").unlink()
    git(repo, "switch", "-c", "mine")
    visit(repo)
    assert git(repo, "branch", "--show-current") == "mine"


def test_one_bisection_at_a_time(repo):
    with pytest.raises(UsageError, match="another bisection"):
        visit(repo, lambda _: visit(repo))


def test_a_terminal_that_has_hung_up_does_not_stop_the_way_back(repo):
    before = state(repo)
    with Repository(repo, lambda text: os.write(-1, b"")) as repository:
        repository.check_out(repository.git.resolve("old"))
        write_files(repo, {"engine": "built"})
    assert state(repo) == before


@pytest.fixture
def inexact(repo):
    """Its files have what git does not keep: modes, line ends, and lines that a filter strips."""
    git(repo, "config", "filter.strip.clean", "sed /^OUT/d")
    git(repo, "config", "core.fileMode", "false")
    commit(repo, {".gitattributes": "notebook filter=strip\nwindows text"})
    commit(repo, {"notebook": "code\nOUT mine\n", "windows": b"a\r\n", "private/key": "1"})
    for name, mode in {"engine": 0o755, "private": 0o700, "private/key": 0o600}.items():
        (repo / name).chmod(mode)
    return repo


def kill_at_the_old_commit(repo, monkeypatch, then=lambda repository: None):
    with monkeypatch.context() as patch:
        patch.setattr(Repository, "_restore", lambda _: None)
        visit(repo, then)


def test_bytes_and_modes_come_back_and_mtimes_do_not(inexact):
    os.utime(inexact / "notebook", (1, 1))
    before = state(inexact)
    visit(inexact)
    assert state(inexact) == before
    assert (inexact / "notebook").stat().st_mtime > 1


@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.slow
def test_bytes_and_modes_come_back_after_a_kill(inexact, monkeypatch, by_hand):
    before = state(inexact)
    kill_at_the_old_commit(inexact, monkeypatch)
    if by_hand:
        git(inexact, "switch", "trunk")
    visit(inexact)
    assert state(inexact) == before


@pytest.mark.slow
def test_an_edit_since_a_kill_is_not_overwritten_even_if_git_cannot_see_it(inexact, monkeypatch):
    kill_at_the_old_commit(inexact, monkeypatch)
    git(inexact, "switch", "trunk")
    commit(inexact, {"engine": "2", "notebook": "code\nOUT newer\n"})
    visit(inexact)
    assert [files_in(inexact)[name] for name in ("engine", "notebook")] == ["2", "code\nOUT newer\n"]
    assert saved(inexact) == ["code\nOUT mine\n"]


@pytest.mark.slow
def test_an_edit_that_was_undone_since_a_kill_does_not_come_back(repo, monkeypatch):
    git(repo, "update-index", "--assume-unchanged", "same")
    kill_at_the_old_commit(write_files(repo, {"same": "mine"}), monkeypatch)
    for command in ("switch trunk", "update-index --no-assume-unchanged same", "restore same"):
        git(repo, *command.split())
    assert (visit(repo)[0]["same"], saved(repo)) == ("0", ["mine"])


@pytest.mark.parametrize(("commands", "home"), [(["switch trunk", "checkout old"], "old"), (["stash"], "trunk")])
@pytest.mark.slow
def test_only_the_users_own_checkout_since_a_kill_is_a_new_home(repo, monkeypatch, commands, home):
    kill_at_the_old_commit(repo, monkeypatch, lambda _: write_files(repo, {"same": "built"}))
    for command in commands:
        git(repo, *command.split())
    git(repo, "restore", "same")
    assert visit(repo)[1].count("is back at") == (2 if home == "trunk" else 1)
    assert git(repo, "rev-parse", "HEAD") == git(repo, "rev-parse", home)


@pytest.mark.parametrize("command", ["echo built >> same", "rm same", "git show HEAD:same > same"])
@pytest.mark.slow
def test_a_carried_edit_outlives_a_build_that_rewrites_it(repo, command):
    git(repo, "update-index", "--assume-unchanged", "same")
    before = state(write_files(repo, {"same": "mine"}))

    def build_twice(repository):
        for _ in range(2):
            repository.check_out(repository.git.resolve("old"))
            assert files_in(repo)["same"] == "mine"
            subprocess.run(command, shell=True, cwd=repo, check=True)
            repository.accept_edits()

    visit(repo, build_twice)
    assert state(repo) == before


@pytest.mark.slow
def test_a_later_edit_of_a_carried_file_stays_and_the_earlier_one_is_saved(repo):
    git(repo, "update-index", "--assume-unchanged", "same")
    visit(write_files(repo, {"same": "mine"}), lambda _: write_files(repo, {"same": "newer"}))
    assert (files_in(repo)["same"], saved(repo)) == ("newer", ["mine"])


@pytest.mark.parametrize(
    ("commands", "allow_patches", "goes_on"),
    [
        (["switch trunk"], True, False),
        (["switch --detach trunk"], True, False),
        (["switch --detach trunk", "commit --allow-empty -m patch"], True, False),
        (["commit --allow-empty --amend -m other"], True, False),
        (["commit --allow-empty -m patch"], False, False),
        (["commit --allow-empty -m patch"] * 2, True, True),
        (["commit --allow-empty -m mine", "commit --allow-empty -m patch"], True, False),
    ],
)
@pytest.mark.slow
def test_only_a_builds_patch_may_move_head(repo, monkeypatch, commands, allow_patches, goes_on):
    def move(repository):
        for command in commands:
            monkeypatch.setenv("GIT_REFLOG_ACTION", "commit" if "mine" in command else BUILD_COMMAND_ACTION)
            git(repo, *command.split())
        repository.check_heads(allow_patches)
        repository.check_heads()

    before = state(repo)
    with contextlib.nullcontext() if goes_on else pytest.raises(UsageError, match="stopped, since the HEAD of"):
        visit(repo, move)
    assert state(repo) == before


@pytest.mark.slow
def test_a_build_may_patch_the_commit_that_head_was_found_at(repo, monkeypatch):
    def patch(repository):
        monkeypatch.setenv("GIT_REFLOG_ACTION", BUILD_COMMAND_ACTION)
        commit(repo)
        repository.check_heads(allow_patches=True)

    git(repo, "checkout", "old")
    assert "the build has put" in visit(repo, patch)[1]


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
@pytest.mark.slow
def test_a_flagged_file_that_was_only_touched_is_no_obstacle(repo, flag):
    git(repo, "update-index", flag, "engine")
    os.utime(repo / "engine", (1, 1))
    before = state(repo)
    assert (visit(repo)[0], state(repo)) == (OLD, before)


@pytest.mark.slow
def test_what_a_build_left_unfinished_is_said(repo):
    assert "middle of a rebase or `git am`" in visit(repo, lambda _: (repo / ".git/rebase-apply").mkdir())[1]


@pytest.mark.slow
def test_the_previous_branch_stays_the_users(repo):
    git(repo, "switch", "-c", "mine")
    visit(repo)
    assert git(repo, "rev-parse", "--abbrev-ref", "@{-1}") == "trunk"


@pytest.mark.parametrize("head", ["trunk", "--detach"])
@pytest.mark.slow
def test_flags_come_back_after_a_kill_at_the_end_of_the_restore(repo, monkeypatch, head):
    git(repo, "switch", head)
    git(repo, "update-index", "--assume-unchanged", "engine")
    before = state(repo)
    with pytest.raises(SystemExit), monkeypatch.context() as patch:
        visit(repo, lambda _: patch.setattr(Git, "restore_flags", lambda *_: sys.exit()))
    visit(repo)
    assert state(repo) == before
