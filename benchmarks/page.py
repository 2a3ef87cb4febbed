"""How long the HTML report of 20,000 results takes to open and to filter. It needs chromium on the PATH."""

import shutil
import statistics
import time
from dataclasses import replace

from playwright.sync_api import sync_playwright

from benchmarks.measure import PROJECT, Bench, show
from harness.history.keeping import add_to_history
from harness.reports import html
from harness.reports.json_report import read_report

RESULTS, NIGHTS, ROUNDS = 20_000, 8, 5
# Ends once the browser has laid out what the action drew.
TIMED = "() => {{ const start = performance.now(); {}; document.body.offsetHeight; return performance.now() - start; }}"
ACTIONS = {
    "the first search": "byId('search').value = 'mismatch 77'; byId('search').dispatchEvent(new Event('input'))",
    "a chip": "byId('filters').lastChild.click()",
    "a target": "byId('target').value = 'llvm'; byId('target').dispatchEvent(new Event('change'))",
}


def main(bench: Bench) -> None:
    """The results are real ones, some of them failures, copied under other names."""
    roots = (PROJECT / "resources/layouts", PROJECT / "tests/more/upgrades/float_weights_between_qdq")
    bench.run(*roots, "--target=llvm", "--target=onnxruntime", green=False)
    report = read_report(bench.scratch / "report.json")
    few = report.results
    results = [replace(r, case=f"{r.case}/{copy}") for copy in range(RESULTS // len(few)) for r in few]
    for _ in range(NIGHTS):
        whole = add_to_history(replace(report, results=results), bench.scratch / "history.db", None)
    (path := bench.scratch / "report.html").write_text(html.render(whole), "utf-8")
    seconds: dict[str, list[float]] = {name: [] for name in ("opening", *ACTIONS)}
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
        )
        for _ in range(ROUNDS):
            page = browser.new_page(offline=True)
            started = time.perf_counter()
            page.goto(path.as_uri())
            page.wait_for_selector("#matrix td button")
            seconds["opening"].append(time.perf_counter() - started)
            for name, action in ACTIONS.items():
                seconds[name].append(page.evaluate(TIMED.format(action)) / 1000)
            page.close()
    title = f"{len(results):,} results with {NIGHTS} nights, {path.stat().st_size / 1e6:.0f} MB"
    show([title, "seconds"], [[name, f"{statistics.median(each):.2f}"] for name, each in seconds.items()])
