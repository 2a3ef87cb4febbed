"""The SQLite file. A run goes in as one transaction, so a killed writer leaves all of it or none."""

import json
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

from harness.errors import UsageError
from harness.history.records import RunRecord, Sample
from harness.results import Key, Status

SCHEMA_VERSION = 1
_APPLICATION_ID = 0x4D484152  # "MHAR"
_WAIT_SECONDS = 120
_SCHEMA = (
    "CREATE TABLE runs (id INTEGER PRIMARY KEY AUTOINCREMENT, started TEXT NOT NULL, facts TEXT NOT NULL)",
    "CREATE TABLE subjects (id INTEGER PRIMARY KEY, case_id TEXT NOT NULL, target TEXT NOT NULL,"
    " UNIQUE (case_id, target))",
    "CREATE TABLE results (run INTEGER NOT NULL REFERENCES runs, subject INTEGER NOT NULL REFERENCES subjects,"
    " status TEXT NOT NULL, stage TEXT, message TEXT NOT NULL, relative_max_diff REAL, tolerance REAL,"
    " cache_hit INTEGER, load_seconds REAL, import_seconds REAL, compile_seconds REAL, run_seconds REAL,"
    " compare_seconds REAL, PRIMARY KEY (run, subject)) WITHOUT ROWID",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {SCHEMA_VERSION}",
)
_FACTS = [field.name for field in fields(RunRecord) if field.name not in ("label", "number", "samples")]
_STATUSES = {status.value: status for status in Status}


@contextmanager
def open_history(path: Path, create: bool = False) -> Iterator["History"]:
    """Raises UsageError for a file that is not ours, or that cannot be read or written."""
    if not create and not path.is_file():
        raise UsageError(f"{path}: no such history")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path.absolute(), _WAIT_SECONDS, isolation_level=None)) as connection:
            yield History(connection, path, create)
    except (sqlite3.Error, OSError) as error:
        raise UsageError(f"{path}: cannot use it as a history: {error}") from None


class History:
    """An open database. `open_history` makes one."""

    def __init__(self, connection: sqlite3.Connection, path: Path, create: bool) -> None:
        self._database = connection
        with connection:
            connection.execute("BEGIN IMMEDIATE" if create else "BEGIN")
            if create and not self._value("SELECT count(*) FROM sqlite_master"):
                for statement in _SCHEMA:
                    connection.execute(statement)
            if self._value("PRAGMA application_id") != _APPLICATION_ID:
                raise UsageError(f"{path} is not a history of model-harness")
            if (version := self._value("PRAGMA user_version")) > SCHEMA_VERSION:
                raise UsageError(f"{path} has schema {version}, from a later model-harness; upgrade to use it")

    def add(self, run: RunRecord) -> None:
        facts = json.dumps({name: getattr(run, name) for name in _FACTS})
        with self._database as database:
            database.execute("BEGIN IMMEDIATE")
            number = database.execute("INSERT INTO runs (started, facts) VALUES (?, ?)", (run.started, facts)).lastrowid
            database.executemany("INSERT OR IGNORE INTO subjects (case_id, target) VALUES (?, ?)", run.samples)
            database.executemany(
                "INSERT INTO results SELECT ?, id, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ? FROM subjects"
                " WHERE case_id = ? AND target = ?",
                ((number, *_row(sample), *key) for key, sample in run.samples.items()),
            )

    def runs(self) -> list[RunRecord]:
        """Oldest first, without their samples."""
        rows = self._database.execute("SELECT id, started, facts FROM runs ORDER BY id")
        return [
            RunRecord(**json.loads(facts), label=f"run {number} ({started[:16].replace('T', ' ')} UTC)", number=number)
            for number, started, facts in rows
        ]

    def with_samples(self, run: RunRecord) -> RunRecord:
        query = "SELECT case_id, target, results.* FROM results JOIN subjects ON id = subject WHERE run = ?"
        run.samples = {row[:2]: _sample(row[4:]) for row in self._database.execute(query, (run.number,))}
        return run

    def samples_of(self, case: str) -> dict[Key, dict[int, Sample]]:
        """By run number."""
        # CROSS JOIN fixes the order, so that each run costs one look-up by primary key and not a scan.
        query = (
            "SELECT case_id, target, results.* FROM subjects CROSS JOIN runs CROSS JOIN results"
            " WHERE case_id = ? AND run = runs.id AND subject = subjects.id ORDER BY target, runs.id"
        )
        samples: dict[Key, dict[int, Sample]] = {}
        for row in self._database.execute(query, (case,)):
            samples.setdefault(row[:2], {})[row[2]] = _sample(row[4:])
        return samples

    def cases(self) -> list[str]:
        return [case for (case,) in self._database.execute("SELECT DISTINCT case_id FROM subjects")]

    def _value(self, query: str) -> Any:
        return self._database.execute(query).fetchone()[0]


def _row(sample: Sample) -> tuple[Any, ...]:
    message = sample.message.encode("utf-8", "backslashreplace").decode()
    return (sample.status, sample.stage, message, *sample[3:6], *sample.seconds)


def _sample(row: tuple[Any, ...]) -> Sample:
    return Sample(_STATUSES[row[0]], row[1], row[2], row[3], row[4], row[5], row[6:])
