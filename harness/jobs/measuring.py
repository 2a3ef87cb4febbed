"""Measures one job, inside a worker: opens the model, loads the tensors, runs it, and compares."""

import contextlib
from dataclasses import replace
from pathlib import Path

from harness.cases.loading import LoadedDataSet, refuse_a_case_that_checks_nothing
from harness.cases.unread import check_for_unread_data
from harness.errors import BadInput
from harness.jobs.checking import OutputChecker
from harness.jobs.job import Job
from harness.jobs.measurement import Measurement
from harness.jobs.open_case import OpenCase
from harness.jobs.reference import LiveReference, is_its_own_reference
from harness.jobs.sample_run import SampleRun
from harness.jobs.session import Session, failure_in_worker
from harness.jobs.started import engine_for, identity_of
from harness.jobs.timing import with_benchmark
from harness.models.model import Model
from harness.results import OutputResult, Place, Stage
from harness.tensors.precision import FLOAT32_TOLERANCE
from harness.workers.link import Link


def measure_job(job: Job, link: Link) -> Measurement:
    """Runs a job to its end. This is the one place where a job's errors become data."""
    run = _JobRun(job, link)
    try:
        measured = run.execute()
    except (Exception, SystemExit) as error:
        place, stage = link.progress.place, link.progress.stage
        failure = failure_in_worker(error, job.reference if job.reference and place.reference else job.target, link)
        failure = replace(failure.at(place), detail=job.case.shorten(failure.detail))
        measured = job.failed_measurement(failure, stage, run.partial_measurement())
    link.retire |= measured.stage in (Stage.RUN, Stage.COMPARE) and run.may_have_damaged_memory()
    return run.with_notes_and_times(measured)


class _JobRun:
    """A job in progress. What it has gathered goes into the measurement, however the job ends."""

    def __init__(self, job: Job, link: Link) -> None:
        self._job, self._link = job, link
        self._base = Measurement(*job.key, warnings=job.case.warnings)
        self._checker = OutputChecker(job)
        self._data_sets: list[LoadedDataSet] = []
        self._model: Model | None = None
        self._session: Session | None = None
        self._samples: SampleRun | None = None

    def execute(self) -> Measurement:
        job, link = self._job, self._link
        self._start_the_engine()
        why_not_independent = self._check_the_reference()
        opened = OpenCase(job, link)
        self._model = model = opened.model
        if model.only_operator:
            self._base = replace(self._base, only_operator=model.only_operator)
            link.report(self._base)  # so that a crash is put down to it too
        reference = LiveReference(opened, job.reference) if job.reference else None
        self._load_tensors(opened, reference)
        self._session = session = opened.session
        if job.target.settings.only_compiles:
            for data_set in self._data_sets:
                link.progress.place = data_set.place
                session.prepare(data_set.feed.inputs_at(0, {}), list(data_set.expected))
            if job.case.samples:
                self._samples = SampleRun(opened, reference)
                self._samples.run()
            measured = self.partial_measurement()
            return measured if measured.failures else replace(self._base, message="built, not run", built_only=True)
        # The samples are looked at first, so that a fault of theirs blocks the case however its data sets fare.
        samples = SampleRun(opened, reference) if job.case.samples else None
        for data_set in self._data_sets:
            # A crash at a later step must not take a wrong output with it.
            self._checker.run(session, data_set, on_wrong=lambda: link.report(self.partial_measurement()))
        if samples:
            self._samples = samples
            samples.run()
            if cause := samples.why_they_prove_nothing():
                self._samples = None  # its figures would mislead
                raise BadInput(cause)
        measured = self.partial_measurement()
        if why_not_independent and not measured.failures:
            return replace(self._base, message=why_not_independent, is_skipped=True)
        if not measured.failures:
            measured = replace(
                measured, outputs=[self._with_suited_tolerance(output, model) for output in measured.outputs]
            )
        if job.timing and not measured.failures:
            first = self._data_sets[0] if self._data_sets else opened.load_inputs(opened.data_set_at(Place()))
            return with_benchmark(measured, opened, job.timing, first)
        return measured

    def partial_measurement(self) -> Measurement:
        measured = self._checker.added_to(self._base)
        return self._samples.added_to(measured) if self._samples else measured

    def may_have_damaged_memory(self) -> bool:
        """Says whether the model has a Scatter operator, whose indices compiled code does not check."""
        with contextlib.suppress(Exception):  # the model may be one that cannot be inlined
            return bool(self._model and any("scatter" in operator for operator in self._model.operators))
        return False

    def with_notes_and_times(self, measured: Measurement) -> Measurement:
        """Adds the times, notes and warnings."""
        sources: list[LoadedDataSet | SampleRun | Session] = [*self._data_sets]
        sources += [source for source in (self._samples, self._session) if source]
        warnings = measured.warnings + [warning for source in sources for warning in source.warnings]
        return replace(
            measured,
            seconds=dict.fromkeys(map(str, Stage), 0.0) | self._link.progress.count_time(),
            notes=list(dict.fromkeys(note for source in sources for note in source.notes)),
            warnings=list(dict.fromkeys(map(self._job.case.shorten, warnings))),
            cache_hit=self._session.cache_hit if self._session else None,
            # With a live reference there is no file that could be stale.
            sketches={} if self._job.reference else self._checker.sketches,
        )

    def _with_suited_tolerance(self, output: OutputResult, model: Model) -> OutputResult:
        """Notes the tolerance that would suit a float32 output which needed its layout's default to pass."""
        job, default = self._job, self._job.case.layout_tolerance
        suited = max(FLOAT32_TOLERANCE, job.policy.floor.relative if job.policy.floor else 0)
        by_default = output.tolerance_source == default.source and not default.elementwise
        is_float32 = (self._checker.dtypes | (self._samples.dtypes if self._samples else {}))[output.name] == "float32"
        if not (by_default and is_float32 and suited < (output.relative_max_diff or 0) <= output.tolerance):
            return output
        # Two models may differ for reasons of their own.
        if not job.case.has_one_model or model.precision_of(output.name).is_reduced:
            return output
        return replace(output, suited_tolerance=FLOAT32_TOLERANCE)

    def _start_the_engine(self) -> None:
        target = self._job.target
        engine = engine_for(target, self._link)
        build, identity = getattr(engine, "origin", ""), identity_of(target, self._link)
        self._base = replace(self._base, engine=engine.version, build=build, identity=identity, threads=target.threads)
        self._link.report(self._base)
        self._link.enter(Stage.LOAD)

    def _check_the_reference(self) -> str | None:
        """Says why agreeing with the reference would prove nothing. Raises BadInput if the run chose that reference.

        The case runs all the same: two builds of one engine may still differ in a package that it depends on.
        """
        job = self._job
        if not (job.reference and is_its_own_reference(job, job.reference, self._link)):
            return None
        cause = f"the reference, {job.reference.name}, is the same code as {job.target.name}, with the same settings"
        if not job.case_chose_the_reference:
            raise BadInput(f"{cause}; name another")
        return cause

    def _load_tensors(self, opened: OpenCase, reference: LiveReference | None) -> None:
        """Reads every data set but the samples, which are read as they run."""
        job, model = self._job, opened.model
        data_sets = [data_set for data_set in job.case.data_sets[job.first_data_set :] if not data_set.samples]
        self._data_sets = list(map(reference.load if reference else opened.load_from_files, data_sets))
        if job.first_data_set:
            return
        bindings = [each.binding for each in self._data_sets]
        if job.case.samples:
            first_sample = opened.data_set_at(Place(data_set=job.case.data_set_of_samples.name))
            bindings.append(opened.load_inputs(first_sample).binding)
        else:
            refuse_a_case_that_checks_nothing(self._data_sets, has_a_reference=bool(job.reference))
        unread = check_for_unread_data(job.case, bindings, self._other_files(model))
        self._base = replace(self._base, warnings=self._base.warnings + unread)

    def _other_files(self, model: Model) -> list[Path]:
        references = [path for data_set in self._data_sets for path in data_set.other_files]
        return [*references, *(model.files.path.parent / name for name in model.data_files)]
