"""Decides, for each case and target, on a job or on why there is none."""

import difflib
import fnmatch
from collections.abc import Iterator
from dataclasses import replace

from harness.cases.case import Case
from harness.comparison.latency import FEWEST_ROUNDS, SAMPLING_SECONDS
from harness.comparison.tolerance import Criteria, Policy
from harness.config.options import Options
from harness.engines.cache import Cache
from harness.engines.targets import Target
from harness.errors import BadInput, UsageError, listing, suggestion
from harness.jobs.job import FailingBaseline, Job, Timing
from harness.jobs.measurement import Measurement
from harness.models.model import Format
from harness.results import Stage
from harness.support.machine import usable_cores

# A timing job checks the case once more. Then, twice over, it loads both sides, warms them up and takes its fewest
# rounds. Measuring a leak takes 20 runs, twice over too. None of those takes longer than the case's own job did. This
# counts them, and doubles that for a busy machine.
_TIMING_TIMEOUT_FACTOR = 2 * (1 + 2 * (1 + 2 + FEWEST_ROUNDS) + 2 * 20)
_DEFAULT_THREADS = 2  # more than one, so that a race in a kernel can show


class Planner:
    """Applies the options of a run to each case."""

    def __init__(self, options: Options) -> None:
        self.warnings = list(options.warnings)
        self._cache = self._open_cache(options)
        self._options = options
        self._threads = options.threads or min(_DEFAULT_THREADS, usable_cores())
        self._prepared_targets: dict[str, Target] = {}

    def targets_of(self, case: Case) -> list[Target]:
        """Returns the run's targets or, if it names none, the default for the case's format."""
        default = self._options.target_named(case.model.format.default_target if case.model else "llvm")
        return self._options.targets or [replace(default, required=True)]

    def plan(self, case: Case) -> list[Job | Measurement]:
        """Gives a job for each target, or the measurement of one that is not to run. Raises UsageError."""
        targets = self.targets_of(case)
        for target in targets:
            if target.name == self._options.baseline:
                remedy = "name the others with --target, or with `target:` in the suite file"
                raise UsageError(f"{target.name} cannot be both the baseline and a target; {remedy}")
            if target.name == self._options.reference and case.has_one_model:
                raise UsageError(f"{target.name} cannot be both the reference and a target")
        return [self._plan(case, target) for target in targets]

    def plan_baseline(self, case: Case) -> Job | Measurement:
        """Plans the case on the baseline, which must not be absent."""
        return self._plan(case, replace(self._options.target_named(self._options.baseline or ""), required=True))

    def job(self, case: Case, target: Target) -> Job:
        """Makes the job for a case on a target, with the run's options."""
        options, own = self._options, case.settings_for(target.name, target.base_name)
        reference = options.known_targets.get(self._reference_name(case) or "")
        if reference and not options.reference and not (case.reference and case.reference.target):
            reference = reference.as_written()
        return Job(
            case,
            self.prepared(target),
            Policy(self._criteria(case, own.criteria), target.tolerance, options.override_tolerance()),
            options.timeout,
            reference and replace(reference.as_reference(), cache=self._cache),
            max(options.repeat, case.repeat),
            options.pad_tensors,
            case_chose_the_reference=not options.reference,
            runs_every_data_set=bool(options.baseline or options.known_failures or own.known_failure),
        )

    def with_baseline(self, job: Job, baseline: Measurement | None) -> Job:
        """Has the job compare its wrong outputs with the baseline's, if that got outputs wrong too."""
        if baseline and baseline.has_wrong_outputs and isinstance(rerun := self.plan_baseline(job.case), Job):
            return replace(job, baseline=FailingBaseline(rerun, baseline.digests))
        return job

    def timing_job(self, job: Job, measured: Measurement, baseline: Measurement | None) -> Job:
        """Makes the job that times a case which has passed, against the baseline if that passed too.

        It checks the outputs first, since timing uses another number of threads, and a wrong result has no latency.
        """
        options = self._options
        threads = options.threads or 1
        against = (
            replace(options.target_named(baseline.target), threads=threads, cache=self._cache) if baseline else None
        )
        timing = Timing(
            min(SAMPLING_SECONDS, job.timeout), against, options.max_slowdown, times_the_original=options.benchmark
        )
        # `--timeout` is for the case. The time that timing adds comes on top, so only a real hang runs out of it.
        taken = sum(sum(each.seconds.values()) for each in (measured, baseline) if each)
        timeout = round(job.timeout + 3 * timing.seconds + _TIMING_TIMEOUT_FACTOR * taken, 1)
        return replace(job, target=replace(job.target, threads=threads), repeat=1, timing=timing, timeout=timeout)

    def prepared(self, target: Target) -> Target:
        """Gives the target the run's cache and threads. All its jobs share one object, which is pickled once."""
        if target.key not in self._prepared_targets:
            threads = 1 if target.is_reference else self._threads
            self._prepared_targets[target.key] = replace(target, cache=self._cache, threads=threads)
        return self._prepared_targets[target.key]

    def _plan(self, case: Case, target: Target) -> Job | Measurement:
        case = replace(case, warnings=[*case.warnings, *self._misspelt_target_warnings(case)])
        try:
            why_skipped = self._reason_to_skip(case, target)
        except BadInput as error:
            blocked = Measurement.not_run((case.id, target.name), error.failure, Stage.LOAD)
            return replace(blocked, warnings=case.warnings)
        if why_skipped:
            return Measurement(case.id, target.name, message=why_skipped, warnings=case.warnings, is_skipped=True)
        return self.job(case, target)

    def _reason_to_skip(self, case: Case, target: Target) -> str | None:
        """Says why the case is not meant to run there. Raises BadInput if it is meant to, and cannot."""
        if skip := case.settings_for(target.name, target.base_name).skip:
            return skip
        if case.problem:
            raise BadInput(case.problem)
        format = case.files.format
        if not any(other.takes(format) for other in self.targets_of(case)):
            hint = _converter_hint(self.targets_of(case), format)
            able = listing(name for name, other in self._options.known_targets.items() if other.takes(format))
            raise BadInput(f"no target of this run takes {format} models; these do: {able}{hint}")
        if not target.takes(format):
            return f"{target.name} does not take {format} models{_converter_hint([target], format)}"
        other = (case.reference and case.reference.model) or case.files
        if not self._options.allow_code and (code := [files for files in (case.files, other) if files.format.is_code]):
            raise BadInput(f"{code[0].path.name} is code; pass --allow-code to run it")
        self._refuse_a_misspelt_bound(case, target)
        if name := self._reference_name(case):
            self._check_reference(name, other.format)
            if name == target.name and case.has_one_model:
                return f"{name} is the reference, and would be compared with itself"
        return None

    def _check_reference(self, name: str, format: Format) -> None:
        if name not in self._options.known_targets:
            self._options.add_plug_in_targets()
        reference = self._options.known_targets.get(name)
        if reference is None and "@" in name:
            raise BadInput(f"a case cannot name the build {name}; only a flag or a suite file can")
        if reference is None:
            raise BadInput(f"unknown reference {name!r}; {suggestion(name, self._options.known_targets)}")
        if reference.settings.only_compiles or not reference.takes(format):
            raise BadInput(f"the reference, {name}, does not run {format} models")

    def _criteria(self, case: Case, for_the_target: Criteria | None) -> Criteria:
        own = for_the_target.with_rules_of(case.criteria) if for_the_target else case.criteria
        return own or Criteria(self._options.suite_tolerance or case.layout_tolerance)

    def _misspelt_targets(self, case: Case) -> Iterator[tuple[str, str]]:
        """Gives each name under `targets` that is nearly a known target's, with that target's name.

        Other unknown names are left alone, as a case may have settings for a target of another suite file.
        """
        known = self._options.known_targets
        for name in (name for name in case.targets if name not in known):
            meant = fnmatch.filter(known, name)  # a list of known failures takes globs, and a case does not
            if not meant and name.partition("@")[0] not in known:
                meant = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.8)
            yield from ((name, each) for each in meant)

    def _misspelt_target_warnings(self, case: Case) -> list[str]:
        return [_no_such_target(name, meant) for name, meant in self._misspelt_targets(case)]

    def _refuse_a_misspelt_bound(self, case: Case, target: Target) -> None:
        """Raises BadInput if a stricter entry under `targets` seems to be meant for this target."""
        usual = self._criteria(case, None)
        for name, meant in self._misspelt_targets(case):
            given = case.targets[name].criteria
            if given and meant in (target.name, target.base_name) and meant not in case.targets:
                ours, theirs = given.tolerance, usual.tolerance
                if given.rules or not (ours and theirs and ours.allows_all_of(theirs)):
                    raise BadInput(f"{_no_such_target(name, meant)} If not, add `{meant}: {{}}` beside it")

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


def _no_such_target(name: str, meant: str) -> str:
    return f"config.yaml: no target of this run is called {name!r}; did you mean {meant!r}?"


def _converter_hint(targets: list[Target], format: Format) -> str:
    converter = next((target.kind.converter for target in targets if target.kind.converter), None)
    return f"; the target {converter} converts them first" if converter and format.is_graph else ""
