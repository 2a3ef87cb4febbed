"""The answers of the `history` command."""

from pathlib import Path

from harness.errors import UsageError, suggestion
from harness.history.changes import changes_between
from harness.history.database import History, open_history
from harness.history.keeping import older_verdicts
from harness.history.records import RunRecord, Sample
from harness.reports.console import changes_text, table
from harness.reports.json_report import read_report
from harness.reports.text import counted, duration, one_line
from harness.reports.untested import untested_lines


def list_runs(path: Path, most: int) -> str:
    with open_history(path) as history:
        runs = history.runs()
    rows = [
        [
            *(run.number, run.started[:16].replace("T", " "), one_line(run.suite + _part(run))),
            *(run.summary[kind] for kind in ("passed", "failed", "blocked", "skipped")),
            *(f"{run.seconds:.0f} s", (run.commit or "")[:10], one_line(_engines(run))),
        ]
        for run in runs[-most:]
    ]
    headers = ["run", "started (UTC)", "suite", "passed", "failed", "blocked", "skipped", "took", "commit", "engines"]
    return table(rows, headers) + _more(len(runs) - most) + _warnings(history)


def case_over_time(path: Path, case: str, targets: list[str] | None, most: int) -> str:
    with open_history(path) as history:
        runs = {run.number: run for run in history.runs()}
        subjects = {key: s for key, s in history.samples_of(case).items() if not targets or key[1] in targets}
        if not subjects:
            hint = "try without --target" if case in history.cases() else suggestion(case, history.cases())
            raise UsageError(f"no such results of {case!r} in {path}; {hint}")
    sections = []
    for (_, target), samples in subjects.items():
        # An interrupted run blocks what it did not reach, which says nothing about the case.
        samples = {n: sample for n, sample in samples.items() if n in runs and not sample.is_unfinished}
        rows = [_case_row(runs[number], sample) for number, sample in list(samples.items())[-most:]]
        headers = ["run", "started (UTC)", "status", "diff", "latency", "took", "commit", "engines", "message"]
        title = one_line(f"{case} on {target}: {_first_red(samples, runs)}")
        sections.append(f"{title}\n{table(rows, headers)}{_more(len(samples) - most)}")
    return "\n\n".join(sections) + _warnings(history)


def compare(path: Path | None, earlier: str, later: str) -> str:
    """Each is the number of a run, or the path of a JSON report."""
    old, new = _named(path, earlier), _named(path, later)
    older = {}
    if path and old.number:
        with open_history(path) as history:
            older = older_verdicts(history, [old], new)
    gaps = [one_line(f"{run.label}: {line}") for run in (old, new) for line in _gaps(run)]
    return "\n".join([*gaps, changes_text(changes_between([old], new, older_verdicts=older), verbose=True)])


def _gaps(run: RunRecord) -> list[str]:
    """Says what a run did not test."""
    if not run.samples:
        return [f"no results: {'; '.join(run.faults)}"]
    return untested_lines({key: sample.message for key, sample in run.samples.items() if sample.is_untested})


def _named(path: Path | None, name: str) -> RunRecord:
    if not (path and name.isdecimal()):
        return RunRecord.of(read_report(Path(name)), name)
    with open_history(path) as history:
        for run in history.runs():
            if run.number == int(name):
                return history.with_samples(run)
    raise UsageError(f"{path} has no run {name}")


def _first_red(samples: dict[int, Sample], runs: dict[int, RunRecord]) -> str:
    """Where the latest spell of failures began."""
    first, last_good, mended = None, None, False
    previous = None
    for number, sample in samples.items():
        if sample.broken and (first is None or mended):
            first, last_good, mended = number, previous, False
        elif sample.works:
            previous, mended = number, True
    if first is None:
        return "never red"
    text = f"first went red in {runs[first].label}" + (", and has passed since" if mended else "")
    if last_good is None:
        return text
    differences = changes_between([runs[last_good]], runs[first]).versions
    return "; ".join([text, f"passed before that in run {last_good}", *differences])


def _case_row(run: RunRecord, sample: Sample) -> list[object]:
    status = f"{sample.status} at {sample.stage}" if sample.stage else sample.status
    diff = str(sample.accuracy or "")
    latency = duration(sample.latency) if sample.latency else ""
    texts = [f"{sum(sample.seconds):.2f} s", (run.commit or "")[:10], _engines(run), sample.message[:60]]
    return [run.number, run.started[:16].replace("T", " "), status, diff, latency, *map(one_line, texts)]


def _engines(run: RunRecord) -> str:
    return ", ".join(f"{name} {v}" for name, v in run.versions.items() if name not in ("model-harness", "python"))


def _part(run: RunRecord) -> str:
    remarks = [f"-k {pattern}" for pattern in run.patterns]
    if run.shard:
        remarks.append(f"shard {run.shard[0]}/{run.shard[1]}")
    if not run.complete:
        remarks.append("incomplete")
    return f" ({', '.join(remarks)})" if remarks else ""


def _more(count: int) -> str:
    return f"\n({counted(count, 'earlier run')} not shown; see --last)" if count > 0 else ""


def _warnings(history: History) -> str:
    return "".join(f"\nwarning: {one_line(warning)}" for warning in history.warnings)
