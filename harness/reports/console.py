"""The report for a terminal or a log."""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from harness.errors import listing
from harness.reports.changes import not_compared_lines, rows_by_title, slowdowns
from harness.reports.text import counted, defused, duration, one_line, visible
from harness.reports.untested import untested_in
from harness.results import Changes, Report, Result, Status, ratio_text

# Past this many cases, the table shows only those with a red result.
LARGE_SUITE = 50
LOG_LINES = 12
CHANGES_PER_KIND = 15
_RULES_SHOWN, _ELEMENTS_SHOWN = 3, 3
_COLOURS = {"passed": 32, "failed": 31, "blocked": 35, "skipped": 33}


def render(report: Report, verbose: bool = False, colour: bool = False) -> str:
    """All but the summary lines."""
    sections = [
        _untested(report, verbose),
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
    text = ", ".join(f"{counts[status]:,} {status}" for status in Status if counts[status])
    hits = [result.cache_hit for result in report.results if result.cache_hit is not None]
    cached = f"; {sum(hits):,} of {len(hits):,} from the compile cache" if hits else ""
    return f"{text} in {report.seconds:.1f} s{cached}" if text else "no results"


def changes_text(changes: Changes, verbose: bool = False) -> str:
    lines = [f"Changes {changes.heading}:" + ("" if changes.items else f" {changes.if_empty}")]
    lines += [f"  {line}" for line in (*not_compared_lines(changes), *changes.versions)]
    for title, rows in rows_by_title(changes).items():
        shown = rows if verbose else rows[:CHANGES_PER_KIND]
        lines.append(f"  {title} ({len(rows)})")
        for row in shown:
            subject, details = f"    {row.case} on {row.targets}", row.details
            lines += [f"{subject}: {details[0]}"] if len(details) == 1 else [subject, *(f"      {d}" for d in details)]
        if len(rows) > len(shown):
            lines.append(f"    and {len(rows) - len(shown)} more")
    return "\n".join(map(one_line, lines))


def _untested(report: Report, verbose: bool) -> str:
    """Says what was not tested, with what the first such engine printed."""
    log = next((result.log for result in report.results if result.is_untested and result.log), "")
    printed = _log_lines(log, None if verbose else LOG_LINES)
    return "\n".join([*map(one_line, untested_in(report)), *(f"  {line}" for line in printed)])


def _matrix(report: Report, verbose: bool, colour: bool) -> str:
    by_case: defaultdict[str, dict[str, Result]] = defaultdict(dict)
    for result in report.results:
        by_case[result.case][result.target] = result
    everything = verbose or len(by_case) <= LARGE_SUITE
    targets, slower = report.targets, slowdowns(report)
    rows = [
        [
            one_line(case),
            *(_cell(results[t], slower.get((case, t), []), colour) if t in results else "" for t in targets),
        ]
        for case, results in by_case.items()
        if everything or any(result.status.is_red for result in results.values())
    ]
    hidden = len(by_case) - len(rows)
    footer = f"({counted(hidden, 'case')} with nothing red not shown; -v shows all)" if hidden else ""
    return "\n".join(filter(None, [table(rows, ["case", *targets]) if rows else "", footer]))


def _cell(result: Result, slower: list[str], colour: bool) -> str:
    if result.status is Status.PASSED:
        detail = f" {result.accuracy}" if result.accuracy else ""
        if result.latency:
            detail += f", {duration(result.latency.median)}"
            ratio = result.latency.ratio and f"{ratio_text(result.latency.ratio)}x"
            detail += f", {ratio}" if ratio and f"{ratio} slower" not in slower else ""
    elif result.status in (Status.FAILED, Status.XFAILED):
        detail = f" at {result.stage}"
    else:
        detail = " (built)" if result.built_only else ""
    remarks = [*(_painted(words, Status.XFAILED, colour) for words in slower), result.on_both_builds]
    return ", ".join(filter(None, [_painted(result.status, result.status, colour) + detail, *remarks]))


def _painted(text: str, status: Status, colour: bool) -> str:
    return f"\x1b[{_COLOURS[status.counted_as]}m{text}\x1b[0m" if colour else text


def _alike(report: Report, verbose: bool) -> list[list[Result]]:
    """The results to show in full. A folder that is broken for every target is shown once."""
    groups: defaultdict[object, list[Result]] = defaultdict(list)
    for result in report.results:
        wanted = result.status.is_red or (verbose and (result.log or result.status is Status.XFAILED))
        if wanted and not result.is_untested:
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
    commands = {"rerun": result.rerun, "explain": result.explain_command}
    return lines + _log_lines(result.log, log_lines) + [f"{label}: {one_line(c)}" for label, c in commands.items() if c]


def _log_lines(text: str, most: int | None) -> list[str]:
    log = visible(text).splitlines()
    if most is not None:
        log = [line for line in log if line.strip(" ^~")]  # the carets under a traceback's lines
        log = [line if len(line) <= 200 else f"{line[:200]}..." for line in log[max(len(log) - most, 0) :]]
    return [f"| {line}" for line in log]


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
        if result.status is Status.SKIPPED and not result.is_untested:
            remarks.append(f"skipped on {result.target}: {result.message}")
        for remark in remarks:
            cases[remark][result.case] = None
    yield from (f"warning: {one_line(warning)}" for warning in report.warnings)
    yield from (one_line(f"{remark} [{listing(names, 3)}]") for remark, names in cases.items())
