"""Small git repositories in local folders."""

import subprocess

from helpers.folders import write_files

_SETTINGS = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "protocol.file.allow=always")


def git(folder, *arguments, given=None):
    done = subprocess.run(["git", "-C", folder, *_SETTINGS, *arguments], input=given, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def commit(folder, files=None, subject="a change"):
    """Makes the repository if need be. None removes a file."""
    if not (folder / ".git").exists():
        folder.mkdir(parents=True, exist_ok=True)
        git(folder, "init", "-b", "trunk")
    for name, text in (files or {}).items():
        if text is None:
            git(folder, "--literal-pathspecs", "rm", "-r", name)
        else:
            git(write_files(folder, {name: text}), "--literal-pathspecs", "add", "--force", name)
    git(folder, "commit", "--allow-empty", "-m", subject)
    return git(folder, "rev-parse", "HEAD")


def pin(parent, path, revision):
    """Commits another revision of a submodule."""
    git(parent / path, "checkout", "--detach", revision)
    git(parent, "add", path)
    return commit(parent)


def files_in(folder):
    """The text of each file outside `.git`, or where it links to."""
    return {
        str(path.relative_to(folder)): str(path.readlink()) if path.is_symlink() else path.read_text()
        for path in folder.rglob("*")
        if ".git" not in path.relative_to(folder).parts and (path.is_symlink() or path.is_file())
    }


def state(folder):
    """The bytes and modes of files and folders, and what git knows of this repository and of each one inside it."""
    questions = ("rev-parse HEAD --symbolic-full-name HEAD", "for-each-ref", "ls-files -vs", "config --local --list")
    questions += ("status --porcelain -uno --ignore-submodules=all",)
    repositories = [path.parent for path in folder.rglob(".git")]
    answers = {each: [git(each, *question.split()) for question in questions] for each in repositories}
    paths = [path for path in folder.rglob("*") if ".git" not in path.relative_to(folder).parts]
    contents = {path: (path.lstat().st_mode, path.is_file() and path.read_bytes()) for path in paths}
    return files_in(folder), contents, answers, sorted([*folder.rglob("*bisect*"), *folder.rglob("*-originals-*")])
