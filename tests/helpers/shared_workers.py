"""Lets the runs that tests make in their own process share workers, since starting one takes longer than most runs."""

import os
import sys

from harness.suite.execution import Executor
from harness.workers.pool import Pool

MOST_KEPT = 5


def surroundings():
    """Returns what a worker inherits when it starts."""
    variables = {name: value for name, value in os.environ.items() if name != "PYTEST_CURRENT_TEST"}
    return variables, list(sys.path)


class SharedPool(Pool):
    """Keeps one worker for each target, from run to run."""

    def __init__(self):
        super().__init__(workers=1)
        self.surroundings = surroundings()

    def _worker_for(self, owner, served):
        return super()._worker_for(owner, served=set())

    def close(self):
        """Ends only the workers of a run that was cut short, and those that have been idle longest."""
        self._end_idle_except(self._idle[-MOST_KEPT:])
        while self._busy:
            self._busy.popitem()[0].close()

    def executor(self, options, say):
        """Makes a run's executor. A run that needs workers of its own gets them."""
        executor = Executor(options, say)
        has_builds = any(target.build for target in options.known_targets.values())
        if options.jobs in (None, 1) and not has_builds and surroundings() == self.surroundings:
            executor._pool.close()
            executor._pool = self
        return executor
