"""The commands in the manual work, and print what the manual shows.

A page's commands run in order, in one shell, in a copy of the checkout. A page gives a command in one of two ways:

- in an `sh` block, whose output is the `text` block after it, or nothing if there is none;
- after a `$ ` in a `console` block, with its output on the lines below.

The output is standard output alone. A line of `...` stands for any lines, and `VARYING` lists what may differ.
"""

import re
import shlex
import shutil
import subprocess
import sys
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import pytest
from helpers.folders import PROJECT
from markdown_it import MarkdownIt

README, TUTORIAL = PROJECT / "README.md", PROJECT / "docs/tutorial.md"
PAGES = sorted([*PROJECT.glob("*.md"), *PROJECT.glob("docs/*.md")])

# What may differ between a page and a run. Each pattern is replaced on both sides, in this order.
VARYING = {
    r"\d{4}-\d\d-\d\d \d\d:\d\d": "DATE",
    r"\b[\d.]+ ?(s|ms|us|µs)\b": "TIME",
    r"\b[\d.,]+ [kM]B\b": "SIZE",
    r"\d+ of \d+ from the compile cache": "CACHE HITS",
    r"\b(onnxruntime|tvm) \d+\.\d+\.[\w.]*\w": r"\1 VERSION",  # a release that is asked for has an @, and stays
    r"(?<!\S)/\S*/model-harness/": "CHECKOUT/",
    r"\b[\d.]+e-(0[7-9]|1\d)": "0",  # float32's rounding and last digits depend on the CPU
    r"diff [\d.]+ over 0\.001 at .*": "ERROR OF THE QUANTIZED EXAMPLE",  # int8 kernels depend on the CPU
    r"(\.\d{4})\d+": r"\1",
    r"---+": "---",  # rules and spaces follow the width of a table's columns
    r"[ \t]+": " ",
}

# `make` and `pip` cannot run as they stand: they would install into this environment, or start this test again.
# In the quick test, `make` reads the real Makefile and prints its recipes.
DRY_RUN = """
make() { command make --dry-run --always-make "$@" > "make-$1.txt"; }
"""
# In the slow test, `make run` runs its recipe with this environment taken as installed, and `pip` installs to a folder.
REAL_RUN = """
make() {
  if [ "$1" = run ]; then command make --old-file .venv/.base run; else command make --dry-run "$@"; fi > "make-$1.txt"
}
pip() { python -m pip "$@" --quiet --no-deps --target installed; }
"""
SHOWS_FAILURE = re.compile(r"FAILED|BLOCKED|Not tested|failed at|[1-9]\d* (failed|blocked|finding)|exit status [1-9]")
END_OF_STEP = "end of step, status"


class Step(NamedTuple):
    command: str
    shown: str


def code_blocks(text):
    return [token for token in MarkdownIt().parse(text) if token.type in ("fence", "code_block")]


def console_steps(block):
    """Splits a `console` block at its prompts."""
    before, *parts = re.split(r"^\$ ", block.content, flags=re.MULTILINE)
    assert before == "", "a console block starts with a prompt"
    return [Step(*part.split("\n", 1)) for part in parts]


def steps_of(text):
    """Returns every command of a page. A code block that is neither a command nor its output is an error."""
    steps = []
    for previous, block in pairwise([None, *code_blocks(text)]):
        if block.info == "console":
            steps += console_steps(block)
        elif block.info == "sh":
            steps.append(Step(block.content, ""))
        else:
            assert block.info == "text", f"the block at line {block.map[0] + 1} would not be run"
            assert previous is not None and previous.info == "sh", (
                f"the output at line {block.map[0] + 1} has no command"
            )
            steps[-1] = Step(steps[-1].command, block.content)
    return steps


def examples_of(text):
    """Returns the `console` commands of a reference page, and a command for each file that the page shows.

    A file is a block whose first line is a comment with its path. The `sh` blocks of such a page are left out: they
    need what this environment lacks, such as a cluster, torch or a checkout of an engine.
    """
    steps = []
    for block in code_blocks(text):
        if block.info == "console":
            steps += console_steps(block)
        elif named := re.match(r"# ([\w/]+\.\w+)\n", block.content):
            path = Path(named[1])
            steps.append(Step(f"mkdir -p {path.parent}; printf %s {shlex.quote(block.content)} > {path}", ""))
    return steps


def make_checkout(parent):
    """Copies what the pages use of the checkout, and links the package and this environment."""
    folder = parent / "model-harness"
    for name in ("resources", "configs", "tests/more/upgrades"):
        shutil.copytree(PROJECT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("Makefile", "README.md", "constraints.txt", "pyproject.toml", "run_tests.py", "setup.cfg"):
        shutil.copy(PROJECT / name, folder)
    (folder / "harness").symlink_to(PROJECT / "harness")
    (folder / ".venv").symlink_to(sys.prefix)
    return folder


def run_steps(steps, folder, setup=""):
    """Runs the steps in one shell. Returns the output and the last failing status of each, and all standard error."""
    # The tests' planted faults are on PYTHONPATH, and a reader has neither them nor an outer `make`.
    script = ["unset PYTHONPATH MAKEFLAGS MAKELEVEL", "trap 'step_status=$?' ERR", setup]
    for step in steps:
        script += ["step_status=0", step.command, f'echo "{END_OF_STEP} $step_status"']
    done = subprocess.run(
        ["bash", "-c", "\n".join(script)], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, encoding="utf-8"
    )
    parts = re.findall(rf"(.*?){END_OF_STEP} (\d+)\n", done.stdout, flags=re.DOTALL)
    assert len(parts) == len(steps), done.stderr
    return [(output, int(status)) for output, status in parts], done.stderr


def normalised(output):
    for pattern, replacement in VARYING.items():
        output = re.sub(pattern, replacement, output)
    return [line.strip() for line in output.strip().splitlines()]


def matches(shown, output):
    pattern = "".join(r"(.*\n)*" if line == "..." else re.escape(line) + "\n" for line in normalised(shown))
    return re.fullmatch(pattern, "".join(line + "\n" for line in normalised(output))) is not None


def check(steps, folder, setup=""):
    """Asserts that each step prints what is shown, and that it fails only where the page shows a failure."""
    assert steps
    results, errors = run_steps(steps, folder, setup)
    for step, (output, status) in zip(steps, results, strict=True):
        assert matches(step.shown, output), f"$ {step.command}\nshown:\n{step.shown}\nprinted:\n{output}\n{errors}"
        assert status == 0 or SHOWS_FAILURE.search(step.shown), f"$ {step.command}\nexited with {status}\n{errors}"


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    check(steps_of(TUTORIAL.read_text()), make_checkout(tmp_path))


def test_the_first_screen_of_the_readme(tmp_path):
    checkout = make_checkout(tmp_path)
    first_screen = README.read_text().partition("\n## ")[0]
    check(steps_of(first_screen), checkout, DRY_RUN)
    assert "-e .\n" in (checkout / "make-run.txt").read_text()
    assert "run_tests.py resources" in (checkout / "make-run.txt").read_text()
    assert "pytest" in (checkout / "make-test.txt").read_text()
    assert "make test" in (PROJECT / ".ci/run").read_text().splitlines()


@pytest.mark.slow
def test_the_whole_readme(tmp_path):
    """Below its first screen, the README installs other releases."""
    checkout = make_checkout(tmp_path)
    check(steps_of(README.read_text()), checkout, REAL_RUN)
    assert '"failed":0' in (checkout / "make-run.txt").read_text().splitlines()[-1]
    assert (checkout / "installed/bin/model-harness").exists()


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page not in (README, TUTORIAL) and "```console" in page.read_text()],
    ids=lambda page: page.name,
)
def test_the_examples_of_a_reference_page(page, tmp_path):
    check(examples_of(page.read_text()), make_checkout(tmp_path), ". .venv/bin/activate")


@pytest.mark.parametrize(
    "page",
    [
        "```console\n$ echo 2 passed\n1 passed\n```",
        "```sh\necho 1 passed; echo more\n```\n```text\n1 passed\n```",
        "```sh\necho not shown\n```",
        "```sh\nno-such-command\ntrue\n```",
        "```bash\ntrue\n```",
    ],
    ids=["other output", "more output", "output not shown", "failing command", "block not run"],
)
def test_a_wrong_page_fails(page, tmp_path):
    with pytest.raises(AssertionError):
        check(steps_of("```sh\ntrue\n```\n" + page), tmp_path)


def anchors_of(page):
    """Returns the anchors that GitHub gives a page's headings."""
    tokens = MarkdownIt().parse(page.read_text())
    headings = [text.content for opening, text in pairwise(tokens) if opening.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    anchors = {page: anchors_of(page) for page in PAGES}
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
            target = (page.parent / path).resolve() if path else page
            if not target.exists() or (anchor and anchor not in anchors[target]):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_architecture_page_names_only_files_and_classes_that_exist():
    page = (PROJECT / "docs/architecture.md").read_text().partition("## Extending it")[0]
    sources = {path: path.read_text() for path in (PROJECT / "harness").rglob("*.py")}
    files, classes = re.findall(r"`([\w/]+\.py)`", page), re.findall(r"`([A-Z][a-z]\w+)[`.]", page)
    assert len(files) > 50 and len(classes) > 30
    assert [file for file in files if not any(path.match(file) for path in sources)] == []
    defined = set(re.findall(r"^class (\w+)", "\n".join(sources.values()), re.MULTILINE))
    assert set(classes) - defined == set()
