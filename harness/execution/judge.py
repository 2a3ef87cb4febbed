"""Runs one job to its verdict, inside a worker."""

from harness.compare import compare
from harness.engines.registry import engine_for
from harness.errors import BadInput, Unavailable
from harness.execution.job import Job, Outcome
from harness.execution.link import Link
from harness.execution.loading import LoadedSet, load
from harness.execution.session import Session, error_message
from harness.mismatch import Sketch
from harness.results import OutputResult, Result, Stage, Status

_MESSAGES_SHOWN = 3


def judge(job: Job, link: Link) -> Outcome:
    """The one place where a stage's errors become data."""
    # A result starts out failed; only the end of a whole comparison passes it.
    result = Result(job.case.id, job.target.name, Status.FAILED, warnings=list(job.case.warnings))
    outcome = Outcome(result)
    try:
        result.engine = link.progress.engine = engine_for(job.target).version
        link.enter(Stage.LOAD)
        _Trial(job, link, outcome).run()
    except Unavailable as error:
        result.status = Status.BLOCKED if job.target.required else Status.SKIPPED
        result.message = f"{job.target.name} is not available: {error}"
    except BadInput as error:
        result.status, result.stage, result.message = Status.BLOCKED, Stage.LOAD, str(error)
    except (Exception, SystemExit) as error:
        result.stage, result.message = link.progress.stage, link.progress.where + error_message(error)
        # A fault on a GPU poisons its context for the rest of the process.
        link.retire = job.target.on_local_gpu and result.stage is Stage.RUN
    result.seconds = dict.fromkeys(map(str, Stage), 0.0) | link.tally()
    result.message = job.case.shorten(result.message)
    result.notes = list(dict.fromkeys(result.notes))
    result.warnings = list(dict.fromkeys(map(job.case.shorten, result.warnings)))
    return outcome


class _Trial:
    def __init__(self, job: Job, link: Link, outcome: Outcome) -> None:
        self._job, self._link, self._outcome = job, link, outcome
        self._loaded = load(job, link)
        self._session = Session(job.target, self._loaded.model, link, job.cache)

    def run(self) -> None:
        result, session = self._outcome.result, self._session
        try:
            for data_set in self._loaded.data_sets:
                if self._job.target.build_only:
                    self._link.progress.where = data_set.where
                    session.prepare(data_set.feed.inputs_at(0, {}), list(data_set.expected))
                else:
                    result.outputs += self._check(data_set)
        finally:
            self._gather_remarks()

        if self._job.target.build_only:
            result.status, result.message, result.built_only = Status.SKIPPED, "built, not run", True
        elif result.outputs and all(output.passed for output in result.outputs):
            result.status = Status.PASSED
        else:
            messages = [output.message for output in result.outputs if not output.passed]
            more = [f"and {len(messages) - _MESSAGES_SHOWN} more"] * (len(messages) > _MESSAGES_SHOWN)
            result.stage, result.message = Stage.COMPARE, " | ".join(messages[:_MESSAGES_SHOWN] + more)

    def _check(self, data_set: LoadedSet) -> list[OutputResult]:
        """Each output at the first step that is wrong, or else at its least accurate one."""
        job = self._job
        worst: dict[str, OutputResult] = {}
        for repeat in range(job.repeat):
            where = data_set.where + (f"run {repeat + 1} of {job.repeat}: " if job.repeat > 1 else "")
            for step, actual in enumerate(self._session.steps(data_set.feed, list(data_set.expected), where)):
                self._link.enter(Stage.COMPARE)
                for name, source in data_set.expected.items():
                    rule = job.policy.rule_for(data_set.binding.outputs[name].spec.tolerance)
                    output = compare(name, actual[name], source.at_step(step, actual[name]), rule)
                    output.data_set, output.step = data_set.name, step if job.case.stream else None
                    if not output.passed:
                        output.message = self._link.progress.where + output.message
                        self._outcome.sketches[data_set.name, name] = Sketch.of(actual[name])
                    worst[name] = max(worst.get(name, output), output, key=_badness)
                if not all(output.passed for output in worst.values()):
                    return list(worst.values())
        return list(worst.values())

    def _gather_remarks(self) -> None:
        result = self._outcome.result
        for data_set in self._loaded.data_sets:
            result.notes += data_set.binding.notes + data_set.feed.notes
            result.warnings += data_set.feed.warnings
            result.warnings += [warning for source in data_set.expected.values() for warning in source.warnings]
        result.notes += self._session.notes
        result.warnings += self._session.warnings
        result.cache_hit = self._session.cache_hit


def _badness(output: OutputResult) -> tuple[bool, float]:
    return not output.passed, output.relative_max_diff or 0.0
