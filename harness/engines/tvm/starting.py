"""Starts TVM for one target: with its runtime alone where the cache knows this installation, and else in full."""

import ctypes
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import tvm_ffi

from harness.engines.targets import Target
from harness.engines.tvm import TvmSettings
from harness.engines.tvm.fingerprint import Installation, remember, remembered
from harness.engines.tvm.libraries import check_libraries, libraries_in_use
from harness.support.imports import hidden

if TYPE_CHECKING:
    from harness.engines.tvm.building import Builder

_RUNTIME_LIBRARIES = ("libtvm_runtime.", "libtvm_runtime_extra.")


class StartedTvm:
    """TVM in this process, with the target's device. The compiler is imported when `builder` is first used."""

    def __init__(self, target: Target) -> None:
        self.target, self.settings = target, target.settings_as(TvmSettings)
        cache = target.cache if target.cache and not target.cache.problem() else None
        if (installation := cache and remembered(target, cache)) and _load_runtime(installation):
            self.installation, self.device = installation, tvm_ffi.device("cpu", self.settings.device)
        else:
            self.device = self.builder.device
            # Any other device may be gone tomorrow, and has to be looked for at each start.
            if cache and self.device is not None and self.builder.resolved.kind.name == "llvm":
                remember(target, self.installation, cache)
        if self.settings.remote_device:
            from harness.engines.tvm.remote import RemoteDevice

            self.remote = RemoteDevice(self.settings, self.builder.resolved)

    @cached_property
    def builder(self) -> "Builder":
        with hidden("torch"):
            try:
                import tvm  # noqa: F401
            finally:
                check_libraries(self.target)  # after an error too, since they may be its cause
            from harness.engines.tvm.building import Builder

        builder = Builder(self.target)
        self.installation = builder.installation  # TVM may have been edited since a start without the compiler
        return builder


def _load_runtime(installation: Installation) -> bool:
    """Loads the runtime of the last full start. False where there is any doubt that a full start would do the same."""
    if not set(map(str, libraries_in_use())) <= set(installation.libraries):
        return False
    runtime = [path for path in installation.libraries if Path(path).name.startswith(_RUNTIME_LIBRARIES)]
    try:
        for path in runtime:
            ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
    except OSError:
        return False
    return bool(runtime)
