"""The report and all that it holds. It is plain data, which every output format reads."""

from harness.results.changes import Change, ChangeKind, Changes
from harness.results.failures import (
    BLOCKING,
    COMPILE_STAGES,
    UNFINISHED,
    Failure,
    FailureKind,
    Place,
    Stage,
)
from harness.results.outputs import Accuracy, Element, Figure, Mismatch, OutputResult
from harness.results.report import Exit, Fault, PastRun, Report
from harness.results.result import (
    BaselineResult,
    Culprit,
    ErrorPoint,
    Key,
    Latency,
    Memory,
    Original,
    Result,
    Status,
    Trend,
    ratio_text,
)
from harness.results.samples import MOST_NAMED, ClassChange, SampleError, SampleResults, TopOne
