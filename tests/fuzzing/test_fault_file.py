"""The `fault.json` of a finding, which every later release has to read."""

import json

import pytest
from helpers.folders import write_files

from harness.errors import BadInput
from harness.fuzzing.facts import Fact
from harness.fuzzing.fault_file import earlier_faults, write_fault
from harness.fuzzing.faults import EngineFault, Outcome, Verdict

VERSION_1 = """{"schema": 1, "operators": ["Pad"],
"verdict": {"outcome": "wrong result", "error": "", "wrong": "shape"},
"needs": [{"operator": "Pad", "subject": "`mode`", "claim": "is edge", "is_unusual": true, "aspect": "value",
"detail": 2}]}"""
NEED = Fact("Pad", "`mode`", "is edge", is_unusual=True, aspect="value", detail=2)
FAULT = EngineFault(("Pad",), Verdict(Outcome.WRONG, wrong="shape"), frozenset([NEED]))


def test_version_1_is_read_and_written(tmp_path):
    write_files(tmp_path, {"filed/mine/fault.json": VERSION_1, ".draft/fault.json": "{"})
    assert earlier_faults(tmp_path) == {tmp_path / "filed/mine": FAULT}
    write_fault(tmp_path, FAULT)
    assert json.loads((tmp_path / "fault.json").read_text()) == json.loads(VERSION_1)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"schema": 2}', "has schema 2, from a later model-harness; upgrade to read it$"),
        ("[]", "has no `schema`"),
        ('{"schema": 1}', "operators: this key is required; restore or remove that file"),
        (VERSION_1[:40], "restore or remove that file"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(tmp_path, text, said):
    with pytest.raises(BadInput, match=f"mine/fault.json.*{said}"):
        earlier_faults(write_files(tmp_path, {"mine/fault.json": text}))
