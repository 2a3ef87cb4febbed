"""The HTML report in a real browser, as a file, after several nights of a suite of over 100 cases on two targets."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers.folders import UNKNOWN_TO_TVM, crashing_case, make_case, report_of, write_files, wrong_on_tvm_case
from helpers.in_process import run_script
from helpers.samples import classified, sample_case
from playwright.sync_api import expect, sync_playwright

from harness import Report, Result, Stage, Status
from harness.history.keeping import add_to_history
from harness.reports import html
from harness.reports.json_report import read_report
from harness.reports.text import duration
from harness.results import (
    UNFINISHED,
    BaselineResult,
    Change,
    ChangeKind,
    Changes,
    Exit,
    Failure,
    FailureKind,
    Fault,
    Latency,
    Memory,
)

pytestmark = pytest.mark.slow

NASTY = "<script>document.title='owned'<\\script><img src=x onerror=alert(1)> &#%"
FILLERS = [f"filler/{number:03}" for number in range(230)]
CONTRAST = """element => {
  const pen = new OffscreenCanvas(1, 1).getContext("2d", { willReadFrequently: true });
  const light = (colours) => {
    for (const colour of colours) { pen.fillStyle = colour; pen.fillRect(0, 0, 1, 1); }
    const [r, g, b] = [...pen.getImageData(0, 0, 1, 1).data].map((c) => c / 255).map((c) => c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4);
    return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
  };
  const behind = [];
  for (let each = element; each; each = each.parentElement) behind.unshift(getComputedStyle(each).backgroundColor);
  const ratio = light(behind) / light([getComputedStyle(element).color]);
  return Math.max(ratio, 1 / ratio);
}"""  # noqa: E501


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """Tonight's real results, among others that only fill the table, and with five earlier nights."""
    work = tmp_path_factory.mktemp("page")
    x = np.ones((1, 64, 32, 32), np.float32)
    y = -x * np.float32(1.001)
    y[0, :, 31] = 5
    make_case(
        work / "suite/last_row",
        config="tolerance: 0.01",
        files={"x.npy": x, "y.npy": y},
        graph="g (float[A,B,C,D] x) => (float[A,B,C,D] y) { y = Neg (x) }",
    )
    make_case(work / "suite" / NASTY, y="0 0 0 1")
    make_case(work / "suite/det", UNKNOWN_TO_TVM, x="1 2 3 4", y="-2")
    crashing_case(work / "suite/mish")
    wrong_on_tvm_case(work / "suite/softsign")
    run_script("suite", "--target=llvm", "--target=onnxruntime", "--json=r.json", "--jobs=1", cwd=work)
    run_script("suite", "-k=softsign", "--explain", "--json=e.json", "--jobs=1", cwd=work)
    tonight = read_report(work / "r.json")
    tonight.results = [r for r in tonight.results if r.key != ("softsign", "llvm")] + read_report(
        work / "e.json"
    ).results
    tonight.results[0].log = "\x1b[31mred\x1b[0m </script><!--"
    for name in FILLERS:
        tonight.results += [
            Result(name, "llvm", Status.FAILED, Stage.RUN, "no"),
            Result(name, "onnxruntime", Status.PASSED),
        ]
    old = [result for result in tonight.results if result.case != "det"]
    crash = Failure(FailureKind.CRASH)
    for day, status in enumerate([Status.PASSED, Status.PASSED, None, Status.FAILED, Status.FAILED], 1):
        results = [
            Result(*r.key, Status.BLOCKED, message=UNFINISHED.detail, failures=[UNFINISHED]) if not status
            else r if r.case != "last_row"
            else Result(*r.key, status, Stage.RUN if status.is_red else None, failures=[crash] if status.is_red else [])
            for r in old
        ]  # fmt: skip
        faults = [] if status else [Fault("interrupted", Exit.INTERRUPTED)]
        add_to_history(
            Report(results, faults, root_names=tonight.root_names, started=f"2026-03-0{day}T02:00"), work / "h.db", None
        )
    return add_to_history(tonight, work / "h.db", None)


@pytest.fixture(scope="module")
def open_page(tmp_path_factory):
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-background-networking"])
        trouble = []

        def open_page(report, place="", **options):
            folder = write_files(tmp_path_factory.mktemp("page"), {"r.html": html.render(report), "other.html": "x"})
            page = browser.new_page(offline=True, **options)
            page.set_default_timeout(10_000)
            page.on("pageerror", trouble.append)
            page.on("request", lambda request: request.url.startswith(folder.as_uri()) or trouble.append(request.url))
            page.goto((folder / "r.html").as_uri() + place)
            return page

        yield open_page
        assert trouble == []


def cases_in(page):
    return page.locator("#matrix tbody th").all_inner_texts()


def cell(page, case, column=0):
    return page.locator(f"#matrix tr:has(th:text-is('{case}')) td").nth(column)


def test_after_back_and_reload_each_result_stands_under_its_own_target(open_page, report):
    page = open_page(report)
    page.select_option("#target", "llvm")
    page.fill("#search", "filler")
    page.goto(page.url.partition("r.html")[0] + "other.html")
    for move in (page.go_back, page.reload):
        move()
        page.locator("#scroller").evaluate("box => box.scrollTop = box.scrollHeight")
        expect(cell(page, "filler/150")).to_contain_text("failed")
        assert page.locator("#matrix thead th").all_inner_texts() == ["case", "llvm"]
        assert set(page.locator("#matrix td .tag").all_inner_texts()) == {"failed"}
        assert page.input_value("#search") == "filler"
    page.go_back()
    expect(page.locator("#matrix thead th")).to_have_text(["case", "llvm", "onnxruntime"])
    assert page.input_value("#target") == ""


def test_the_open_result_is_in_the_url_and_text_stays_text(open_page, report):
    page = open_page(report)
    page.locator("#matrix tr", has_text="owned").locator("button").first.click()
    page.reload()
    detail = page.locator("dialog")
    assert NASTY in detail.inner_text()
    assert detail.locator("pre.wide").inner_text() == "red </script><!--"
    assert "owned" not in page.title()
    assert page.locator("img").count() == 0
    page.go_back()
    expect(detail).to_be_hidden()


def test_a_mismatch_in_pictures_and_its_trend(open_page, report):
    detail = open_page(report, "#case=last_row&on=llvm").locator("dialog")
    assert "All errors lie in [0, 0:64, 31, 0:32]" in detail.inner_text()
    assert detail.locator(".scale").all_inner_texts() == ["0\naxis 2\n31", "0\naxis 3\n31"]
    column = detail.locator("canvas").evaluate("c => [...c.getContext('2d').getImageData(0, 0, 1, 32).data]")[3::4]
    assert column == [0] * 31 + [255]
    histogram, trend = detail.locator(".chart").nth(0), detail.locator(".chart").nth(1)
    assert [bar.get_attribute("class") for bar in histogram.locator("i").all()] == ["passed", "failed"]
    assert [text.split("\n") for text in trend.locator("div").all_inner_texts()[2:4]] == [
        ["broke off", "03-03"],
        ["crash", "03-04"],
    ]
    assert "Failing since run 4 (2026-03-04" in detail.inner_text()


def test_what_is_new_and_bad_comes_first_and_cells_say_how(open_page, report):
    page = open_page(report)
    assert page.locator("#changes .row").first.inner_text().split("\n")[:2] == ["added and failing", "det"]
    assert cases_in(page)[:2] == ["det", "last_row"]
    assert "crash at run" in cell(page, "mish").inner_text()
    page.fill("#search", "softsign")
    assert "Softsign" in cell(page, "softsign").inner_text()
    cell(page, "softsign").click()
    assert page.locator("dialog .curve circle.failed").count() == 1


def test_search_chips_and_causes(open_page, report):
    page = open_page(report, "#target=onnxruntime")
    assert page.locator("#filters .failed").inner_text() == "2 failed"
    page.select_option("#target", "")
    for words, found in {"CRASH at run": "mish", "not supported": "det", "added and failing": "det"}.items():
        page.fill("#search", words)
        assert found in cases_in(page) and len(cases_in(page)) <= 2
    page.fill("#search", "")
    page.click("#filters :text('disagree')")
    assert "det" in cases_in(page)
    assert "last_row" not in cases_in(page)
    page.click("summary:has-text('Det: not supported')")
    expect(page.locator("details[open] .row")).to_contain_text("det")


def test_the_keyboard_selection_and_the_pasted_command(open_page, report):
    page = open_page(report)
    for key in ("/", *["Tab"] * 5, "ArrowDown", "Enter"):
        page.keyboard.press(key)
    detail = page.locator("dialog")
    expect(detail.locator("h2")).to_have_text("last_row on llvm")
    box = detail.locator("h2").bounding_box()
    page.mouse.move(box["x"] + 100, box["y"] + 5)
    page.mouse.down()
    page.mouse.move(5, box["y"] + 5)
    page.mouse.up()
    detail.get_by_text("Copy").first.click()
    expect(detail.get_by_text("Copied")).to_be_visible()
    pasted = subprocess.run(
        ["/bin/sh", "-c", detail.locator(".command").first.inner_text()],
        cwd="/",
        env={"HOME": str(Path.home()), "MODEL_HARNESS_CACHE": os.environ["MODEL_HARNESS_CACHE"]},
        capture_output=True,
        text=True,
    )
    assert "all errors lie in [0, 0:64, 31, 0:32]" in pasted.stdout
    page.keyboard.press("Escape")
    page.wait_for_url(lambda url: "case=" not in url)


def test_on_a_phone_nothing_is_cut_off(open_page, report):
    page = open_page(report, viewport={"width": 360, "height": 700})
    edges = page.locator("#matrix td button > *").evaluate_all("all => all.map((e) => e.getBoundingClientRect().right)")
    assert max(edges) <= 360
    assert "onnxruntime" in cell(page, "det", 1).inner_text()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_enough_contrast(open_page, scheme):
    results = [Result(str(status), "llvm", status, message="text") for status in Status]
    page = open_page(Report(results), "#show=failed&show=xfailed", color_scheme=scheme)
    assert min(element.evaluate(CONTRAST) for element in page.locator(".tag, .quiet, summary, thead th").all()) >= 4.5


def test_a_slowdown_is_drawn_with_its_interval(open_page):
    result = Result("a", "llvm", Status.PASSED, latency=Latency(0.002, 0.0019, 0.0021, 50, 1, 2, 1.9, 2.1, 0.001))
    changes = Changes("", [Change(ChangeKind.SLOWER, "a", "llvm", "1 ms -> 2 ms", ratio=2)], baseline="llvm@main")
    page = open_page(Report([result], changes=changes))
    assert "from 1.90 to 2.10" in page.locator("#changes .interval").get_attribute("aria-label")
    assert "2.00× slower" in cell(page, "a").inner_text()


def test_a_cell_names_a_slow_stage_and_writes_times_as_python_does(open_page):
    result = Result("a", "llvm", Status.PASSED, latency=Latency(0.0042, 0.004, 0.005, 50, 1, 1.02, 1, 1.1, 0.004))
    changes = Changes("", [Change(ChangeKind.SLOWER, "a", "llvm", ratio=110, stage=Stage.COMPILE)])
    page = open_page(Report([result], changes=changes))
    for words in ("compile 110× slower than usual", "4.20 ms · 1.02×"):
        expect(cell(page, "a")).to_contain_text(words)
    times = [0, 2.52e-5, 0.0009997, 0.1, 0.99996, 12, 1234]
    assert page.evaluate("times => times.map(duration)", times) == list(map(duration, times))


def test_the_targets_stand_side_by_side_and_a_row_opens_its_result(open_page):
    latency = Latency(0.002, 0.002, 0.002, 50, p95=0.003)
    results = [
        Result(f"{NASTY}{n}", "llvm", Status.PASSED, latency=latency, memory=Memory(9e7, 2000, 8e7, 0))
        for n in range(31)
    ]
    page = open_page(Report(results))
    rows = page.locator("#side-by-side tbody tr")
    assert rows.first.locator("td").all_inner_texts() == [
        f"{NASTY}0",
        "llvm",
        "equal",
        "2.00 ms",
        "3.00 ms",
        "90.0 MB",
        "2.0 kB",
    ]
    page.click("#side-by-side >> text=1 more")
    rows.nth(30).locator("button").click()
    expect(page.locator("dialog")).to_contain_text("a leak of 2.0 kB with each run; on the baseline, a peak of 80.0 MB")


def test_the_map_of_an_output_that_is_one_vector_runs_along_it(open_page, tmp_path):
    make_case(tmp_path / "a", config="top_k: 1", x="1 2 3 4", y="-1 -2 -3 4")
    page = open_page(report_of(tmp_path, ["onnxruntime"]), "#case=a&on=onnxruntime")
    expect(page.locator("dialog")).to_contain_text("Where along the vector it fails")


def test_a_large_page_draws_only_a_part_and_finds_the_rest(open_page):
    page = open_page(Report([Result(f"case{n}", "llvm", Status.FAILED, Stage.RUN, "timed out") for n in range(10_000)]))
    assert page.locator("*").count() < 2000
    page.fill("#search", "case9999")
    assert cases_in(page) == ["case9999"]


def test_a_stored_report_and_an_empty_one(open_page):
    old = read_report(Path(__file__).parents[1] / "released/0664c12/report.json")
    page = open_page(old, "#case=wrong&on=ort")
    expect(page.locator("dialog")).to_contain_text("elements off")
    empty = open_page(Report(faults=[Fault("no case found")]))
    assert "no case found" in empty.inner_text("body")
    assert empty.locator("section:visible").count() == 0


def test_a_case_is_listed_once_the_slowest_first_and_the_matrix_says_what_the_baseline_shares(open_page):
    slower = [Change(ChangeKind.SLOWER, f"c{n}", target, "slow", ratio=n) for n in range(2, 10) for target in "xy"]
    results = [Result(change.case, change.target, Status.PASSED) for change in slower]
    results += [Result("old", "x", Status.XFAILED, baseline=BaselineResult("main", Status.FAILED))]
    page = open_page(Report(results, changes=Changes("", slower, baseline="main")))
    rows = [text.split("\n") for text in page.locator("#changes .row").all_inner_texts()]
    assert rows == [["slower", f"c{n}", "x, y", "slow"] for n in (9, 8, 7, 6)]
    assert cases_in(page)[:2] == ["c9", "c8"]
    assert "fails on the baseline too" in cell(page, "old").inner_text()


@pytest.mark.parametrize(
    ("facts", "words"),
    [
        ({"compared": 1}, "No changes since run 1"),
        ({"compared": 0}, "Changes since run 1 Nothing was compared."),
        ({"compared": 1, "is_partial": True}, "Changes since run 1 None among the results that could be compared."),
    ],
)
def test_no_changes_is_said_only_of_a_whole_comparison(open_page, facts, words):
    assert open_page(Report(changes=Changes("run 1", **facts))).inner_text("#changes").split() == words.split()


def test_a_failing_rule_has_its_table_and_its_map(open_page, tmp_path):
    x = np.tile(np.float32([1, 2, 3]), (4, 1))
    y = -x
    y[2] = -3, -2, -1
    graph = "g (float[4,3] x) => (float[4,3] y) { y = Neg (x) }"
    make_case(tmp_path / "a", graph, "{cosine: 0.99, top_k: 1}", {"x.npy": x, "y.npy": y})
    detail = open_page(report_of(tmp_path, ["onnxruntime"]), "#case=a&on=onnxruntime").locator("dialog")
    assert detail.inner_text().count("in the worst vector, [2]\tgot\texpected\n[2, 0]\t-1.0\t-3.0") == 2
    row = detail.locator("canvas").last.evaluate("c => [...c.getContext('2d').getImageData(0, 0, 4, 1).data]")[3::4]
    assert row == [0, 0, 255, 0]


def test_a_link_to_what_is_not_there_says_so(open_page):
    report = Report([Result("a", "llvm", Status.PASSED)])
    page = open_page(report, "#case=<img>&on=llvm&cause=Crash&target=cuda")
    for words in ("no result for <img> on llvm", "cause “Crash”", "no target cuda"):
        expect(page.locator("#missing")).to_contain_text(words)
    page = open_page(report, "#case=a&on=cuda")
    page.click("#missing button")
    expect(page.locator("dialog h2")).to_have_text("a on llvm")
    expect(page.locator("#missing")).to_be_empty()


def test_an_opened_cause_is_in_the_url(open_page):
    failures = [[Failure(FailureKind.ENGINE_ERROR, f"error {letter} & co")] for letter in "abcdefghijklmnopqrst"]
    stages = (Stage.IMPORT, Stage.RUN)
    results = [Result(f"{s}{n}", "t", Status.FAILED, s, failures=f) for s in stages for n, f in enumerate(failures)]
    page = open_page(Report(results))
    page.click("#causes .more")
    page.locator("summary").last.click()
    linked = open_page(Report(results), "#" + page.url.partition("#")[2])
    expect(linked.locator("details[open] .row")).to_contain_text("run19")
    expect(linked.locator("details[open] summary")).to_be_in_viewport()
    page.go_back()
    expect(page.locator("details[open]")).to_have_count(0)


@pytest.mark.parametrize("width", [320, 375, 1200])
def test_the_trend_shows_the_latest_run_at_any_width(open_page, tmp_path, width):
    failed = Result(
        "a", "t", Status.FAILED, Stage.RUN, seconds={"run": 0.123}, failures=[Failure(FailureKind.ENGINE_ERROR)]
    )
    for night in range(21):
        faults = [Fault("interrupted", Exit.INTERRUPTED)] if night % 2 else []
        report = add_to_history(Report([failed], faults, started="2026-03-01T02:00"), tmp_path / "h.db", None)
    page = open_page(report, "#case=a&on=t", viewport={"width": width, "height": 900})
    assert page.locator(".chart").count() == 2
    for chart in page.locator(".chart").all():
        expect(chart.locator("div").last).to_be_in_viewport(ratio=0.98)


def test_samples_have_their_figures_and_a_plot_of_their_errors(open_page, tmp_path):
    samples = classified(40, changed=[3, 30])
    samples["<img src=x>"] = samples.pop("s3")
    page = open_page(report_of(sample_case(tmp_path, samples, top_k=1, share=0.98), ["onnxruntime"]))
    section = page.locator("#sign-offs")
    assert "38, or 95.0%" in section.inner_text()
    assert "<img src=x> (3 -> 0)" in section.inner_text()
    assert (section.locator("circle.failed").count(), section.locator("circle.passed").count()) == (2, 38)
    section.locator("button").first.click()
    assert page.locator("dialog circle.failed").count() == 2
    assert page.locator("img").count() == 0
