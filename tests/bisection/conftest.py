import pytest


@pytest.fixture
def no_waiting(monkeypatch):
    """For tests that import nothing from the repository, and so need not outwait Python's bytecode."""
    monkeypatch.setattr("harness.bisection.repository._wait_for_the_next_second", lambda: None)
