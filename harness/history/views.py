"""The answers of the `history` command."""

from pathlib import Path

from harness.errors import UsageError, suggestion
from harness.history.changes import changes_between
from harness.history.database import History, open_history
from harness.history.keeping import older_verdicts
from harness.history.records import RunRecord, Sample, start_of_last_failure
from harness.reports.causes import untested_lines
from harness.reports.console import changes_text, table
from harness.reports.json_report import read_report
from harness.reports.text import counted, duration, one_line, size


def list_runs(path: Path, most: int) -> str:
    """Returns a table of the last runs."""
    with open_history(path) as history:
        runs = history.runs()
        shown = [run if run.complete else history.with_samples(run) for run in runs[-most:]]
    rows = [
        [
            *(run.number, run.started[:16].replace("T", " "), one_line(run.suite + _part(run))),
            *(run.summary[kind] for kind in ("passed", "failed", "blocked", "skipped")),
            *(f"{run.seconds:.0f} s", (run.commit or "")[:10], one_line(_engines(run))),
        ]
        for run in shown
    ]
    headers = ["run", "started (UTC)", "suite", "passed", "failed", "blocked", "skipped", "took", "commit", "engines"]
    return table(rows, headers) + _more(len(runs) - most) + _warnings(history)


def case_over_time(path: Path, case: str, targets: list[str] | None, most: int) -> str:
    """Returns a table of a case's last results on each target, with the run in which it went red."""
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
        headers = [
            "run",
            "started (UTC)",
            "status",
            "diff",
            "latency",
            "memory",
            "took",
            "commit",
            "engines",
            "message",
        ]
        title = one_line(f"{case} on {target}: {_headline(samples, runs)}")
        sections.append(f"{title}\n{table(rows, headers)}{_more(len(samples) - most)}")
    return "\n\n".join(sections) + _warnings(history)


def compare(path: Path | None, earlier: str, later: str) -> str:
    """Lists the changes between two runs, each given by its number or by the path of its JSON report."""
    old, new = _named(path, earlier), _named(path, later)
    older = {}
    is_forward = old.number < new.number if new.number else old.started < new.started
    if path and old.number and is_forward:  # or else the look back could reach the later run itself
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


def _headline(samples: dict[int, Sample], runs: dict[int, RunRecord]) -> str:
    """Says since when a case has not been tested, if that is so, and when it went red."""
    tested = [number for number, sample in samples.items() if not sample.is_untested]
    since = [number for number in samples if number > max(tested, default=0)]
    passed = [number for number, sample in samples.items() if sample.status.is_right]
    red = _first_red(samples, runs)
    if since:
        last = f"last passed in run {passed[-1]}" if passed else "never passed"
        return "; ".join(filter(None, [f"not tested since {runs[since[0]].label}", last, red]))
    return red or ("never red" if len(tested) == len(samples) else "never red when it was tested")


def _first_red(samples: dict[int, Sample], runs: dict[int, RunRecord]) -> str | None:
    """Says in which run the latest streak of failures began, and what differed from the last pass before it."""
    first = start_of_last_failure(samples)
    if first is None:
        return None
    passed = [number for number, sample in samples.items() if sample.status.is_right]
    text = f"first went red in {runs[first].label}"
    if passed and passed[-1] > first:
        text += ", and has passed since"
    last_good = max((number for number in passed if number < first), default=None)
    if last_good is None:
        return text
    differences = changes_between([runs[last_good]], runs[first]).versions
    return "; ".join([text, f"passed before that in run {last_good}", *differences])


def _case_row(run: RunRecord, sample: Sample) -> list[object]:
    diff = str(sample.accuracy or "")
    latency = duration(sample.latency) if sample.latency else ""
    memory = (
        "" if sample.peak is None else size(sample.peak) + (f", leaks {size(sample.growth)}" if sample.growth else "")
    )
    texts = [memory, f"{sum(sample.seconds):.2f} s", (run.commit or "")[:10], _engines(run), sample.message[:60]]
    return [run.number, run.started[:16].replace("T", " "), sample.status_text, diff, latency, *map(one_line, texts)]


def _engines(run: RunRecord) -> str:
    return ", ".join(f"{name} {v}" for name, v in run.versions.items() if name not in ("model-harness", "python"))


def _part(run: RunRecord) -> str:
    remarks = [f"-k {pattern}" for pattern in run.patterns]
    if run.shard:
        remarks.append(f"shard {run.shard[0]}/{run.shard[1]}")
    if not run.complete:
        remarks.append("nothing tested" if run.tested_nothing else "incomplete")
    return f" ({', '.join(remarks)})" if remarks else ""


def _more(count: int) -> str:
    return f"\n({counted(count, 'earlier run')} not shown; see --last)" if count > 0 else ""


def _warnings(history: History) -> str:
    return "".join(f"\nwarning: {one_line(warning)}" for warning in history.warnings)
