"""What a run of `fuzz` has found, for the console and as JSON."""

import json
import textwrap
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from harness.errors import listing
from harness.fuzzing.campaign import Campaign, Finding
from harness.fuzzing.faults import Outcome
from harness.fuzzing.schedule import Untested
from harness.reports.text import counted, one_line, shortened
from harness.results import Exit, Fault

_MESSAGE_CHARACTERS = 200


@dataclass
class FuzzReport:
    """The findings, and how many cases it took."""

    seed: int
    target: str | None = None
    baseline: str | None = None
    required: list[str] = field(default_factory=list)  # the operators that the user has named
    opsets: tuple[int, ...] = ()
    seconds: float = 0
    outcomes: Counter[Outcome] = field(default_factory=Counter)
    findings: list[Finding] = field(default_factory=list)
    not_tried: dict[Untested, list[str]] = field(default_factory=dict)  # operators
    warnings: list[str] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)  # of the run itself

    def take(self, campaign: Campaign) -> None:
        """Copies what a campaign has found so far."""
        self.outcomes, self.findings = campaign.outcomes, campaign.findings()
        self.not_tried = campaign.schedule.not_tried()
        self.warnings += campaign.warnings.values()
        self.warnings += [
            f"{summary}, but the run ended before its case was written" for summary in campaign.unfinished()
        ]

    def require_a_verdict(self) -> None:
        """Adds a fault where a run without findings would be green for nothing."""
        if self.findings or self.faults:
            return
        # As with any failure, a baseline excuses what it cannot do either.
        excused = (Untested.LACKING, Untested.BY_THE_BASELINE) if self.baseline else ()
        untested = {name for reason, names in self.not_tried.items() if reason not in excused for name in names}
        if any(outcome.is_failure for outcome in self.outcomes):
            self.faults.append(Fault("cases failed, but none could be written as a finding"))
        elif not any(outcome.is_success for outcome in self.outcomes):
            self.faults.append(Fault("nothing was tested: no case passed or failed", Exit.NOTHING_RAN))
        elif missing := [name for name in self.required if name in untested]:
            self.faults.append(Fault(f"--operators names what was not tested: {listing(missing)}"))

    @property
    def summary(self) -> dict[str, int]:
        """The four counts of the summary lines. A fault counts once, however many cases have shown it."""
        passed = self.outcomes[Outcome.PASSED]
        skipped = sum(count for outcome, count in self.outcomes.items() if not outcome.is_failure) - passed
        return {"blocked": int(bool(self.faults)), "failed": len(self.findings), "passed": passed, "skipped": skipped}

    @property
    def exit_status(self) -> int:
        return int(Exit.most_serious([fault.exit_status for fault in self.faults] + [Exit.RED] * len(self.findings)))

    def text(self) -> str:
        """Returns the report for the console, without the summary lines."""
        sections = []
        for is_special, heading in ((False, ""), (True, " with NaN, an infinity or an empty tensor")):
            if findings := [each for each in self.findings if each.fault.is_special == is_special]:
                block = textwrap.indent("\n".join(line for each in findings for line in _lines(each)), "  ")
                sections.append(f"{counted(len(findings), 'finding')}{heading}:\n{block}")
        lines = [f"not tried: {reason} {listing(operators)}" for reason, operators in self.not_tried.items()]
        lines += [f"warning: {warning}" for warning in self.warnings] + [f"error: {f.message}" for f in self.faults]
        counts = ", ".join(f"{self.outcomes[outcome]:,} {outcome}" for outcome in Outcome if self.outcomes[outcome])
        tried = f"{counted(len(self.findings), 'finding')} from {counted(self.outcomes.total(), 'case')}"
        lines.append(f"{tried} in {self.seconds:.1f} s, with seed {self.seed}" + (f": {counts}" if counts else ""))
        return "\n\n".join([*sections, "\n".join(map(one_line, lines))])

    def json(self) -> str:
        """Returns the report as JSON."""
        document = {
            "schema": 1,
            "target": self.target,
            "baseline": self.baseline,
            "seed": self.seed,
            "opsets": self.opsets,
            "seconds": self.seconds,
            "summary": self.summary,
            "exit_status": self.exit_status,
            "tried": self.outcomes.total(),
            "outcomes": {outcome: self.outcomes[outcome] for outcome in Outcome},
            "findings": list(map(_as_json, self.findings)),
            "not_tried": sorted(operator for operators in self.not_tried.values() for operator in operators),
            "warnings": self.warnings,
            "errors": [fault.message for fault in self.faults],
        }
        return json.dumps(document, indent=1, ensure_ascii=False) + "\n"


def _lines(finding: Finding) -> list[str]:
    assert finding.result
    lines = [f"{finding.folder}{'' if finding.is_new else ' (found before)'}", f"  {finding.condition}"]
    lines.append(f"  at {finding.result.stage}: {shortened(finding.result.message, _MESSAGE_CHARACTERS)}")
    if finding.result.passes:
        lines.append(f"  pass at fault: {' with '.join(finding.result.passes)}")
    return list(map(one_line, lines))


def _as_json(finding: Finding) -> dict[str, Any]:
    assert finding.result
    return {
        "case": str(finding.folder),
        "operators": finding.fault.operators,
        "kind": finding.result.failures[0].kind,
        "condition": str(finding.condition),
        "special": finding.fault.is_special,
        "new": finding.is_new,
        "stage": finding.result.stage,
        "message": finding.result.message,
        "passes": finding.result.passes,
    }
