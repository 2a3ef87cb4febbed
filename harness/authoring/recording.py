"""Refreshes the expected tensors of existing cases."""

from collections.abc import Iterator

from harness.authoring.adding import reference_for
from harness.authoring.refreshing import Recorded, refresh_case
from harness.cases.case import Case
from harness.config.options import Options
from harness.errors import UsageError
from harness.results import Failure
from harness.suite.planning import Planner
from harness.workers.pool import Pool
from harness.workers.tasks import Task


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
                tasks.append(Task(refresh_case, (job, dry_run), job.timeout, job.target.shared_device))
    with Pool(options.jobs) as pool:
        for finished in pool.run(tasks):
            if isinstance(finished.value, Failure):
                yield Recorded(finished.task.argument[0].case.id, error=f"the reference {finished.value.text}")
            else:
                yield finished.value
