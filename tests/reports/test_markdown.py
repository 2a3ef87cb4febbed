"""The Markdown report fits a comment on GitHub, whatever is in it."""

import random
import re

import pytest
from markdown_it import MarkdownIt

from harness import Report, Result, Stage, Status
from harness.reports import markdown
from harness.results import Change, ChangeKind, Changes, Failure, FailureKind, Fault

ALPHABETS = ["@", "&<>|", "😀", "\u202e\0", "ab \\*\n", "模型\udcff"]


def crowded_report(seed):
    """With seed 0, every list is long, and every text is of the character that escaping lengthens most."""
    draw = random.Random(seed)
    alphabet = ALPHABETS[seed % len(ALPHABETS)]

    def texts(most=45):
        count, length = (draw.choice([1, 3, most]), draw.choice([5, 110, 1000])) if seed else (most, 1000)
        return ["".join(draw.choices(alphabet, k=length)) + chr(0x4E00 + n) for n in range(count)]

    def changes(**more):
        items = [Change(kind, name, name, name) for kind in ChangeKind for name in texts(12)]
        items += [Change(ChangeKind.ADDED, f"{name}!", name, name, True) for name in texts(3)]
        return Changes(texts(1)[0], items, texts(), not_compared={why: [why] for why in texts()}, **more)

    results = [
        Result(text, text, status, Stage.RUN, text, rerun=text[:length], failures=[Failure(kind, text[::-1])])
        for status, kind in ((Status.FAILED, FailureKind.ENGINE_ERROR), (Status.BLOCKED, FailureKind.UNAVAILABLE))
        for text in texts()
        for length in (120, 900)
    ]
    facts = {"suite_name": texts(1)[0], "versions": dict.fromkeys(texts(), "1"), "history_changes": changes()}
    return Report(results, [Fault(text) for text in texts()], texts(), changes=changes(baseline="main"), **facts)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(18))
def test_any_report_fits_with_its_tables_and_escapes_whole(seed):
    text = markdown.render(crowded_report(seed))
    assert len(text.replace("\n", "\r\n").encode()) <= 65_536
    assert all(f"| {title} |" in text for title in [*ChangeKind, "added and failing"])
    assert all(words in text for words in ("**Error:**", "Not tested", "### "))
    rows = [line for line in text.splitlines() if line.startswith("|") and not line.startswith("| ---")]
    assert {len(re.sub(r"\\.", "", row).split("|")) - 2 for row in rows} == {4, 7}
    assert MarkdownIt("commonmark").enable("table").render(text).count("<tr>") == len(rows)
    assert not re.search(r"[<>&@]", re.sub(r"(?m)@<!-- -->|&(amp|lt|gt);|^> ", "", text))
    assert not re.search(r"\\(u\w{,3}|x\w?)…", text)


def test_what_is_left_out_is_counted_and_the_worst_slowdown_stays():
    results = [Result(f"case{n}", "pr", Status.FAILED, Stage.RUN, "é" * 290, rerun="x" * 2000) for n in range(400)]
    items = [Change(ChangeKind.BROKEN, *result.key, result.message) for result in results]
    items += [Change(ChangeKind.SLOWER, f"slow{n}", "pr", ratio=n) for n in range(2, 200)]
    text = markdown.render(Report(results, changes=Changes("main", items, baseline="main")))
    broken, slower = text.count("| broken |"), text.count("| slower |")
    assert f"And {400 - broken} more broken, {198 - slower} more slower." in text
    assert broken >= 50
    assert "| slow199 |" in text
    assert "xx" not in text
    assert text.endswith("have everything.\n")
    assert "Shortened" not in markdown.render(Report(results[:3]))
