"""A finding in words."""

from harness.explain.finding import Finding
from harness.reports.console import table
from harness.reports.text import one_line


def finding_text(finding: Finding, with_table: bool = True) -> str:
    lines = [f"{'culprit' if finding.culprit else 'no culprit'}: {finding.summary}"]
    if len(finding.nodes) > 1:
        lines += [f"  {node.title}" for node in finding.nodes]
    lines += [f"note: {note}" for note in finding.notes]
    if finding.reproducer:
        lines.append(f"reproducer: {finding.reproducer}")
    text = "\n".join(map(one_line, lines))
    if not (with_table and finding.table):
        return text
    at_fault = {node.node for node in finding.nodes}
    rows = [
        [
            row.position,
            one_line(row.node),
            one_line(row.op_type),
            row.in_model,
            row.alone,
            "<--" if row.node in at_fault else "",
        ]
        for row in finding.table
    ]
    heading = f"Relative max diff from {finding.reference}, along the graph:"
    return f"{heading}\n{table(rows, ['#', 'node', 'operator', 'in the model', 'alone', ''])}\n\n{text}"
