"""Decides, for each case and target, on a job or on a result that needs none."""

import contextlib
import difflib
import os
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from harness.cache import Cache, default_folder
from harness.cases.case import Case
from harness.errors import listing, suggestion
from harness.execution.job import Job
from harness.formats import Format
from harness.options import Options
from harness.results import Result, Stage, Status
from harness.targets import Target, default_target, native_target
from harness.tolerance import Tolerance, TolerancePolicy

# A guess at the cost of a job that has never run.
_SECONDS_PER_BYTE = 2e-7


class Planner:
    def __init__(self, options: Options) -> None:
        self.warnings: list[str] = []
        self.cache = self._open_cache(options)
        self._options = options
        self._run_id = uuid.uuid4().hex

    def targets_of(self, case: Case) -> list[Target]:
        default = self._options.target_named(default_target(case.model.format if case.model else None).name)
        return self._options.targets or [replace(default, required=True)]

    def plan(self, case: Case) -> Iterator[tuple[str, Job | Result]]:
        self._warn_of_misspelt_targets(case)
        for target in self.targets_of(case):
            if verdict := self._foregone(case, target):
                status, message = verdict
                stage = Stage.LOAD if status is Status.BLOCKED else None
                yield target.name, Result(case.id, target.name, status, stage, message, warnings=list(case.warnings))
            else:
                yield target.name, self.job(case, target)

    def job(self, case: Case, target: Target) -> Job:
        options = self._options
        default = case.settings_for(target.name).tolerance or case.tolerance or options.suite_tolerance
        override = Tolerance.given("--tolerance", options.tolerance)
        policy = TolerancePolicy(default or case.layout_tolerance, target.tolerance, override)
        reference = options.known_targets.get(self._reference_name(case) or "")
        return Job(
            case,
            target,
            policy,
            options.timeout,
            self._run_id,
            reference,
            options.repeat,
            options.pad_tensors,
            self.cache,
        )

    def longest_first(self, jobs: Iterable[Job]) -> list[Job]:
        durations = self.cache.durations() if self.cache else {}
        return sorted(jobs, key=lambda job: -(durations.get(job.name) or _size(job.case) * _SECONDS_PER_BYTE))

    def _foregone(self, case: Case, target: Target) -> tuple[Status, str] | None:
        if skip := case.settings_for(target.name).skip:
            return Status.SKIPPED, skip
        if case.problem:
            return Status.BLOCKED, case.problem
        format = case.files.format
        if not any(other.takes(format) for other in self.targets_of(case)):
            able = listing(name for name, other in self._options.known_targets.items() if other.takes(format))
            return Status.BLOCKED, f"no target of this run takes {format} models; these do: {able}"
        if not target.takes(format):
            return Status.SKIPPED, f"{target.name} does not take {format} models"
        other = (case.reference and case.reference.model) or case.files
        if Format.KERNEL in (format, other.format) and not self._options.allow_code:
            return Status.BLOCKED, "model.py is code; pass --allow-code to run it"
        if name := self._reference_name(case):
            reference = self._options.known_targets.get(name)
            if reference is None:
                return Status.BLOCKED, f"unknown reference {name!r}; {suggestion(name, self._options.known_targets)}"
            if reference.build_only or not reference.takes(other.format):
                return Status.BLOCKED, f"the reference, {name}, does not run {other.format} models"
            if name == target.name and other.path.resolve() == case.files.path.resolve():
                return Status.SKIPPED, f"{name} is the reference, and would be compared with itself"
        return None

    def _warn_of_misspelt_targets(self, case: Case) -> None:
        """Only near misses, as a case may have settings for a target of another suite file."""
        known = self._options.known_targets
        for name in case.targets:
            if name not in known and difflib.get_close_matches(name, known, cutoff=0.8):
                case.warnings.append(
                    f"config.yaml: no target of this run is called {name!r}; {suggestion(name, known)}"
                )

    def _reference_name(self, case: Case) -> str | None:
        if self._options.reference or not case.reference:
            return self._options.reference
        return case.reference.target or native_target((case.reference.model or case.files).format).name

    def _open_cache(self, options: Options) -> Cache | None:
        if options.no_cache:
            return None
        cache = Cache((options.cache_dir or default_folder()).absolute(), int(options.cache_size * 1e9))
        if problem := cache.problem():
            self.warnings.append(f"running without the compile cache: {problem}")
            return None
        return cache


def _size(case: Case) -> int:
    size = 0
    with contextlib.suppress(OSError):
        size += sum(Path(path).stat().st_size for path in (case.files.path, case.files.weights) if path)
        size += sum(entry.stat().st_size for entry in os.scandir(case.folder) if entry.name.endswith(".txt")) // 10
    return size
