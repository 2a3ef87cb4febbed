"""Decides, for each case and target, on a job or on a result that needs none."""

import contextlib
import difflib
import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from harness.cases.case import Case
from harness.comparison.criteria import Criteria, Policy
from harness.config.options import Options
from harness.engines.cache import Cache
from harness.engines.targets import Target, as_reference
from harness.errors import listing, suggestion
from harness.jobs.job import Job
from harness.models.model import Format
from harness.results import Failure, FailureKind, Result, Stage, Status

# A guess at the cost of a job that has never run.
_SECONDS_PER_BYTE = 2e-7


class Planner:
    """Applies the options of a run to each case."""

    def __init__(self, options: Options) -> None:
        self.warnings = list(options.warnings)
        self.cache = self._open_cache(options)
        self._options = options

    def targets_of(self, case: Case) -> list[Target]:
        default = self._options.target_named(case.model.format.default_target if case.model else "llvm")
        return self._options.targets or [replace(default, required=True)]

    def plan(self, case: Case, targets: list[Target] | None = None) -> Iterator[Job | Result]:
        """For each target, a job or the result that is known without one."""
        case = replace(case, warnings=[*case.warnings, *self._misspelt_targets(case)])
        for target in targets or self.targets_of(case):
            match self._verdict_without_running(case, target):
                case None:
                    yield self.job(case, target)
                case Status.SKIPPED, message:
                    yield Result(case.id, target.name, Status.SKIPPED, message=message, warnings=case.warnings)
                case status, message:
                    failure = Failure(FailureKind.BAD_INPUT, message)
                    blocked = Result.not_run((case.id, target.name), status, failure, Stage.LOAD)
                    yield replace(blocked, warnings=case.warnings)

    def job(self, case: Case, target: Target) -> Job:
        options = self._options
        own = case.settings_for(target.name, target.base_name).criteria or case.criteria
        default = own or Criteria(options.suite_tolerance or case.layout_tolerance)
        policy = Policy(default, target.tolerance, options.override_tolerance())
        reference = options.known_targets.get(self._reference_name(case) or "")
        if reference and not options.reference and not (case.reference and case.reference.target):
            reference = as_reference(reference)
        target = replace(target, cache=self.cache)
        return Job(case, target, policy, options.timeout, reference, options.repeat, options.pad_tensors, self.cache)

    def longest_first(self, jobs: Iterable[Job]) -> list[Job]:
        durations = self.cache.durations() if self.cache else {}
        return sorted(jobs, key=lambda job: -(durations.get(job.name) or _size(job.case) * _SECONDS_PER_BYTE))

    def _verdict_without_running(self, case: Case, target: Target) -> tuple[Status, str] | None:
        if skip := case.settings_for(target.name, target.base_name).skip:
            return Status.SKIPPED, skip
        if case.problem:
            return Status.BLOCKED, case.problem
        format = case.files.format
        if not any(other.takes(format) for other in self.targets_of(case)):
            hint = _converter_hint(self.targets_of(case), format)
            able = listing(name for name, other in self._options.known_targets.items() if other.takes(format))
            return Status.BLOCKED, f"no target of this run takes {format} models; these do: {able}{hint}"
        if not target.takes(format):
            return Status.SKIPPED, f"{target.name} does not take {format} models{_converter_hint([target], format)}"
        other = (case.reference and case.reference.model) or case.files
        if not self._options.allow_code and (code := [files for files in (case.files, other) if files.format.is_code]):
            return Status.BLOCKED, f"{code[0].path.name} is code; pass --allow-code to run it"
        if name := self._reference_name(case):
            reference = self._options.known_targets.get(name)
            if reference is None and "@" in name:
                return Status.BLOCKED, f"a case cannot name the build {name}; only a flag or a suite file can"
            if reference is None:
                return Status.BLOCKED, f"unknown reference {name!r}; {suggestion(name, self._options.known_targets)}"
            if reference.settings.only_builds or not reference.takes(other.format):
                return Status.BLOCKED, f"the reference, {name}, does not run {other.format} models"
            if name == target.name and other.path.resolve() == case.files.path.resolve():
                return Status.SKIPPED, f"{name} is the reference, and would be compared with itself"
        return None

    def _misspelt_targets(self, case: Case) -> Iterator[str]:
        """Only near misses, as a case may have settings for a target of another suite file."""
        known = self._options.known_targets
        for name in case.targets:
            if (
                name.partition("@")[0] not in known
                and name not in known
                and difflib.get_close_matches(name, known, cutoff=0.8)
            ):
                yield f"config.yaml: no target of this run is called {name!r}; {suggestion(name, known)}"

    def _reference_name(self, case: Case) -> str | None:
        if self._options.reference or not case.reference:
            return self._options.reference
        return case.reference.target or (case.reference.model or case.files).format.reference

    def _open_cache(self, options: Options) -> Cache | None:
        if options.no_cache:
            return None
        cache = Cache(options.cache_folder(), int(options.cache_size * 1e9))
        if problem := cache.problem():
            self.warnings.append(f"running without the compile cache: {problem}")
            return None
        return cache


def _converter_hint(targets: list[Target], format: Format) -> str:
    converter = next((target.kind.converter for target in targets if target.kind.converter), None)
    return f"; the target {converter} converts them first" if converter and format.is_graph else ""


def _size(case: Case) -> int:
    size = 0
    with contextlib.suppress(OSError):
        size += sum(Path(path).stat().st_size for path in (case.files.path, case.files.weights) if path)
        size += sum(entry.stat().st_size for entry in os.scandir(case.folder) if entry.name.endswith(".txt")) // 10
    return size
