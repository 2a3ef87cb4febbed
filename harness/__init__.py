"""A directory-driven regression harness for neural-network models. These names are the public API."""

from harness.api import run
from harness.errors import UsageError
from harness.results import OutputResult, Report, Result, Stage, Status
from harness.version import VERSION

__version__ = VERSION
__all__ = ["OutputResult", "Report", "Result", "Stage", "Status", "UsageError", "run"]
