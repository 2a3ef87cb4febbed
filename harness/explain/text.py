"""A finding in words."""

import textwrap

from harness.errors import listing
from harness.explain.finding import Difference, Finding, LayerComparison, Slowdown
from harness.reports.console import table
from harness.reports.text import duration, one_line, visible

_LAYERS_SHOWN, _OPERATORS_SHOWN = 12, 8


def finding_text(finding: Finding, with_table: bool = True) -> str:
    """Returns a finding as the console shows it."""
    sections = [] if finding.sample is None else [one_line(f"In the worst sample, {finding.sample}:")]
    sections += [_error_table(finding), _layer_table(finding)] if with_table else []
    sections += [_time_table(finding.slowdown)] if finding.slowdown else []
    if finding.worst_layers:
        rows = [[*_named(layer), _decibels(layer.own_snr_db)] for layer in finding.worst_layers]
        heading = "The layers that add most, each given the other model's inputs:"
        sections.append(f"{heading}\n{table(rows, ['tensor', 'operator', 'signal to noise'])}")
    return "\n\n".join(filter(None, [*sections, _conclusion(finding)]))


def evenly_spaced(count: int, length: int) -> list[int]:
    """Returns up to `count` indices into a list of this length, from its first to its last."""
    return sorted({step * (length - 1) // (count - 1) for step in range(count)})


def _conclusion(finding: Finding) -> str:
    lines = [f"{'culprit' if finding.culprit else 'no culprit'}: {finding.summary}"]
    if finding.difference:
        lines += _difference_lines(finding.difference)
    elif len(finding.nodes) > 1 and finding.culprit:
        lines += [f"  {node.title}{'  <--' if node == finding.culprit else ''}" for node in finding.nodes]
    lines += [f"inside {place}" for place in finding.inside]
    if others := [node.title for node in finding.wrong_nodes if node != finding.culprit]:
        lines.append(f"also wrong by themselves: {listing(others, 12)}")
    if finding.passes:
        lines.append(f"pass at fault: {' with '.join(finding.passes)}")
    lines += [f"note: {note}" for note in finding.notes]
    lines += [f"reproducer: {folder}" for folder in finding.reproducers.values()]
    lines = list(map(one_line, lines))
    if finding.workaround:
        lines += ["with this suite file, the case passes:", textwrap.indent(visible(finding.workaround.rstrip()), "  ")]
    return "\n".join(lines)


def _difference_lines(difference: Difference) -> list[str]:
    theirs = [node.title + ("  <-- gone" if node in difference.gone else "") for node in difference.other_nodes]
    ours = [node.title for node in difference.nodes] or [f"nothing; it goes on with {difference.tensor!r} as it is"]
    sides = {f"in {difference.other_model}:": theirs or ["nothing"], f"in {difference.model}:": ours}
    return [line for heading, nodes in sides.items() for line in (f"  {heading}", *(f"    {node}" for node in nodes))]


def _error_table(finding: Finding) -> str:
    if not finding.table:
        return ""
    at_fault = {node.node for node in (*finding.nodes, *finding.wrong_nodes)}
    rows = []
    for row in finding.table:
        mark = "<--" if row["node"] in at_fault else ""
        rows.append(
            [row["position"], one_line(row["node"]), one_line(row["op_type"]), row["in_model"], row["alone"], mark]
        )
    heading = f"Relative max diff from {finding.reference}, along the graph:"
    return f"{heading}\n{table(rows, ['#', 'node', 'operator', 'in the model', 'alone', ''])}"


def _time_table(slowdown: Slowdown) -> str:
    """Lists the operators whose time has changed most."""
    changed = sorted(slowdown.operators, key=lambda row: -abs(row.lost))[:_OPERATORS_SHOWN]
    rows = []
    for row in sorted(changed, key=lambda row: -row.lost):
        times = ("not run" if seconds is None else duration(seconds) for seconds in (row.baseline, row.target))
        rows.append([one_line(row.operator), *times, f"{'-' if row.lost < 0 else '+'}{duration(abs(row.lost))}"])
    source = "from the engine's profile" if slowdown.is_profiled else "with each node cut out"
    heading = f"The time of each operator in one inference, {source}:"
    return f"{heading}\n{table(rows, ['operator', 'baseline', 'target', 'difference'])}" if rows else ""


def _layer_table(finding: Finding) -> str:
    if not (layers := finding.layers):
        return ""
    shown = evenly_spaced(_LAYERS_SHOWN, len(layers))
    rows = [[*_named(layers[n]), f"{layers[n].cosine:.4f}", _decibels(layers[n].snr_db)] for n in shown]
    heading = f"Along the graph, {len(shown)} of the {len(layers)} tensors that both models have:"
    return f"{heading}\n{table(rows, ['tensor', 'operator', 'cosine', 'signal to noise'])}"


def _named(layer: LayerComparison) -> list[str]:
    module = f" in {layer.node.layer}" if layer.node.layer else ""
    return [one_line(layer.tensor), one_line(layer.node.op_type + module)]


def _decibels(ratio: float | None) -> str:
    return "equal" if ratio is None else f"{ratio:.1f} dB"
