"""The HTML report in a real browser, as a file, after several nights of a suite of over 100 cases on two targets."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers.folders import UNKNOWN_TO_TVM, crashing_case, make_case, run_script, write_files, wrong_on_tvm_case
from playwright.sync_api import expect, sync_playwright

from harness import Report, Result, Stage, Status
from harness.history.keeping import keep_in_history
from harness.reports import html
from harness.reports.json_report import read_report
from harness.results import UNFINISHED, Change, ChangeKind, Changes, Exit, Failure, FailureKind, Fault, Latency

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
        keep_in_history(
            Report(results, faults, root_names=tonight.root_names, started=f"2026-03-0{day}T02:00"), work / "h.db", None
        )
    return keep_in_history(tonight, work / "h.db", None)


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


@pytest.mark.slow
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
    assert ("owned" in page.title(), page.locator("img").count()) == (False, 0)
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
    assert ("det" in cases_in(page), "last_row" in cases_in(page)) == (True, False)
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
    changes = Changes("", [Change(ChangeKind.SLOWER, "a", "llvm")], baseline="llvm@main")
    page = open_page(Report([result], changes=changes))
    assert "from 1.90 to 2.10" in page.locator("#changes .interval").get_attribute("aria-label")
    assert "2.00×" in cell(page, "a").inner_text()


def test_a_large_page_draws_only_a_part_and_finds_the_rest(open_page):
    page = open_page(Report([Result(f"case{n}", "llvm", Status.FAILED, Stage.RUN, "timed out") for n in range(10_000)]))
    assert page.locator("*").count() < 2000
    page.fill("#search", "case9999")
    assert cases_in(page) == ["case9999"]


def test_a_report_of_the_first_release_and_an_empty_one(open_page):
    old = read_report(Path(__file__).parents[1] / "released/0664c12/report.json")
    page = open_page(old, "#case=wrong&on=ort")
    expect(page.locator("dialog")).to_contain_text("elements off")
    assert "no case found" in open_page(Report(faults=[Fault("no case found")])).inner_text("body")
