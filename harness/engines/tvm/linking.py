"""Links object files into a library."""

import functools
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import tvm

from harness.engines.tvm import TvmSettings
from harness.errors import EngineError

_CRASH_GUARD = Path(__file__).with_name("crash_guard.c")


def linker_for(settings: TvmSettings) -> list[str]:
    """Returns the command of the C compiler that links for this target."""
    command = list(settings.cross_compiler or (tvm.support.cc.get_cc() or "cc",))
    if settings.rpc:
        command += ["-fPIC", str(_CRASH_GUARD), *(["-Wl,-z,nodelete"] if sys.platform == "linux" else [])]
    return command


def link(objects: Sequence[Path], library: Path, settings: TvmSettings) -> None:
    """Links the object files into a shared library. Raises EngineError."""
    program, *options = linker_for(settings)
    if sys.platform != "linux":
        options += ["-undefined", "dynamic_lookup"]
    elif settings.rpc:
        options.append("-lm")
    elif not settings.cross_compiler and (direct := _without_the_driver(program)):
        program, *options = direct
    else:
        # This process has libc and libm already; reading them is most of a small model's link time.
        options += ["-nostdlib", "-lgcc"]
    done = subprocess.run([program, "-shared", "-o", library, *objects, *options], capture_output=True)
    if done.returncode:
        raise EngineError(f"{program} could not link the model: {done.stderr.decode(errors='replace')[:300]}")


@functools.cache
def _without_the_driver(compiler: str) -> list[str] | None:
    """Returns the command of the compiler's own linker. Going through the compiler doubles a small link's time."""
    asked = [
        subprocess.run([compiler, flag], capture_output=True, text=True)
        for flag in ("-print-prog-name=ld", "-print-libgcc-file-name")
    ]
    linker, helpers = (answer.stdout.strip() for answer in asked)
    if not shutil.which(linker) or not Path(helpers).is_file():
        return None
    return [linker, helpers, "--eh-frame-hdr", "-z", "noexecstack"]
