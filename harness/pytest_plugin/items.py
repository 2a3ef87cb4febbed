"""Cases as pytest items. They run in the same isolated workers as any run's."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from harness.config.overrides import override, suite_options
from harness.errors import UsageError
from harness.jobs.job import Job, Outcome
from harness.reports.console import detail_lines
from harness.reports.text import one_line
from harness.results import Key, Result, Status
from harness.suite.baseline import Baseline
from harness.suite.execution import Executor
from harness.suite.suite import Suite


class ModelSuite(pytest.Collector):
    """Collects a test for each case and target, and keeps the workers that run them."""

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
        self._executor = Executor(replace(self._options, scheduler=None), lambda text: None, [])
        self._selected: dict[str, list[Key]] = {}
        for item in self.session.items:
            if isinstance(item, ModelTest):
                self._selected.setdefault(item.key[0], []).append(item.key)

    def teardown(self) -> None:
        self._executor.close()
        if self._suite.planner.cache:
            self._suite.planner.cache.prune()

    def result_of(self, key: Key) -> Result:
        """A case runs on all of its targets at once, so that a message can say whether they agree."""
        if key not in self._results:
            # Under pytest-xdist, the case's other tests may belong to other processes.
            keys = [key] if hasattr(self.config, "workerinput") else self._selected[key[0]]
            items = [self._suite.plan[each] for each in keys]
            self._run_baseline(key[0])
            outcomes = [Outcome(item) for item in items if isinstance(item, Result)]
            outcomes += self._executor.outcomes([item for item in items if isinstance(item, Job)])
            self._results |= {result.key: result for result in self._suite.concluded(outcomes)}
        return self._results.pop(key)

    def _run_baseline(self, case: str) -> None:
        if name := self._options.baseline:
            (item,) = self._suite.baseline_plan(self._options.target_named(name), [case])
            result = item if isinstance(item, Result) else self._executor.outcome(item).result
            self._suite.baseline = Baseline(name, {case: result})


class ModelTest(pytest.Item):
    """One case on one target."""

    def __init__(self, *, key: Key, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.key = key

    def runtest(self) -> None:
        assert isinstance(self.parent, ModelSuite)
        result = self.parent.result_of(self.key)
        self.add_report_section("call", "engine", result.log)
        if result.status.is_red:
            stage = f" at {result.stage}" if result.stage else ""
            pytest.fail(f"{result.status}{stage}: " + "\n".join(detail_lines(result, log_lines=0)), pytrace=False)
        if result.status is Status.XFAILED:
            pytest.xfail(one_line(result.known_failure or result.message))
        if result.status is Status.SKIPPED:
            pytest.skip(one_line(result.message))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
