"""The table of engines, and how one is started."""

from harness.engines import litert, mnn, numpy_reference, onnx_reference, onnxruntime, openvino, torch, tvm
from harness.engines.builds.build import BuildFailed
from harness.engines.failures import failure_of, is_api_mismatch
from harness.engines.plug_ins import plug_ins
from harness.engines.protocol import Engine
from harness.engines.targets import EngineKind, Target
from harness.errors import Failed, HarnessError, Unavailable

ENGINES = [
    tvm.ENGINE,
    onnxruntime.ENGINE,
    onnx_reference.ENGINE,
    openvino.ENGINE,
    mnn.ENGINE,
    mnn.CONVERTING_ENGINE,
    litert.ENGINE,
    torch.ENGINE,
    numpy_reference.ENGINE,
]

BUILT_IN = {target.name: target for kind in ENGINES for target in kind.built_in_targets()}


def engine_named(name: str) -> EngineKind | None:
    """Looks an engine up among ours, and then among those of other packages."""
    return next((kind for kind in ENGINES if kind.name == name), None) or plug_ins().get(name)


def plug_in_targets() -> dict[str, Target]:
    """Returns the targets that the engines of other packages bring, by name."""
    targets = (
        target for kind in plug_ins().values() if engine_named(kind.name) is kind for target in kind.built_in_targets()
    )
    return {target.name: target for target in targets if target.name not in BUILT_IN}


def installed_target(name: str) -> Target | None:
    """Looks up a target that needs no suite file."""
    return BUILT_IN.get(name) or plug_in_targets().get(name)


def variables_of(target: Target) -> dict[str, str]:
    """Returns the environment variables for a process that is to run the target."""
    # Those of all our engines, since one from another package may be built on any of them.
    fixed = {name: value for kind in (*ENGINES, target.kind) for name, value in kind.variables.items()}
    return fixed | dict.fromkeys(target.kind.thread_variables, str(target.threads))


def start_engine(target: Target) -> Engine:
    """Imports the engine into this process. Raises a HarnessError."""
    try:
        return target.kind.start(target)
    except HarnessError:
        raise
    except Exception as error:
        if is_api_mismatch(error, target.kind):
            raise Failed(failure_of(error, target.kind)) from None
        if isinstance(error, ImportError):
            raise Unavailable.missing(error, target.kind.extra) from None
        raise BuildFailed(f"{target.name} does not start: {failure_of(error, target.kind).text}") from None
