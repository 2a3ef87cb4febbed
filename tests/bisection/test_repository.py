"""The user's files, while a repository moves from commit to commit."""

import os

import pytest
from helpers.folders import write_files
from helpers.repositories import commit, files_in, git, state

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
        repository.check([old := repository.git.commit("old")])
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
    assert (f"overwrite {name} (" in str(raised.value), (state(repo), git(repo, "reflog"))) == (True, before)


def test_a_link_in_place_of_a_folder_is_in_the_way(repo):
    (repo / "folder").symlink_to(".")
    with pytest.raises(UsageError, match=r"overwrite folder \(untracked or ignored\) in"):
        visit(repo)


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_a_hidden_edit_is_kept_or_named_and_flags_are_restored(repo, flag):
    git(repo, "update-index", flag, "engine", "same")
    before = state(write_files(repo, {"same": "mine", "folder/mine": "mine"}))
    files, said = visit(repo)
    assert (files, "edits to same" in said) == (OLD | {"same": "mine", "folder/mine": "mine"}, True)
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
def test_it_is_put_back(repo, command):
    git(repo, *command.split())
    before = state(repo), git(repo, "branch")
    assert (visit(repo)[0]["engine"], (state(repo), git(repo, "branch"))) == ("0", before)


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


def test_what_changes_during_a_build_is_undone_and_saved(repo):
    commit(repo, {"generated": "1", "hidden": "1"})
    git(repo, "update-index", "--skip-worktree", "same")
    before = state(repo)

    def build(repository):
        write_files(repo, {"engine": "a", "same": "b", "generated": "c", "hidden/inner": "d", "added": "e", ODD: "f"})
        git(repo, "add", "engine", "added")
        (repo / "gone").unlink()
        repository.note_build()
        repository.check_out(repository.git.commit("old"))
        assert files_in(repo) == OLD | {"generated": "c", "hidden/inner": "d"}

    assert "model-harness-saved" in visit(repo, build)[1]
    assert (state(repo), saved(repo)) == (before, [*"abcdef"])


def test_an_edit_after_the_build_stops_it_and_stays_in_place_where_it_can(repo):
    def edit(repository):
        write_files(repo, {"engine": "built"})
        repository.note_build()
        (repo / "engine").unlink()
        write_files(repo, {"engine": "mine", "same": "also mine"})
        repository.check_out(repository.git.commit("old"))

    with pytest.raises(UsageError, match="stopped, since engine, same in"):
        visit(repo, edit)
    assert (files_in(repo), saved(repo)) == ({"engine": "1", "same": "also mine"}, ["mine"])
    assert git(repo, "branch", "--show-current") == "trunk"


def test_a_commit_made_meanwhile_is_named(repo):
    made = []
    _, said = visit(repo, lambda _: made.append(commit(repo, {"same": "mine"})))
    assert made[0] in said


def test_a_commit_whose_files_look_edited_at_once(tmp_path):
    commit(tmp_path, {"script": b"a\r\n"})
    git(tmp_path, "tag", "old", commit(tmp_path, {".gitattributes": "script text"}))
    commit(tmp_path, {"script": "b\n"})
    before = state(tmp_path)
    visit(tmp_path, lambda repository: repository.check_out(repository.git.commit("old")))
    assert state(tmp_path) == before


def test_a_failure_to_go_back_hides_no_error_and_the_next_bisection_goes_back(repo):
    before, said = state(repo), []
    with pytest.raises(ZeroDivisionError), Repository(repo, said.append) as repository:
        repository.check_out(repository.git.commit("old"))
        (repo / ".git/index.lock").touch()
        raise ZeroDivisionError
    assert "could not be put back" in said[-1] and said[-1].endswith(f"git -C {repo} switch trunk")
    with pytest.raises(UsageError, match=r"index\.lock; to go back"):
        visit(repo)
    (repo / ".git/index.lock").unlink()
    assert ("an earlier bisection found" in visit(repo)[1], state(repo)) == (True, before)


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
        repository.check_out(repository.git.commit("old"))
        write_files(repo, {"engine": "built"})
    assert state(repo) == before
