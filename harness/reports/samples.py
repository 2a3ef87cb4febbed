"""Puts the figures over a case's samples, and its comparison with the original model, into words for every format."""

from collections.abc import Sequence

from harness.comparison.proportions import share_interval
from harness.reports.text import duration, size
from harness.results import Report, Result, SampleResults, Status, TopOne, ratio_text

_NAMES_SHOWN = 5
_SHARE_WITHOUT_A_BOUND = 0.9  # where every sample has to pass, there should be enough of them to show this much


def sign_offs(report: Report) -> list[Result]:
    """Returns the results that have figures over samples, or a timed original. The red ones come first."""
    results = [result for result in report.results if sample_rows(result) or result.original]
    return sorted(results, key=lambda result: not result.status.is_red)


def sample_rows(result: Result) -> list[tuple[str, str]]:
    """Returns a label and a text for each figure. A case that was blocked, was cut short or never ran has none."""
    samples = result.samples
    if not (samples and samples.is_finished and result.outputs) or result.status is Status.BLOCKED:
        return []
    rows = [("samples", f"{samples.count:,}")]
    if samples.not_run:
        rows.append(("with an error", f"{samples.not_run:,}, which count as wrong"))
    if samples.least_share or samples.passed < samples.count:
        bound = samples.least_share or 1
        share = _count_and_share(samples.passed, samples.count, bound)
        rows.append(("meet the rules", f"{share}; needs {'all' if bound == 1 else _bound(bound)}"))
    if samples.accuracy:
        rows += _accuracy_rows(samples.accuracy)
    if samples.changed is not None:
        changes = [f"{each.sample} ({each.expected} -> {each.got})" for each in samples.changes]
        if not (samples.least_share or samples.not_run):  # else the share that meets the rules says more
            rows.append(("same class", _count_and_share(samples.count - samples.changed, samples.count)))
        rows.append(("changed class", _counted_names(samples.changed, changes)))
    if samples.broken is not None:
        rows.append(("right only on the baseline", _counted_names(samples.broken, samples.broken_names)))
    if result.relative_max_diff or samples.passed < samples.count:
        rows.append(("worst", ", ".join(samples.worst[:_NAMES_SHOWN])))
    if doubts := _doubts(samples):
        rows.append(("too few samples", f"to tell whether, on other data like this, {' or '.join(doubts)}"))
    return rows


def broken_samples(samples: SampleResults) -> str:
    """Names the samples that are wrong on the target and right on the baseline."""
    return f"samples that are right only on the baseline: {_some_names(samples.broken or 0, samples.broken_names)}"


def original_table(result: Result) -> list[list[str]]:
    """Returns the headers and the rows that say what the case's model gains and loses against its original."""
    if not (original := result.original):
        return []
    latency, accuracy = original.latency, result.samples.accuracy if result.samples else None
    ratio, low, high = (ratio_text(each or 1) for each in (latency.ratio, latency.ratio_low, latency.ratio_high))
    sizes = original.file_bytes, original.own_file_bytes
    heading = "original" if original.target == result.target else f"original, on {original.target}"
    rows = [
        ["", heading, "this model", "ratio"],
        ["size", *map(size, sizes), f"{ratio_text(sizes[1] / sizes[0])}x"],
        ["latency", duration(latency.baseline_median or 0), duration(latency.median), f"{ratio}x ({low} to {high})"],
    ]
    if accuracy:
        relative = "" if accuracy.relative is None else f"{accuracy.relative:.3f}x"
        return [*rows, ["top-1 accuracy", _percent(accuracy.expected), _percent(accuracy.target), relative]]
    if figure := result.accuracy:
        rows.append(["comparison", "", str(figure) if figure.rule else f"relative max diff {figure}", ""])
    return rows


def _accuracy_rows(accuracy: TopOne) -> list[tuple[str, str]]:
    both = f"{_percent(accuracy.target)}, against {_percent(accuracy.expected)} for the expected {accuracy.output}"
    if accuracy.relative is None or accuracy.interval is None:
        return [("top-1 accuracy", both)]
    needs = f"; needs {_bound(accuracy.bound)}" if accuracy.bound else ""
    relative = f"{_percent(accuracy.relative, accuracy.bound or 1)} {_interval(accuracy.interval)}{needs}"
    return [("top-1 accuracy", both), ("relative accuracy", relative)]


def _doubts(samples: SampleResults) -> list[str]:
    """Names each bound that lies inside its figure's confidence interval."""
    doubts, (low, high), share = [], samples.interval, samples.least_share
    if share == 1:
        share = _SHARE_WITHOUT_A_BOUND if samples.passed == samples.count else None
    if share and low < share < high:
        doubts.append(f"{_bound(share)} meet the rules")
    accuracy = samples.accuracy
    if (
        accuracy
        and accuracy.bound
        and accuracy.interval
        and accuracy.interval[0] < accuracy.bound <= accuracy.interval[1]
    ):
        doubts.append(f"the relative accuracy is {_bound(accuracy.bound)}")
    return doubts


def _count_and_share(some: int, count: int, bound: float = 1) -> str:
    return f"{some:,}, or {_percent(some / count, bound)} {_interval(share_interval(some, count))}"


def _counted_names(count: int, names: Sequence[str]) -> str:
    return f"{count:,}: {_some_names(count, names)}" if count else "none"


def _some_names(count: int, names: Sequence[str]) -> str:
    shown = names[:_NAMES_SHOWN]
    return ", ".join(shown) + (f" and {count - len(shown):,} more" if count > len(shown) else "")


def _percent(share: float, bound: float = 1) -> str:
    """Writes a share with one decimal, or with as many as it takes to show that it is under the bound."""
    digits = next((n for n in range(1, 6) if share >= bound or round(100 * share, n) < round(100 * bound, 9)), 6)
    return f"{share:.{digits}%}"


def _bound(share: float) -> str:
    return f"{100 * share:g}%"


def _interval(interval: tuple[float, float]) -> str:
    return f"(95% confidence interval: {interval[0]:.1%} to {interval[1]:.1%})"
