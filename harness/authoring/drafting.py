"""Drafts a case's files in a worker of its reference. Every command that writes a case starts here.

A worker can be killed, so it writes only into a scratch folder, and never into the case.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.engines.targets import Target
from harness.errors import BadInput, HarnessError, UsageError
from harness.jobs.session import failure_in_worker
from harness.jobs.started import engine_for, task_on
from harness.results import Failure, Stage
from harness.support.files import FileVersion
from harness.workers.link import Link
from harness.workers.pool import Pool
from harness.workers.tasks import Task


class DraftError(HarnessError):
    """A model of which no case can be made. The text names the model, and says why."""


@dataclass
class Movement:
    """How far one expected tensor is from what the reference gives now."""

    file: str
    distance: str
    outdated: bool


@dataclass
class Draft:
    """What a worker has drafted for one case, or the error that stopped it."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    error: str | None = None
    is_usage_error: bool = False
    source: str | None = None  # of the expected tensors, if that is not the reference
    tensor_settings: dict[str, Any] = field(default_factory=dict)  # of a new data set, for its case's config
    movements: list[Movement] = field(default_factory=list)
    files: dict[Path, Path] = field(default_factory=dict)  # each file to replace, with its new content
    versions: dict[Path, FileVersion] = field(default_factory=dict)  # of the case's files, when they were read


def draft_task(reference: Target, write: Callable[[Link], Draft], timeout: float) -> Task[Any, Draft]:
    """Returns the task that calls `write` in a worker of the reference. `write` is pickled."""
    return task_on(reference, _draft, (reference, write), timeout)


def run_drafts(
    tasks: Mapping[str, Task[Any, Draft]], workers: int | None, on_advance: Callable[[str], None] = lambda text: None
) -> Iterator[tuple[str, Draft]]:
    """Runs the tasks, and yields the name and the draft of each as it ends. A crash or a hang is a draft's error."""
    names = {task: name for name, task in tasks.items()}
    with Pool(workers) as pool:
        pool.on_advance = on_advance
        for finished in pool.run(names):
            draft = finished.value
            if isinstance(draft, Failure):
                cause = f"the reference {draft.text} at {finished.progress.stage}"
                draft = Draft(error=f"{finished.partial.error}: {cause}" if finished.partial else cause)
            yield names[finished.task], draft


def _draft(argument: tuple[Target, Callable[[Link], Draft]], link: Link) -> Draft:
    reference, write = argument
    try:
        engine_for(reference, link)
        link.enter(Stage.LOAD)
        return write(link)
    except (UsageError, BadInput, OSError) as error:
        return Draft(error=str(error), is_usage_error=True)
    except DraftError as error:
        return Draft(error=str(error))
    except (Exception, SystemExit) as error:
        cause = failure_in_worker(error, reference, link).text
        return Draft(error=f"{reference.name} gave no expected tensors: {cause}")
