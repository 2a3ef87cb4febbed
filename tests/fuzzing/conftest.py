import pytest

from harness.fuzzing.examples import save_examples


@pytest.fixture(scope="session")
def examples(tmp_path_factory):
    save_examples(path := tmp_path_factory.mktemp("examples") / "examples", None)
    return path
