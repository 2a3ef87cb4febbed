"""The SQLite file. A run goes in as one transaction, so a killed writer leaves all of it or none."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from harness.errors import UsageError, listing
from harness.history.records import PastSample, RunRecord, Sample
from harness.reports.upgrade import error_of_figure, upgraded_failures
from harness.results import Accuracy, Failure, FailureKind, Key, Status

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
# What `results` has no column for. The table is optional, so it leaves the schema's version as it is.
_DETAILS_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS details (run INTEGER NOT NULL REFERENCES runs,"
    " subject INTEGER NOT NULL REFERENCES subjects, facts TEXT NOT NULL, PRIMARY KEY (run, subject)) WITHOUT ROWID"
)
# CROSS JOIN fixes the order, so that each run costs one look-up by primary key and not a scan.
_BY_SUBJECT, _JOINED = "subjects CROSS JOIN runs CROSS JOIN results", "run = runs.id AND subject = subjects.id"
_FACTS = [field.name for field in fields(RunRecord) if field.name not in ("label", "number", "samples")]
_STATUSES = {status.value: status for status in Status}
_RUN_CHECKER, _FAILURES_CHECKER = TypeAdapter(RunRecord), TypeAdapter(list[Failure])


class DamagedHistory(UsageError):
    """The file is a database, but cannot be read or written."""


@contextmanager
def open_history(path: Path, create: bool = False) -> Iterator["History"]:
    """Opens the database. Raises UsageError for a file that is no history, or that cannot be read or written."""
    if not create and not path.is_file():
        raise UsageError(f"{path}: no such history")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(path.absolute(), timeout=_WAIT_SECONDS, isolation_level=None)) as connection:
            connection.text_factory = lambda data: data.decode(errors="replace")
            yield History(connection, path, create)
    except (sqlite3.Error, OSError) as error:
        is_foreign = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB
        raise (UsageError if is_foreign else DamagedHistory)(f"{path}: cannot use it as a history: {error}") from None


class History:
    """An open database. `open_history` makes one."""

    def __init__(self, connection: sqlite3.Connection, path: Path, create: bool) -> None:
        self._database, self._path = connection, path
        self._damaged_runs: set[int] = set()
        with connection:
            connection.execute("BEGIN IMMEDIATE" if create else "BEGIN")
            if create and not self._value("SELECT count(*) FROM sqlite_master"):
                for statement in _SCHEMA:
                    connection.execute(statement)
            if self._value("PRAGMA application_id") != _APPLICATION_ID:
                raise UsageError(f"{path} is not a history of model-harness")
            if (version := self._value("PRAGMA user_version")) > SCHEMA_VERSION:
                raise UsageError(f"{path} has schema {version}, from a later model-harness; upgrade to use it")
            if create:
                connection.execute(_DETAILS_SCHEMA)
            self._has_details = self._value("SELECT count(*) FROM sqlite_master WHERE name = 'details'")

    @property
    def warnings(self) -> list[str]:
        runs = listing(map(str, sorted(self._damaged_runs)))
        return [f"{self._path}: damaged rows were passed over, in run {runs}"] if self._damaged_runs else []

    def add(self, run: RunRecord) -> int:
        """Stores a run with its samples, and returns its number."""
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
            database.executemany(
                "INSERT INTO details SELECT ?, id, ? FROM subjects WHERE case_id = ? AND target = ?",
                ((number, json.dumps(more), *key) for key, s in run.samples.items() if (more := _details(s))),
            )
        return number or 0

    def runs(self) -> list[RunRecord]:
        """Returns all runs, oldest first, without their samples."""
        runs = []
        for number, started, facts in self._database.execute("SELECT id, started, facts FROM runs ORDER BY id"):
            with self._passing_over_damage(number):
                label = f"run {number} ({started[:16].replace('T', ' ')} UTC)"
                run = _RUN_CHECKER.validate_python(json.loads(facts) | {"label": label, "number": number})
                runs.append(replace(run, summary=dict.fromkeys(map(str, Status), 0) | run.summary))
        return runs

    def with_samples(self, run: RunRecord) -> RunRecord:
        """Loads the samples of a run into it, and returns it."""
        found = self._samples("results JOIN subjects ON id = subject", "run = ?", run.number)
        run.samples = {key: sample for key, _, sample in found}
        return run

    def samples_of(self, case: str) -> dict[Key, dict[int, Sample]]:
        """Returns the samples of a case on each target, by run number."""
        condition = f"case_id = ? AND {_JOINED} ORDER BY target, runs.id"
        samples: dict[Key, dict[int, Sample]] = {}
        for key, number, sample in self._samples(_BY_SUBJECT, condition, case):
            samples.setdefault(key, {})[number] = sample
        return samples

    def last_verdicts(self, keys: Iterable[Key], runs: Iterable[RunRecord]) -> dict[Key, PastSample]:
        """Finds, for each result, the latest of these runs that has a verdict on it."""
        by_number = {run.number: run for run in runs}
        # Of the skipped rows, only one that was built has a verdict. Leaving the others out saves parsing them.
        condition = (
            f"case_id = ? AND target = ? AND runs.id <= {max(by_number, default=0)} AND {_JOINED}"
            " AND (status != 'skipped' OR cache_hit OR import_seconds + compile_seconds > 0) ORDER BY runs.id DESC"
        )
        verdicts = {}
        for key in keys:
            for _, number, sample in self._samples(_BY_SUBJECT, condition, *key):
                if number in by_number and sample.has_verdict:
                    verdicts[key] = PastSample(by_number[number], sample)
                    break
        return verdicts

    def cases(self) -> list[str]:
        """Returns the id of every case that any run had."""
        return [case for (case,) in self._database.execute("SELECT DISTINCT case_id FROM subjects")]

    def _samples(self, tables: str, condition: str, *values: object) -> Iterator[tuple[Key, int, Sample]]:
        details = "SELECT facts FROM details d WHERE d.run = results.run AND d.subject = results.subject"
        columns = f"case_id, target, results.*, ({details if self._has_details else 'NULL'})"
        for row in self._database.execute(f"SELECT {columns} FROM {tables} WHERE {condition}", values):
            sample = None
            with self._passing_over_damage(row[2]):
                sample = _sample(row[4:-1], row[-1])
            if sample:
                yield (str(row[0]), str(row[1])), row[2], sample

    @contextmanager
    def _passing_over_damage(self, run: int) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, KeyError, AttributeError):
            self._damaged_runs.add(run)

    def _value(self, query: str) -> Any:
        return self._database.execute(query).fetchone()[0]


def _row(sample: Sample) -> tuple[Any, ...]:
    message = sample.message.encode("utf-8", "backslashreplace").decode()
    return (sample.status, sample.stage, message, *sample[3:6], *sample.seconds)


def _details(sample: Sample) -> dict[str, Any]:
    """Returns the fields that `results` has no column for, without those that have their default."""
    defaults = Sample._field_defaults
    details = {name: getattr(sample, name) for name in defaults if getattr(sample, name) != defaults[name]}
    if sample.failures:
        details["failures"] = [{key: value for key, value in asdict(each).items() if value} for each in sample.failures]
    return details


def _sample(row: tuple[Any, ...], details: str | None) -> Sample:
    """Reads a row and its details. Raises if they do not hold what they should."""
    status, stage, message, diff, tolerance, cache_hit, *seconds = row
    status, message = _STATUSES[status], str(message)
    diff, tolerance = (None if number is None else float(number) for number in (diff, tolerance))
    known = {name: value for name, value in json.loads(details or "{}").items() if name in Sample._field_defaults}
    if "failures" in known:
        known["failures"] = tuple(_FAILURES_CHECKER.validate_python(known["failures"]))
    if "figure" in known:
        known["figure"] = Accuracy(*known["figure"])
    return _upgraded(Sample(status, stage, message, diff, tolerance, cache_hit, tuple(map(float, seconds)), **known))


def _upgraded(sample: Sample) -> Sample:
    """Fills in what 0.1.0 did not store: a figure's error, and the failure of a result that was not tested."""
    if sample.figure and sample.figure.rule_error is None:
        sample = sample._replace(figure=sample.figure._replace(rule_error=error_of_figure(sample.figure.value)))
    if sample.status in (Status.BLOCKED, Status.SKIPPED):
        stored = sample.failures or [Failure(FailureKind(sample.kind or FailureKind.BAD_INPUT))]
        failures = upgraded_failures(sample.status, sample.message, stored)
        if all(failure.is_infrastructure for failure in failures):
            sample = sample._replace(failures=failures, kind=failures[0].kind)
    return sample
