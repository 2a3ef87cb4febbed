"""Refreshes the expected tensors of existing cases."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from harness.authoring.adding import reference_for
from harness.cases.case import Case
from harness.errors import UsageError
from harness.execution.planning import Planner
from harness.execution.pool import Pool
from harness.execution.tasks import Task
from harness.options import Options


@dataclass
class Movement:
    file: str
    distance: str
    outdated: bool


@dataclass
class Recorded:
    case: str
    movements: list[Movement] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    error: str | None = None


def record_cases(cases: list[Case], options: Options, dry_run: bool) -> Iterator[Recorded]:
    planner = Planner(options)
    tasks = []
    for case in cases:
        if case.problem:
            yield Recorded(case.id, error=case.problem)
        elif case.reference:
            yield Recorded(case.id, warnings=["has a live reference, so there is nothing to record"])
        else:
            try:
                job = planner.job(case, reference_for(case.files, options))
            except UsageError as error:
                yield Recorded(case.id, error=str(error))
            else:
                function = "harness.authoring.refreshing:refresh_case"
                tasks.append(Task(function, (job, dry_run), job.timeout, case.id, job.target.shared_device))
    with Pool(options.jobs) as pool:
        for finished in pool.run(tasks):
            yield finished.value or Recorded(finished.task.group, error=f"the reference {finished.death}")
