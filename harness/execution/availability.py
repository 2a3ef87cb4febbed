"""Whether a target can run here, asked inside a worker."""

from harness.engines.registry import engine_for
from harness.execution.link import Link
from harness.execution.session import error_message
from harness.targets import Target


def probe(target: Target, link: Link) -> tuple[bool, str]:
    """Whether it is available, and the engine's version or why not."""
    try:
        return True, engine_for(target).version
    except Exception as error:
        return False, error_message(error)
