"""A device behind TVM RPC: compiled here, run there."""

import contextlib
import gc
import math
import re
import socket
import struct
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Any

import tvm
import tvm_ffi
from tvm import relax, rpc

from harness.engines.protocol import Context
from harness.engines.tvm import TvmSettings
from harness.engines.tvm.runtime import to_device
from harness.engines.tvm.store import KERNELS, PROGRAM
from harness.errors import BadInput, Failed, Unavailable, listing
from harness.results import Failure, FailureKind
from harness.tensors.signature import Array

_CONNECT_SECONDS, _ANSWER_SECONDS, _SILENCE_SECONDS = 5, 30, 120


class RemoteDevice:
    """A device behind an RPC server. That takes one session at a time, so a job holds one only while it runs."""

    def __init__(self, settings: TvmSettings, target: tvm.target.Target) -> None:
        assert settings.rpc
        self._address = settings.rpc
        self._device = target.get_target_device_type(), settings.device
        self._session: rpc.RPCSession | None = None
        self.vms: dict[str, relax.VirtualMachine] = {}
        self.renew_at = math.inf  # when the session has used half its time
        self._silent_until = 0.0
        self._is_tracker = False
        self._check_reachable()

    def run(self, model: "RemoteModel", arguments: Sequence[Array]) -> Any:
        """Runs a model, uploading it first if this session has not. A lost session fails as a crash."""
        if time.monotonic() > self.renew_at:  # a job with many samples may outlast any one session
            self.disconnect()
        if self._session is None:
            self._check_reachable()
            model.context.at_end(self.disconnect)
            self.renew_at = time.monotonic() + model.context.timeout / 2
        try:
            self._session = self._session or self._connect(model.context.timeout)
            device = self._session.device(*self._device)
            if model.name not in self.vms:
                self.vms[model.name] = relax.VirtualMachine(self._upload(model), device, memory_cfg="naive")
            vm = self.vms[model.name]
            vm.set_input("main", *(to_device(array, device) for array in arguments))
            vm.invoke_stateful("main")
            return self._fetched(vm.get_outputs("main"))
        except (RuntimeError, OSError) as error:
            if self._is_connected():
                raise
            self.disconnect()
            # Never tried again: a second run could pass, and hide a crash that comes and goes.
            detail = f"lost the device, so the model most likely crashed on it: {' '.join(str(error).split())[:200]}"
            raise Failed(Failure(FailureKind.CRASH, detail)) from None

    def disconnect(self) -> None:
        """Ends the session, if there is one."""
        session, self._session, self.vms = self._session, None, {}
        if session:
            with contextlib.suppress(RuntimeError, OSError):
                session.get_function("CloseRPCConnection")()
            # TVM has room for 32 sessions a process, and its VM holds on to one through a reference cycle.
            del session
            gc.collect()

    def _check_reachable(self) -> None:
        host, port, key = self._address.host, self._address.port, self._address.key
        try:
            # TVM's own calls would keep trying for a minute.
            self._is_tracker = _is_tracker(host, port)
            servers = rpc.connect_tracker(host, port).summary()["server_info"] if self._is_tracker else []
        except (OSError, RuntimeError) as error:
            raise Unavailable(f"no TVM RPC server answers at {host}:{port}: {error}") from None
        keys = sorted({server["key"].split(":")[1] for server in servers})
        if self._is_tracker and not key:
            raise BadInput(f"{host}:{port} is a tracker, so `rpc` needs a `key`; it has: {listing(keys)}")
        if self._is_tracker and key not in keys:
            raise Unavailable(f"the tracker at {host}:{port} has no device {key!r}; it has: {listing(keys)}")

    def _connect(self, timeout: float) -> rpc.RPCSession:
        """With a timeout, the server frees itself of a kernel that hangs."""
        host, port, key = self._address.host, self._address.port, self._address.key or ""
        if self._is_tracker:
            return rpc.connect_tracker(host, port).request(key, session_timeout=math.ceil(timeout), max_retry=2)
        # A server whose listener has died still accepts connections, and TVM would wait for its answer for ever.
        if time.monotonic() > self._silent_until:
            attempt = ThreadPoolExecutor(1).submit(rpc.connect, host, port, key, math.ceil(timeout))
            if wait([attempt], _ANSWER_SECONDS).done:
                if re.search("cannot find server that matches key|duplicate", str(attempt.exception())):
                    given = f"the key {key!r}" if key else "a session without a key"
                    raise BadInput(
                        f"the server at {host}:{port} refuses {given}; give `rpc` the `key` that it was started with"
                    )
                return attempt.result()
            self._silent_until = time.monotonic() + _SILENCE_SECONDS
        # Something listens there, so the device is not merely absent.
        raise BadInput(
            f"{host}:{port} accepts a connection and gives no session: a server there is in use or needs a restart, "
            f"or a proxy there has no server with the key {key!r}"
        )

    def _upload(self, model: "RemoteModel") -> tvm.runtime.Module:
        session = self._session
        assert session
        for name, data in model.files.items():
            session.upload(bytearray(data), model.name + name)
        path = session.get_function("tvm.rpc.server.workpath")(model.name + PROGRAM)
        program = session.get_function("relax.ExecutableLoadFromFile")(path)
        if KERNELS in model.files:
            tvm.get_global_func("rpc.ImportRemoteModule")(program, session.load_module(model.name + KERNELS))
        return program

    def _fetched(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return [self._fetched(item) for item in value]
        if isinstance(value, tvm_ffi.Tensor):
            return value.copyto(tvm.cpu())
        if isinstance(value, tvm_ffi.Object) and self._session:  # a shape, of which RPC sends only a handle
            return tvm.get_global_func("ffi.FromJSONGraphString")(
                self._session.get_function("ffi.ToJSONGraphString")(value, None)
            )
        return value

    def _is_connected(self) -> bool:
        try:
            return bool(self._session and self._session.get_function("tvm.rpc.server.workpath")("."))
        except (RuntimeError, OSError):
            return False


def _is_tracker(host: str, port: int) -> bool:
    """A tracker repeats its own greeting. A server or a proxy hangs up on it, or is busy and says nothing."""
    greeting = struct.pack("<i", rpc.base.RPC_TRACKER_MAGIC)
    with socket.create_connection((host, port), _CONNECT_SECONDS) as connection:
        connection.sendall(greeting)
        with contextlib.suppress(OSError):
            return connection.recv(len(greeting), socket.MSG_WAITALL) == greeting
    return False


class RemoteModel:
    """A compiled model's files, uploaded whenever a session needs them."""

    def __init__(self, device: RemoteDevice, program: Path, libraries: list[Path], context: Context) -> None:
        self._device, self.context = device, context
        self.files = {path.name: path.read_bytes() for path in (program, *libraries)}
        self.name = uuid.uuid4().hex

    def bind(self, arguments: Sequence[Array], threads: int) -> Callable[[], Any]:
        """Runs the model once, and returns a function that runs it again on the same arguments."""
        self.run(arguments, threads)
        self._device.renew_at = math.inf  # the function belongs to this session
        return partial(self._device.vms[self.name].invoke_stateful, "main")

    def run(self, arguments: Sequence[Array], threads: int) -> Any:
        """Runs the model on the device, which chooses its own number of threads."""
        return self._device.run(self, arguments)
