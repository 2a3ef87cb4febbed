import os
from pathlib import Path

import pytest
from helpers.shared_workers import SharedPool
from hypothesis import HealthCheck, settings

from harness.workers.pool import Pool

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["MODEL_HARNESS_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def planted_faults():
    os.environ["PYTHONPATH"] = str(Path(__file__).parent / "helpers/planted")


@pytest.fixture(scope="session")
def shared_pool(private_cache, planted_faults):
    pool = SharedPool()
    yield pool
    Pool.close(pool)


@pytest.fixture(scope="module", autouse=True)
def shared_workers(request, shared_pool):
    """A file whose subject is how workers start, or what they keep, has the mark `new_workers`."""
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("new_workers"):
            patch.setattr("harness.runner.Executor", shared_pool.executor)
        yield
