"""The report for a terminal or a log."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from harness.errors import listing
from harness.reports.text import counted, defused, duration, one_line, visible
from harness.results import UNFINISHED, Changes, Report, Result, Status

# Past this many cases, the table shows only those with a red result.
LARGE_SUITE = 50
LOG_LINES = 12
CHANGES_PER_KIND = 15
_RULES_SHOWN, _ELEMENTS_SHOWN = 3, 3
_COLOURS = {"passed": 32, "failed": 31, "blocked": 35, "skipped": 33}


def render(report: Report, verbose: bool = False, colour: bool = False) -> str:
    """All but the summary lines."""
    sections = [
        *(changes_text(changes, verbose) for changes in report.all_changes),
        _matrix(report, verbose, colour),
        *(_details(results, verbose, colour) for results in _alike(report, verbose)),
        "\n".join(_remarks(report, verbose)),
        "\n".join([*(f"error: {one_line(fault.message)}" for fault in report.faults), totals(report)]),
    ]
    return defused("\n\n".join(filter(None, sections)))


def table(rows: Sequence[Sequence[object]], headers: Sequence[str]) -> str:
    from tabulate import tabulate

    return tabulate(rows, [one_line(header) for header in headers], disable_numparse=True)


def totals(report: Report) -> str:
    counts = Counter(result.status for result in report.results)
    text = ", ".join(f"{counts[status]:,} {status}" for status in Status if counts[status]) or "no results"
    hits = [result.cache_hit for result in report.results if result.cache_hit is not None]
    cached = f"; {sum(hits):,} of {len(hits):,} from the compile cache" if hits else ""
    return f"{text} in {report.seconds:.1f} s{cached}"


def changes_text(changes: Changes, verbose: bool = False) -> str:
    heading = f"Changes {one_line(changes.heading)}:"
    lines = [heading if changes.items or changes.not_compared else f"{heading} none"]
    lines += [f"  {one_line(line)}" for line in not_compared_lines(changes)]
    lines += [f"  {one_line(version)}" for version in changes.versions]
    for title in dict.fromkeys(change.title for change in changes.items):
        items = [change for change in changes.items if change.title == title]
        shown = items if verbose else items[:CHANGES_PER_KIND]
        lines.append(f"  {title} ({len(items)})")
        for change in shown:
            detail = f": {change.detail}" if change.detail else ""
            lines.append("    " + one_line(f"{change.case} on {change.target}{detail}"))
        if len(items) > len(shown):
            lines.append(f"    and {len(items) - len(shown)} more")
    return "\n".join(lines)


def not_compared_lines(changes: Changes) -> list[str]:
    """A line for each reason why some cases were not compared with the baseline."""
    reasons = list(changes.not_compared.items())
    lines = [f"not compared: {why} [{listing(cases, 3)}]" for why, cases in reasons[:CHANGES_PER_KIND]]
    if others := sum(len(cases) for _, cases in reasons[CHANGES_PER_KIND:]):
        lines.append(f"not compared for other reasons: {counted(others, 'case')}")
    return lines


def _matrix(report: Report, verbose: bool, colour: bool) -> str:
    by_case: defaultdict[str, dict[str, Result]] = defaultdict(dict)
    for result in report.results:
        by_case[result.case][result.target] = result
    everything = verbose or len(by_case) <= LARGE_SUITE
    targets = report.targets
    rows = [
        [one_line(case), *(_cell(results[target], colour) if target in results else "" for target in targets)]
        for case, results in by_case.items()
        if everything or any(result.status.is_red for result in results.values())
    ]
    hidden = len(by_case) - len(rows)
    footer = f"({counted(hidden, 'case')} with nothing red not shown; -v shows all)" if hidden else ""
    return "\n".join(filter(None, [table(rows, ["case", *targets]) if rows else "", footer]))


def _cell(result: Result, colour: bool) -> str:
    if result.status is Status.PASSED:
        detail = f" {result.accuracy}" if result.accuracy else ""
        if result.latency:
            detail += f", {duration(result.latency.median)}"
            detail += f", {result.latency.ratio:.2f}x" if result.latency.ratio else ""
    elif result.status in (Status.FAILED, Status.XFAILED):
        detail = f" at {result.stage}"
    else:
        detail = " (built)" if result.built_only else ""
    return _painted(result.status, result.status, colour) + detail


def _painted(text: str, status: Status, colour: bool) -> str:
    return f"\x1b[{_COLOURS[status.counted_as]}m{text}\x1b[0m" if colour else text


def _alike(report: Report, verbose: bool) -> list[list[Result]]:
    """The results to show in full. A folder that is broken for every target is shown once."""
    groups: defaultdict[object, list[Result]] = defaultdict(list)
    for result in report.results:
        wanted = result.status.is_red or (verbose and (result.log or result.status is Status.XFAILED))
        if wanted and UNFINISHED not in result.failures:
            groups[result.case, result.message, result.status is Status.BLOCKED or result.target].append(result)
    return list(groups.values())


def _details(results: list[Result], verbose: bool, colour: bool) -> str:
    result = results[0]
    stage = f", at {result.stage}" if result.stage else ""
    title = one_line(f"{result.case} on {', '.join(each.target for each in results)}{stage}")
    lines = detail_lines(result, None if verbose else LOG_LINES)
    return f"{_painted(result.status.upper(), result.status, colour)} {title}\n" + textwrap.indent(
        "\n".join(lines), "  "
    )


def detail_lines(result: Result, log_lines: int | None) -> list[str]:
    """What went wrong and what to do next, with the end of the engine's log, or with all of it for None."""
    lines = [*one_line(result.message).splitlines(), *map(one_line, worst_under_rules(result))]
    lines += visible(result.explanation).splitlines()
    log = visible(result.log).splitlines()
    if log_lines is not None:
        log = [line for line in log if line.strip(" ^~")]  # the carets under a traceback's lines
        log = [line if len(line) <= 200 else f"{line[:200]}..." for line in log[max(len(log) - log_lines, 0) :]]
    commands = {"rerun": result.rerun, "explain": result.explain_command}
    return lines + [f"| {line}" for line in log] + [f"{label}: {one_line(c)}" for label, c in commands.items() if c]


def worst_under_rules(result: Result) -> list[str]:
    """Gives the values that break each rule, for the first few. The message has them only for the tolerance."""
    failed = [(o, figure.rule, figure.mismatch) for o in result.outputs for figure in o.figures if figure.mismatch]
    lines = []
    for output, rule, mismatch in failed[:_RULES_SHOWN]:
        place = [output.data_set, "" if output.step is None else f"step {output.step}", output.name]
        values = (f"{e.index} got {e.got}, expected {e.expected}" for e in mismatch.worst[:_ELEMENTS_SHOWN])
        lines.append(": ".join(filter(None, [*place, f"worst under {rule}", "; ".join(values)])))
    return lines


def _remarks(report: Report, verbose: bool) -> Iterator[str]:
    """Each distinct remark once, with the cases that it is about."""
    cases: defaultdict[str, dict[str, None]] = defaultdict(dict)
    with_notes = verbose or len({result.case for result in report.results}) <= LARGE_SUITE
    for result in report.results:
        remarks = [f"warning: {warning}" for warning in result.warnings]
        remarks += [f"note: {note}" for note in result.notes if with_notes]
        if result.status is Status.SKIPPED:
            remarks.append(f"skipped on {result.target}: {result.message}")
        for remark in remarks:
            cases[remark][result.case] = None
    yield from (f"warning: {one_line(warning)}" for warning in report.warnings)
    yield from (one_line(f"{remark} [{listing(names, 3)}]") for remark, names in cases.items())
