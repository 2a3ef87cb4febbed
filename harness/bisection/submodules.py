"""Gets what a commit needs of its submodules, without changing a ref or a setting of the user's."""

import contextlib

from harness.bisection.checkout import Checkout
from harness.bisection.git import Git, GitFailed

_FETCH = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-gc")


class MissingCommit(GitFailed):
    """A submodule lacks the commit that its parent records."""


def fetch(parent: Checkout, path: str, commit: str) -> None:
    """Fetches from the submodule's own remotes, and then from the URL that the parent now gives it."""
    git = parent.children[path].git
    sources = [(git, remote) for remote in git("remote").split()]
    # The variable holds a URL from .gitmodules to the protocols that git allows for submodules.
    sources.append((Git(git.folder, GIT_PROTOCOL_FROM_USER="0"), _url(parent, path)))
    for caller, source in sources:
        with contextlib.suppress(GitFailed):
            caller(*_FETCH, "--refmap=", "--", source, commit)
        if git.present([commit]):
            return
    raise MissingCommit(f"the submodule {git.folder} has no commit {commit}, and git could not fetch it")


def temporary_checkout(parent: Checkout, path: str, commit: str) -> Checkout | None:
    """Plans one for a submodule that has since been moved or removed, if its repository is still at hand."""
    own = (parent.lender or parent.git.own_folder()) / "modules" / _name(parent, path)
    lenders = [own] if (own / "objects").is_dir() else []
    others = (each.git for each in parent.children.values() if each.home)
    lenders += [git.own_folder() for git in others if git.present([commit])]
    return Checkout(parent.folder / path, lender=lenders[0]) if lenders else None


def create(temporary: Checkout, commit: str) -> None:
    """Makes an empty repository there, which reads the objects of its lender."""
    git = Git(temporary.folder)
    git("init", "--quiet", "--template=", f"--object-format={'sha1' if len(commit) == 40 else 'sha256'}")
    (temporary.folder / ".git/objects/info/alternates").write_bytes(bytes(temporary.lender or b"") + b"/objects\n")
    git("update-ref", "--no-deref", "HEAD", temporary.empty_commit())


def _name(parent: Checkout, path: str) -> str:
    found = parent.git("config", "-z", "--blob", "HEAD:.gitmodules", "--list", check=False).split("\0")
    keys = (entry.removesuffix(f".path\n{path}") for entry in found if entry.endswith(f".path\n{path}"))
    return next(keys, path).removeprefix("submodule.")


def _url(parent: Checkout, path: str) -> str:
    url = parent.git("config", "--blob", "HEAD:.gitmodules", f"submodule.{_name(parent, path)}.url", check=False)
    if not url.startswith(("./", "../")):
        return url
    base = parent.git("config", "remote.origin.url", check=False).rstrip("/") or str(parent.folder)
    while url.startswith("../"):
        base, url = base.rpartition("/")[0], url.removeprefix("../")
    return f"{base}/{url.removeprefix('./')}"
