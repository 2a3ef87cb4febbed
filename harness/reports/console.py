"""The report for a terminal or a log. Past a screenful it is condensed, unless it is verbose."""

import textwrap
from collections import Counter
from collections.abc import Sequence

from harness.errors import listing
from harness.reports import side_by_side
from harness.reports.causes import Cause, causes_of, untested_in
from harness.reports.changes import Slowdown, not_compared_lines, rows_by_title, slowdowns
from harness.reports.samples import original_table, sample_rows, sign_offs
from harness.reports.text import (
    SCREENFUL,
    counted,
    duration,
    escape_summary_markers,
    grouped,
    one_line,
    status_counts,
    visible,
)
from harness.results import Changes, Report, Result, Status, ratio_text

LOG_LINES = 12
CHANGES_PER_KIND = 15
FAILURES_IN_FULL = 20  # more are grouped by cause, even where the cases are few
CAUSES_IN_FULL, CAUSES_BY_TITLE = 20, 60
_MESSAGES_PER_CAUSE, _REMARKS_PER_KIND = 3, 10
_RULES_SHOWN, _ELEMENTS_SHOWN = 3, 3
_SIGN_OFFS_SHOWN = 20
_WIDTH = 120
_COLOURS = {"passed": 32, "failed": 31, "blocked": 35, "skipped": 33}


def render(report: Report, verbose: bool = False, colour: bool = False) -> str:
    """Returns all of the report but the summary lines."""
    is_large = not verbose and len({result.case for result in report.results}) > SCREENFUL
    failures = _results_in_full(report, verbose)
    sections = [_untested(report, verbose), *(changes_text(changes, verbose) for changes in report.all_changes)]
    if is_large:
        sections += [
            *_causes(report, colour),
            side_by_side_text(report, SCREENFUL),
            *_sign_offs(report, _SIGN_OFFS_SHOWN),
            _commonest_remarks(report),
            _counts_by_target(report),
        ]
        sections.append("(-v shows every case, message and traceback)")
    else:
        sections += [_matrix(report, colour), side_by_side_text(report)]
        if verbose or len(failures) <= FAILURES_IN_FULL:
            sections += [*(_details(results, verbose, colour) for results in failures), _list_of_causes(report)]
        else:
            sections += [*_causes(report, colour), "(-v shows every message and traceback)"]
        sections += _sign_offs(report, None if verbose else _SIGN_OFFS_SHOWN)
        sections.append("\n".join(_remark_line(*remark) for remark in _remarks(report).items()))
    sections.append("\n".join([*(f"error: {one_line(fault.message)}" for fault in report.faults), totals(report)]))
    return escape_summary_markers("\n\n".join(filter(None, sections)))


def table(rows: Sequence[Sequence[object]], headers: Sequence[str]) -> str:
    """Lays rows out in columns."""
    from tabulate import tabulate

    return tabulate(rows, [one_line(header) for header in headers], disable_numparse=True)


def totals(report: Report) -> str:
    """Returns the line with the counts of the results and the run's time."""
    text = status_counts(Counter(result.status for result in report.results))
    hits = [result.cache_hit for result in report.results if result.cache_hit is not None]
    cached = f"; {sum(hits):,} of {len(hits):,} from the compile cache" if hits else ""
    return f"{text} in {report.seconds:.1f} s{cached}" if text else "no results"


def changes_text(changes: Changes, verbose: bool = False) -> str:
    """Lists the changes by kind. Unless it is verbose, it shows the first few of each."""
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


def side_by_side_text(report: Report, most: int | None = None) -> str:
    """Returns the table of error, latency and memory, with up to `most` rows. It is empty if nothing was timed."""
    rows = [list(map(one_line, row)) for row in side_by_side.rows_of(report)]
    more = f"\n(and {counted(len(rows) - most, 'more row')})" if most and len(rows) > most else ""
    return table(rows[:most], side_by_side.HEADERS) + more if rows else ""


def _untested(report: Report, verbose: bool) -> str:
    """Says what was not tested, with what the first such engine printed."""
    log = next((result.log for result in report.results if result.is_untested and result.log), "")
    printed = _log_lines(log, None if verbose else LOG_LINES)
    return "\n".join([*map(one_line, untested_in(report)), *(f"  {line}" for line in printed)])


def _counts_by_target(report: Report) -> str:
    """Returns a line of counts for each target."""
    by_target = grouped(report.results, lambda result: one_line(result.target))
    width = max(map(len, by_target))
    return "\n".join(
        f"{target:{width}}  {status_counts(Counter(result.status for result in results))}"
        for target, results in by_target.items()
    )


def _matrix(report: Report, colour: bool) -> str:
    slower, targets = slowdowns(report), report.targets
    rows = []
    for case, results in grouped(report.results, lambda result: result.case).items():
        cells = {result.target: _cell(result, slower.get(result.key, []), colour) for result in results}
        rows.append([one_line(case), *(cells.get(target, "") for target in targets)])
    return table(rows, ["case", *targets]) if rows else ""


def _cell(result: Result, slower: list[Slowdown], colour: bool) -> str:
    if result.status is Status.PASSED:
        detail = f" {result.accuracy}" if result.accuracy else ""
        if result.latency:
            detail += f", {duration(result.latency.median)}"
            if result.latency.ratio and not any(slowdown.is_against_baseline for slowdown in slower):
                detail += f", {ratio_text(result.latency.ratio)}x"
    elif result.status.is_wrong:
        detail = f" at {result.stage}"
    else:
        detail = " (built)" if result.built_only else ""
    remarks = [*(_painted(slowdown.words, Status.XFAILED, colour) for slowdown in slower), result.baseline_remark]
    return ", ".join(filter(None, [_painted(result.status, result.status, colour) + detail, *remarks]))


def _painted(text: str, status: Status, colour: bool) -> str:
    return f"\x1b[{_COLOURS[status.counted_as]}m{text}\x1b[0m" if colour else text


def _block(heading: str, lines: Sequence[str]) -> str:
    return f"{heading}\n" + textwrap.indent("\n".join(lines), "  ")


def _sign_offs(report: Report, most: int | None) -> list[str]:
    """Returns a block for each result that has samples, or whose original was timed."""
    results = sign_offs(report)
    blocks = [
        _block(one_line(f"{result.case} on {result.target}"), sign_off_lines(result)) for result in results[:most]
    ]
    return blocks + ([f"(and {len(results) - len(blocks):,} more such results)"] if len(results) > len(blocks) else [])


def sign_off_lines(result: Result) -> list[str]:
    """Returns the figures over a result's samples, and the table that compares it with its original."""
    rows = sample_rows(result)
    width = max((len(label) for label, _ in rows), default=0)
    lines = [one_line(f"{label:{width}}  {text}") for label, text in rows]
    if compared := original_table(result):
        headers, *cells = ([one_line(cell) for cell in row] for row in compared)
        lines += [*([""] if lines else []), *table(cells, headers).splitlines()]
    return lines


def _causes(report: Report, colour: bool) -> list[str]:
    """Returns a block for each cause of red results. The rarer causes get fewer lines, but keep their cases' names."""
    causes = [cause for cause in causes_of(report) if cause.red]
    blocks = [_cause(cause, colour, in_full=True) for cause in causes[:CAUSES_IN_FULL]]
    brief = causes[CAUSES_IN_FULL:CAUSES_BY_TITLE]
    if rest := causes[CAUSES_BY_TITLE:]:
        brief.append(Cause(counted(len(rest), "other cause"), None, [r for cause in rest for r in cause.red]))
    # An interruption or a missing build can leave thousands untested. The opening lines count those.
    untested = [result for result in report.results if result.is_untested and result.status.is_red]
    if 0 < len(untested) <= SCREENFUL:
        brief.append(Cause("Not tested", None, untested))
    return [*blocks, "\n".join(_cause(cause, colour, in_full=False) for cause in brief)]


def _list_of_causes(report: Report) -> str:
    """Sums up the failures of several cases, which are shown in full above it."""
    causes = [cause for cause in causes_of(report) if any(result.status is Status.FAILED for result in cause.results)]
    if len({result.case for cause in causes for result in cause.red}) < 2 and not any(c.conditions for c in causes):
        return ""
    lines = []
    for cause in causes:
        cases = listing(dict.fromkeys(result.case for result in cause.red), 3)
        lines += [f"{cause.title} [{cases}]", *(f"  {condition}" for condition in cause.conditions)]
    return _block("Failures by cause:", list(map(one_line, lines)))


def _cause(cause: Cause, colour: bool, in_full: bool) -> str:
    """Names all the red cases of a cause. In full, it adds the first few messages and the first case's commands."""
    red = cause.red
    lines, others = [], []
    for number, results in enumerate(grouped(red, lambda result: (result.message, result.explanation)).values()):
        first = results[0]
        is_example = in_full and number < _MESSAGES_PER_CAUSE
        # A blocked case cannot be mended without its own message, and an explanation was asked for.
        if is_example or first.explanation or (first.status is Status.BLOCKED and not first.is_untested):
            lines += [*_message_lines(first), *(f"  {line}" for line in _case_names(results))]
        else:
            others += results
    if lines and others:
        lines += ["with other messages:", *(f"  {line}" for line in _case_names(others))]
    else:
        lines += _case_names(others)
    if in_full:
        lines += _command_lines(red[0])
    statuses = " or ".join(_painted(s.upper(), s, colour) for s in dict.fromkeys(result.status for result in red))
    stage = f" at {cause.stage}" if cause.stage else ""
    return _block(
        f"{len(red):,} {statuses}{stage}: {one_line(cause.title)}", [*map(one_line, cause.conditions), *lines]
    )


def _case_names(results: list[Result]) -> list[str]:
    """Wraps the names of the cases. For grep's sake no name is split, and each line has its target."""
    lines = []
    for label, own in grouped(results, _target_label).items():
        first, *names = (one_line(result.case) for result in own)
        lines.append(f"{label}: {first}")
        for name in names:
            if len(lines[-1]) + len(name) < _WIDTH - 6:
                lines[-1] += f", {name}"
            else:
                lines.append(f"{label}: {name}")
    return lines


def _target_label(result: Result) -> str:
    is_not_as_known = result.status is Status.FAILED and result.known_failure is not None
    remarks = [result.baseline_remark, "not the known failure" if is_not_as_known else ""]
    return ", ".join(filter(None, [f"on {one_line(result.target)}", *remarks]))


def _results_in_full(report: Report, verbose: bool) -> list[list[Result]]:
    """Returns the results of each block of details. A folder that is blocked on every target has one block."""
    tested = [result for result in report.results if not result.is_untested]
    shown = [r for r in tested if r.status.is_red or (verbose and (r.log or r.status is Status.XFAILED))]
    return list(grouped(shown, lambda r: (r.case, r.message, "" if r.status is Status.BLOCKED else r.target)).values())


def _details(results: list[Result], verbose: bool, colour: bool) -> str:
    result = results[0]
    stage = f", at {result.stage}" if result.stage else ""
    title = one_line(f"{result.case} on {', '.join(each.target for each in results)}{stage}")
    heading = f"{_painted(result.status.upper(), result.status, colour)} {title}"
    return _block(heading, detail_lines(result, None if verbose else LOG_LINES))


def detail_lines(result: Result, log_lines: int | None) -> list[str]:
    """Says what went wrong and what to do next, with the end of the engine's log, or with all of it for None."""
    return _message_lines(result) + _log_lines(result.log, log_lines) + _command_lines(result)


def _message_lines(result: Result) -> list[str]:
    lines = [*one_line(result.message).splitlines(), *map(one_line, worst_under_rules(result))]
    return lines + visible(result.explanation).splitlines()


def _command_lines(result: Result) -> list[str]:
    commands = {"rerun": result.rerun, "explain": result.explain_command}
    return [f"{label}: {one_line(command)}" for label, command in commands.items() if command]


def _log_lines(text: str, most: int | None) -> list[str]:
    log = visible(text).splitlines()
    if most is not None:
        log = [line for line in log if line.strip(" ^~")]  # the carets under a traceback's lines
        log = [line if len(line) <= 200 else f"{line[:200]}..." for line in log[max(len(log) - most, 0) :]]
    return [f"| {line}" for line in log]


def worst_under_rules(result: Result) -> list[str]:
    """Returns the values that break each rule, for the first few. The message has them only for the tolerance."""
    failed = [(o, figure.rule, figure.mismatch) for o in result.outputs for figure in o.figures if figure.mismatch]
    lines = []
    for output, rule, mismatch in failed[:_RULES_SHOWN]:
        where = output.data_set if output.sample is None else f"sample {output.sample}"
        place = [where, "" if output.step is None else f"step {output.step}", output.name]
        values = (f"{e.index} got {e.got}, expected {e.expected}" for e in mismatch.worst[:_ELEMENTS_SHOWN])
        lines.append(": ".join(filter(None, [*place, f"worst under {rule}", "; ".join(values)])))
    return lines


def _remarks(report: Report) -> dict[tuple[str, str], list[str]]:
    """Returns the cases that each remark is about, by the remark's label and text. The run's own are about none."""
    cases: dict[tuple[str, str], list[str]] = {("warning", warning): [] for warning in report.warnings}
    for result in report.results:
        remarks = [*(("warning", text) for text in result.warnings), *(("note", text) for text in result.notes)]
        if result.status is Status.SKIPPED and not result.is_untested:
            remarks.append((f"skipped on {result.target}", result.message))
        for remark in remarks:
            cases.setdefault(remark, []).append(result.case)
    return cases


def _remark_line(remark: tuple[str, str], cases: list[str]) -> str:
    return one_line(": ".join(remark) + (f" [{listing(dict.fromkeys(cases), 3)}]" if cases else ""))


def _commonest_remarks(report: Report) -> str:
    """Returns the run's own warnings, and the commonest warnings and reasons for skipping of its cases."""
    remarks = _remarks(report)
    lines = [_remark_line(remark, cases) for remark, cases in remarks.items() if not cases]
    of_cases = [remark for remark, cases in remarks.items() if cases and remark[0] != "note"]
    commonest = sorted(of_cases, key=lambda remark: -len(remarks[remark]))
    for label, own in grouped(commonest, lambda remark: remark[0]).items():
        lines += [_remark_line(remark, remarks[remark]) for remark in own[:_REMARKS_PER_KIND]]
        if rest := own[_REMARKS_PER_KIND:]:
            # A warning may say that a pass checks little, so its case is still named.
            cases = listing(dict.fromkeys(case for remark in rest for case in remarks[remark]), SCREENFUL)
            lines.append(one_line(f"{label}: and {len(rest):,} more [{cases}]"))
    return "\n".join(lines)
