"""PyTorch, run eagerly."""

from harness.engines.protocol import Engine
from harness.engines.targets import EngineKind, Target


def _start(target: Target) -> Engine:
    from harness.engines.torch.engine import TorchEngine

    return TorchEngine(target)


ENGINE = EngineKind(
    "torch",
    _start,
    formats=("torch",),
    extra="torch",
    package="torch",
    module="torch",
    variables={"OMP_WAIT_POLICY": "PASSIVE"},  # idle threads do not spin
)
