"""A user's program on the public API."""

import harness
from harness import OutputResult, Report, Result, Stage, Status, UsageError

report = harness.run("models", targets=["onnxruntime"], tolerance=1e-4, patterns="wrong", jobs=1, no_cache=True)
(result,) = report.results
(output,) = result.outputs
assert isinstance(report, Report) and isinstance(result, Result) and isinstance(output, OutputResult)
print(result.case, result.target, result.status, result.status.is_red, result.stage is Stage.COMPARE)
print(output.name, output.passed, output.rule, output.tolerance, output.relative_max_diff, output.mismatch.worst[0].index)
print(report.ok, report.exit_status, report.summary, report.targets, sorted(result.seconds))
print(Report([Result("a", "b", Status.XFAILED, Stage.RUN, "text")]).summary)
try:
    harness.run("nowhere")
except UsageError as error:
    print(error)
