"""Cases as pytest items. They run in the same isolated workers as any run's."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from harness.configuration import override, suite_options
from harness.errors import UsageError
from harness.execution.job import Job
from harness.execution.pool import Pool
from harness.reports.console import detail_lines
from harness.reports.text import one_line
from harness.results import Result, Status
from harness.suite import Key, Suite, results_of


class ModelSuite(pytest.Collector):
    def collect(self) -> Iterator["ModelTest"]:
        given = self.config.option
        try:
            flags = {"known_failures": given.model_known_failures, "allow_code": given.model_allow_code}
            self._options = override(suite_options(given.model_config), given.model_target, **flags)
            self._suite = Suite(given.model_root, self._options)
        except UsageError as error:
            raise self.CollectError(str(error)) from None
        if self._suite.faults:
            raise self.CollectError("; ".join(fault.message for fault in self._suite.faults))
        self._results: dict[Key, Result] = {}
        for case, target in self._suite.plan:
            yield ModelTest.from_parent(self, name=one_line(f"{case}[{target}]"), key=(case, target))

    def setup(self) -> None:
        self._pool = Pool(self._options.jobs)
        self._selected: dict[str, list[Key]] = {}
        for item in self.session.items:
            if isinstance(item, ModelTest):
                self._selected.setdefault(item.key[0], []).append(item.key)

    def teardown(self) -> None:
        self._pool.close()
        if self._suite.planner.cache:
            self._suite.planner.cache.prune()

    def result_of(self, key: Key) -> Result:
        """A case runs on all of its targets at once, so that a message can say whether they agree."""
        if key not in self._results:
            items = [self._suite.plan[each] for each in self._selected[key[0]]]
            jobs = [item for item in items if isinstance(item, Job)]
            ran = list(results_of(jobs, self._pool.run(job.task() for job in jobs)))
            for result in ran + [item for item in items if isinstance(item, Result)]:
                self._suite.conclude(result)
                self._results[result.case, result.target] = result
        return self._results.pop(key)


class ModelTest(pytest.Item):
    def __init__(self, *, key: Key, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.key = key

    def runtest(self) -> None:
        assert isinstance(self.parent, ModelSuite)
        result = self.parent.result_of(self.key)
        self.add_report_section("call", "engine", result.log)
        if result.status.is_red:
            stage = f" at {result.stage}" * bool(result.stage)
            pytest.fail(f"{result.status}{stage}: " + "\n".join(detail_lines(result, log_lines=0)), pytrace=False)
        if result.status is Status.XFAILED:
            pytest.xfail(one_line(result.known_failure or result.message))
        if result.status is Status.SKIPPED:
            pytest.skip(one_line(result.message))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
