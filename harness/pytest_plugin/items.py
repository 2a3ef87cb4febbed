"""Cases as pytest items. Each case is a small run of its own, and all the runs share their workers."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from harness.config.overrides import override, suite_options
from harness.errors import UsageError
from harness.reports.console import detail_lines
from harness.reports.text import one_line
from harness.results import Exit, Key, Report, Status
from harness.runner import run_suite
from harness.suite.execution import Executor
from harness.suite.planning import Planner
from harness.suite.selection import select_cases


class ModelSuite(pytest.Collector):
    """Collects a test for each case and target, and keeps the workers that run them."""

    def collect(self) -> Iterator["ModelTest"]:
        given = self.config.option
        try:
            flags = {"known_failures": given.model_known_failures, "allow_code": given.model_allow_code}
            options = override(suite_options(given.model_config), given.model_target, **flags)
            self._options = options.for_verdicts_alone()
            self._selection = select_cases(given.model_root, options)
            planner = Planner(self._options)
            keys = [item.key for case in self._selection.cases for item in planner.plan(case)]
        except UsageError as error:
            raise self.CollectError(str(error)) from None
        if self._selection.faults:
            raise self.CollectError("; ".join(fault.message for fault in self._selection.faults))
        for case, target in keys:
            yield ModelTest.from_parent(self, name=one_line(f"{case}[{target}]"), key=(case, target))

    def setup(self) -> None:
        self._executor = Executor(self._options)
        self._cases = {case.id: case for case in self._selection.cases}
        self._reports: dict[Key, Report] = {}
        self._selected: dict[str, list[Key]] = {}
        for item in self.session.items:
            if isinstance(item, ModelTest):
                self._selected.setdefault(item.key[0], []).append(item.key)

    def teardown(self) -> None:
        self._executor.close()

    def report_for(self, key: Key) -> Report:
        """Runs a case on all of its targets at once, so that a message can say whether they agree."""
        if key not in self._reports:
            # Under pytest-xdist, the case's other tests may belong to other processes.
            keys = [key] if hasattr(self.config, "workerinput") else self._selected[key[0]]
            selection = replace(self._selection, cases=[self._cases[key[0]]], before_sharding=(), only=keys)
            roots = self.config.option.model_root
            report = run_suite(roots, self._options, selection=selection, executor=self._executor)
            if report.exit_status == Exit.INTERRUPTED:
                raise KeyboardInterrupt
            self._reports |= dict.fromkeys((result.key for result in report.results), report)
        return self._reports.pop(key)


class ModelTest(pytest.Item):
    """One case on one target."""

    def __init__(self, *, key: Key, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.key = key

    def runtest(self) -> None:
        assert isinstance(self.parent, ModelSuite)
        report = self.parent.report_for(self.key)
        (result,) = (result for result in report.results if result.key == self.key)
        self.add_report_section("call", "engine", result.log)
        lines = [f"error: {one_line(fault.message)}" for fault in report.faults if fault.exit_status is Exit.RED]
        if result.status.is_red:
            stage = f" at {result.stage}" if result.stage else ""
            lines.insert(0, f"{result.status}{stage}: " + "\n".join(detail_lines(result, log_lines=0)))
        if lines:
            pytest.fail("\n".join(lines), pytrace=False)
        if result.status is Status.XFAILED:
            pytest.xfail(one_line(result.known_failure or result.message))
        if result.status is Status.SKIPPED:
            pytest.skip(one_line(result.message))

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
