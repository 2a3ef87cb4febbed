"""JUnit XML, as Jenkins and GitLab read it: a suite for each target."""

from collections import Counter
from xml.etree import ElementTree as Xml

from harness.reports.causes import untested_in
from harness.reports.console import changes_text, detail_lines, side_by_side_text, sign_off_lines
from harness.reports.text import grouped, one_line, visible
from harness.results import Report, Result, Status

_TAGS = {"failed": "failure", "blocked": "error", "skipped": "skipped"}
_COUNTS = {"failures": "failed", "errors": "blocked", "skipped": "skipped"}


def render(report: Report) -> str:
    """Writes the report as JUnit XML. Faults of the run itself make a suite of their own."""
    suites = grouped(report.results, lambda result: result.target)
    if report.faults:
        message = "; ".join(fault.message for fault in report.faults)
        suites["the run itself"] = [Result("run", "model-harness", Status.BLOCKED, message=message)]
    root = Xml.Element("testsuites", name=one_line(report.suite_name), time=f"{report.seconds:.3f}")
    root.attrib |= _counts([result for results in suites.values() for result in results])
    del root.attrib["skipped"]  # Jenkins's schema allows it on a suite only
    for name, results in suites.items():
        suite = Xml.SubElement(root, "testsuite", _counts(results), name=one_line(name), timestamp=report.started[:19])
        suite.set("time", f"{sum(result.total_seconds for result in results):.3f}")
        for result in results:
            _add_case(suite, result, report.suite_id)
    opening = [*map(one_line, untested_in(report)), *(changes_text(changes, True) for changes in report.all_changes)]
    opening += filter(None, [side_by_side_text(report)])
    if opening and len(root):
        Xml.SubElement(root[0], "system-out").text = "\n".join(opening)
    Xml.indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{Xml.tostring(root, "unicode")}\n'


def _counts(results: list[Result]) -> dict[str, str]:
    counted = Counter(result.status.counted_as for result in results)
    return {"tests": str(len(results))} | {name: str(counted[kind]) for name, kind in _COUNTS.items()}


def _add_case(suite: Xml.Element, result: Result, suite_id: str) -> None:
    names = {"classname": one_line(f"{suite_id}.{result.target}"), "name": one_line(result.case)}
    case = Xml.SubElement(suite, "testcase", names, time=f"{result.total_seconds:.3f}")
    if result.status.is_red:
        verdict = Xml.SubElement(case, _TAGS[result.status.counted_as], message=one_line(result.message))
        verdict.set("type", result.stage or result.status)
        verdict.text = "\n".join(detail_lines(result, log_lines=0) + sign_off_lines(result))
    elif result.status is not Status.PASSED:
        known = f"known failure at {result.stage}: " if result.status is Status.XFAILED else ""
        Xml.SubElement(case, "skipped", message=one_line(known + result.message))
    if result.log:
        Xml.SubElement(case, "system-out").text = visible(result.log)
